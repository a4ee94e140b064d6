"""Plays exploring episodes and readies them for replay."""

import numpy as np

from her.agents.hindsight.batches import Shapes
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.envs.rollout import Episode, play
from her.envs.task import Task
from her.exploration.noise import explore, held_random
from her.policies.goal_policy import GoalPolicy
from her.policies.observations import Observations
from her.seeding import Purpose, episode_seeds, stream


class Collector:
    def __init__(self, task: Task, settings: HindsightSettings, shapes: Shapes, context: Context) -> None:
        self._task = task
        self._settings = settings
        self._reach = shapes.reach
        self._context = context
        self._read_out = shapes.read_out

    def collect(self, policy: GoalPolicy, cycle: int, steps: int = 0) -> list[Episode]:
        settings, seed, position = self._settings, self._context.seed, (self._context.world.rank, cycle)
        rng = stream(seed, Purpose.EXPLORATION, *position)
        wandering = held_random(policy.action_spec.size, rng)

        def choose(observations: Observations) -> np.ndarray:
            inputs = policy.inputs(observations)
            # Until the object has been touched the policy has nothing to go by, and wandering touches it sooner.
            if self._read_out and not self._read_out.ready and not (settings.init_from or settings.demos):
                return wandering(len(inputs))
            if self._reach:
                inputs = self._reach.guide(inputs, observations, rng)
            raw, log_std = policy.outputs(inputs)
            actions = np.tanh(rng.normal(raw, np.exp(log_std)) if log_std.size else raw)
            return explore(actions, 0 if log_std.size else settings.noise, settings.random_actions, rng)

        count = self._context.episodes_left(steps, settings.episodes_per_cycle or 1, self._task.horizon)
        seeds = episode_seeds(count, seed, Purpose.TRAINING, *position)
        return play(self._task.envs, seeds, self._task.horizon, choose, policy.action_spec.to_task_units)
