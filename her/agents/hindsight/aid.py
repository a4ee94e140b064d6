"""The seam for whatever helps a hindsight learner beyond its losses: the built-in aids, and users' own."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from her.agents.hindsight.explorers import Moment
from her.agents.hindsight.settings import HindsightSettings
from her.calibrate.probe import Measurements
from her.engine.comm import Communicator
from her.envs.rollout import Episode
from her.envs.task import Task
from her.goals.point import Point
from her.inputs.input import Input
from her.planners.planner import Planner
from her.policies.goal_policy import GoalPolicy
from her.replay.hindsight import Hindsight, Samples
from her.replay.rows import Columns
from her.replay.store import ReplayBuffer
from her.replay.view import GoalStrategy, Replay, Sampler

Kind = TypeVar("Kind")


class Setup(NamedTuple):
    settings: Any  # the learner's and every aid's
    task: Task
    world: Communicator
    columns: Columns  # of a row of replay
    goal: Point  # what kind of thing a goal is
    goal_inputs: slice  # the networks' inputs that follow the observation's, up to this aid's own
    earlier: Sequence["Aid"]  # the aids that act before this one

    def find(self, kind: type[Kind]) -> Kind:
        return next(aid for aid in self.earlier if isinstance(aid, kind))


class Aid:
    """A subclass writes what it needs. The class methods are called before the run's settings are settled."""

    Settings: ClassVar[type] = HindsightSettings  # a subclass of this declares the aid's own
    SWITCH = ""  # the setting, or the property of the settings, that turns it on; without one it is always on
    USES: tuple[type["Aid"], ...] = ()  # aids without settings, which are on whenever this one is
    # Unless the user gave the first of these settings, a learner with these values is tried beside it.
    RIVAL: tuple[tuple[str, Any], ...] = ()
    SAVED: tuple[str, ...] = ()  # attributes for checkpoints: arrays or JSON values, which all ranks have alike
    inputs = 0  # that it adds to the networks for exploring and learning only; they are 0 until it sets them
    batch_rows = 0  # of each batch, which `own_samples` fills

    @classmethod
    def from_task(cls, task: Task) -> dict[str, Any]:
        """Values of settings that follow from the task alone. They go over the probe's."""
        return {}

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        """Values of settings that follow from the probe. A preset's and the user's go over them."""
        return {}

    @classmethod
    def recipe(cls, found: Measurements) -> dict[str, Any]:
        """The same for the values that suit a run only once this aid is on. They go over those of `from_probe`."""
        return {}

    @classmethod
    def summary(cls, settings: Any) -> str:
        """A few words for the probe's report."""
        return ""

    @classmethod
    def policy_inputs(cls, settings: Any, task: Task) -> Sequence[Input]:
        """What it adds to the networks' inputs, in the saved policy too."""
        return ()

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    def own_inputs(self) -> slice:
        return slice(self.setup.goal_inputs.stop, self.setup.goal_inputs.stop + self.inputs)

    def policy_planner(self) -> Planner | None:
        """Its planner as it is now, which exploration follows and the saved policy holds."""

    def wrap_sampler(self, sampler: Sampler) -> Sampler:
        """Is not asked if the user has given a sampler."""
        return sampler

    def wrap_strategy(self, strategy: GoalStrategy) -> GoalStrategy:
        return strategy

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

    def steer(self, actions: np.ndarray, moment: Moment, rng: np.random.Generator) -> None:
        """May change the exploring actions [n, actions] in place, after their noise."""

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """May change relabelled samples in place."""

    def own_samples(self, store: ReplayBuffer, count: int, rng: np.random.Generator) -> Samples:
        """Samples for a skill of its own. Their rewards are not scaled."""
        raise NotImplementedError

    def typical(self, replay: Replay, steps: np.ndarray) -> np.ndarray:
        """Those of these steps that the normaliser should see."""
        return steps

    def why_stalled(self) -> str | None:
        """A likely cause and its remedy, if it knows one. It is shown only when a run has long failed to learn."""

    def finish(self, policy: GoalPolicy) -> Any:
        """The policy to evaluate and to save."""
        return policy

    def restored(self) -> None:
        """Is called once a resume has set the attributes in `SAVED`."""
