"""The seam for whatever helps a hindsight learner beyond its losses: the built-in aids, and users' own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.settings import HindsightSettings
from her.engine.comm import Communicator
from her.envs.rollout import Episode
from her.envs.task import Task
from her.policies.goal_policy import GoalPolicy
from her.replay.hindsight import Hindsight, Samples
from her.replay.rows import Columns
from her.replay.store import ReplayBuffer
from her.replay.view import Replay


class Setup(NamedTuple):
    settings: HindsightSettings
    task: Task
    world: Communicator
    columns: Columns  # of a row of replay
    goal_inputs: slice  # the networks' inputs that follow the observation's, up to this aid's own


class Aid:
    """A subclass writes the methods that it needs."""

    SAVED: tuple[str, ...] = ()  # attributes for checkpoints: arrays or JSON values, which all ranks have alike
    inputs = 0  # that it adds to the networks; they are 0 until it sets them
    batch_rows = 0  # of each batch, which `own_samples` fills

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    def own_inputs(self) -> slice:
        return slice(self.setup.goal_inputs.stop, self.setup.goal_inputs.stop + self.inputs)

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float] | None:
        """Sees this rank's new episodes, on every rank in every cycle. It may return metrics."""

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        """Goals [n, goal] for the exploring actor to head for, if any. Replay keeps the real ones."""

    def gives_up(self, moment: Moment) -> np.ndarray | bool:
        """Whether each exploring episode is to end after this step, as at a time limit."""
        return False

    def take_over(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        """Exploring actions to take in place of the policy's, if any."""

    def guide(self, inputs: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        """May change the exploring actor's inputs [n, width] in place."""

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """May change relabelled samples in place."""

    def own_samples(self, store: ReplayBuffer, count: int, rng: np.random.Generator) -> Samples:
        """Samples for a skill of its own. Their rewards are not scaled."""
        raise NotImplementedError

    def typical(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """Those of these steps that the normaliser should see."""
        return steps

    def finish(self, policy: GoalPolicy) -> Any:
        """The policy to evaluate and to save."""
        return policy

    def restored(self) -> None:
        """Is called once a resume has set the attributes in `SAVED`."""
