"""Plays exploring episodes and readies them for replay."""

import numpy as np

from her.engine.context import Context
from her.envs.rollout import Episode, play
from her.envs.task import Task
from her.nets.goal_policy import GoalPolicy
from her.nets.reader import Observations
from her.offpolicy.batches import Shapes
from her.offpolicy.settings import HindsightSettings
from her.seeding import Purpose, episode_seeds, stream


def explore(actions: np.ndarray, noise: float, random_share: float, rng: np.random.Generator) -> np.ndarray:
    """Adds Gaussian noise to actions [n, size] in [-1, 1], and replaces some by uniform ones."""
    noisy = (actions + rng.normal(0, noise, actions.shape)).clip(-1, 1)
    replaced = rng.random((len(actions), 1)) < random_share
    return np.where(replaced, rng.uniform(-1, 1, actions.shape), noisy).astype(np.float32)


class Collector:
    def __init__(self, task: Task, settings: HindsightSettings, shapes: Shapes, context: Context) -> None:
        self._envs = task.copies()
        self._horizon, self._settings, self._reach, self._context = (
            task.horizon,
            settings,
            shapes.reach,
            context,
        )

    def collect(self, policy: GoalPolicy, cycle: int) -> list[Episode]:
        settings, seed, position = self._settings, self._context.seed, (self._context.world.rank, cycle)
        rng = stream(seed, Purpose.EXPLORATION, *position)

        def choose(observations: Observations) -> np.ndarray:
            inputs = policy.inputs(observations)
            if self._reach:
                inputs = self._reach.guide(inputs, observations, rng)
            raw, log_std = policy.outputs(inputs)
            if log_std.size:
                return explore(np.tanh(rng.normal(raw, np.exp(log_std))), 0, settings.random_actions, rng)
            return explore(np.tanh(raw), settings.noise, settings.random_actions, rng)

        seeds = episode_seeds(settings.episodes_per_cycle or 1, seed, Purpose.TRAINING, *position)
        return play(self._envs, seeds, self._horizon, choose, policy.controls.to_task_units)

    def close(self) -> None:
        self._envs.close()
