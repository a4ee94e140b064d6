"""The settings of the learner that all hindsight algorithms share. Each aid adds its own in a subclass."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from her.agents.hindsight.needs import NO_CAMERA, NO_IMAGES, NUMERIC_GOALS, PLAY, Need, idle_if
from her.envs.task import Task
from her.errors import InputError
from her.goals.point import Image, Point
from her.networks.cloning import DATA_WEIGHT
from her.replay.hindsight import Strategy
from her.settings.fields import setting
from her.user_code import plugins

MOST_UPDATES_AT_ONCE = 500
_LOOK_AHEAD = 0.4  # how far the discount sees, as a share of the horizon
_UNDISCOUNTED = Need(lambda own, _: own.gamma == 1, "with gamma = 1 a shift changes what an early ending is worth")
_OWN_ACTIONS = Need(lambda own, task: own.demos or task.recorded, "recorded actions span the whole range")
_SHARED_PARTS = Need(
    lambda own, _: own.sampler or own.explorer or plugins.is_name(own.relabel),
    "two learners cannot share your sampler, goal strategy or explorer",
)
RELABELS = (idle_if(lambda own: own.relabel == "none", "relabel is none"),)
_DEMOS = (idle_if(lambda own: not own.demos, "there are no demos"),)
_NO_EXPLORER = (idle_if(lambda own: own.explorer, "your explorer makes the noise"),)


def usual_discount(horizon: int, parts: int = 1) -> float:
    return round(min(max(1 - 1 / (_LOOK_AHEAD * horizon / parts), 0.9), 0.99), 4)


def _kwargs(part: str, called: str = "") -> Any:
    need = idle_if(lambda own: not plugins.is_name(getattr(own, part)), f"there is no {called or part} of your own")
    return setting({}, f"keyword arguments for your own {called or part}", needs=(need,))


@dataclass(frozen=True)
class HindsightSettings:
    probe: bool = setting(
        True,
        "measure the task in its first cycles, and fill in the measured settings",
        needs=(NUMERIC_GOALS._replace(instead=False), PLAY._replace(instead=False)),
    )
    length_scale: float = setting(
        0.05, "the task's unit of length, about its success threshold", above=0, measured=True
    )
    rest_tolerance: float = setting(
        0.001, "an object that moves less than this in a step is at rest", low=0, measured=True
    )
    trust_reward: bool = setting(False, "learn from compute_reward alone, even where step's reward disagrees")
    critic: str | None = setting(None, "your own critic network", unset="off", part=True)
    critic_kwargs: dict[str, Any] = _kwargs("critic")
    actor: str | None = setting(None, "your own actor network", unset="off", part=True)
    actor_kwargs: dict[str, Any] = _kwargs("actor")
    sampler: str | None = setting(None, "your own choice of steps from replay", unset="off", part=True)
    sampler_kwargs: dict[str, Any] = _kwargs("sampler")
    explorer: str | None = setting(None, "your own exploration noise", unset="off", part=True)
    explorer_kwargs: dict[str, Any] = _kwargs("explorer")
    aid: list[str] = setting([], "your own aid; repeat it for several", part=True, needs=(NO_CAMERA,))
    rival: dict[str, Any] = setting(
        {},
        "other values of settings for a second learner; the run keeps the one that reaches more goals",
        measured=True,
        needs=(PLAY, _SHARED_PARTS),
    )
    reward_scale: float = setting(1.0, "factor on the rewards that the critic learns from", above=0, measured=True)
    reward_shift: float = setting(
        0.0,
        "subtracted from the rewards before that; the best policy stays the same",
        measured=True,
        needs=(_UNDISCOUNTED,),
    )
    failure_cost: float = setting(
        1.0, "a failure costs at least this share of staying in its place for ever", low=0, high=1, measured=True
    )
    gamma: float | None = setting(
        None, "discount; auto looks 40% of the horizon ahead, between 0.9 and 0.99", low=0, high=1
    )
    return_min: float | None = setting(None, "lower clip of targets; auto follows the rewards seen")
    return_max: float | None = setting(None, "upper clip of targets; auto follows the rewards seen")
    hidden_size: int = setting(128, "units in each hidden layer", low=1)
    hidden_layers: int = setting(3, "hidden layers of each network", low=1, high=100)
    bfloat16: bool = setting(False, "ddpg-her's own networks: multiply in bfloat16 on a processor that has it")
    learning_rate: float = setting(2e-3, "Adam's step size", above=0, measured=True)
    action_penalty: float = setting(0.1, "weight of the mean squared action, scaled to [-1, 1]", low=0, measured=True)
    actor_every: int = setting(2, "critic updates for each actor update", low=1)
    polyak: float = setting(
        0.9, "share of the target networks' weights that their update keeps", low=0, high=1, measured=True
    )
    average_share: float = setting(
        0.05,
        "the saved policy averages the actor's weights over about this share of the run so far",
        low=0,
        high=1,
        measured=True,
    )
    target_every: int | None = setting(
        2, "updates of the critic for each update of the target networks", low=1, unset="cycle"
    )
    batch_size: int = setting(128, "samples in a batch, on each learner", low=1)
    episodes_per_cycle: int | None = setting(
        None, "episodes a cycle, on each rank that rolls out; auto is about 200 steps", low=1, high=100_000
    )
    updates_per_step: float = setting(
        0.7,
        "updates for each step that a rank collects",
        above=0,
        high=1000,
        measured=True,
        needs=(idle_if(lambda own: own.updates_per_cycle, "updates_per_cycle is set"),),
    )
    updates_per_cycle: int | None = setting(None, "a fixed number of updates a cycle; auto follows the steps", low=1)
    replay_size: int = setting(1_000_000, "steps that each learner keeps", low=1, high=1_000_000_000)
    relabel: Strategy = setting("future", "where hindsight goals come from", part=True)
    relabel_kwargs: dict[str, Any] = _kwargs("relabel", "goal strategy")
    relabel_k: float = setting(4.0, "hindsight goals for each goal that is kept", low=0, needs=RELABELS)
    real_goal_share: float = setting(
        0.3, "share of samples given another episode's real goal", low=0, high=1, needs=RELABELS
    )
    observation_clip: float | None = setting(
        None, "clip of raw inputs", above=0, unset="off", kept=True, needs=(NO_CAMERA,)
    )
    normalised_clip: float = setting(5.0, "clip of normalised inputs", above=0, kept=True)
    min_std: float = setting(0.01, "floor of the normaliser's standard deviations", above=0, measured=True)
    state_min_std: float | None = setting(
        None, "min_std for the observation's columns; auto is the same", low=0, measured=True
    )
    whiten: bool = setting(False, "decorrelate the observation's columns", kept=True, measured=True, needs=(NO_CAMERA,))
    image_shift: int | None = setting(
        None, "largest random shift of an image, in pixels; auto is 1 for every 32 pixels of its side", low=0, high=100
    )
    action_range: float = setting(
        1.0,
        "the share of each action's range that is used, about its centre",
        above=0,
        high=1,
        kept=True,
        measured=True,
        needs=(NO_IMAGES, _OWN_ACTIONS),
    )
    noise: float = setting(0.2, "Gaussian exploration noise, in half action ranges", low=0, needs=_NO_EXPLORER)
    noise_half_life: int | None = setting(
        None, "steps in which that noise halves", low=1, unset="off", needs=_NO_EXPLORER
    )
    random_actions: float = setting(
        0.2, "share of uniformly random actions in training", low=0, high=1, needs=_NO_EXPLORER
    )
    demos: str | None = setting(None, "a Minari dataset to learn from, by id or folder", unset="off")
    demo_share: float = setting(0.2, "demos: their share of each batch", above=0, high=0.9, needs=_DEMOS)
    cloning_weight: float = setting(5.0, "demos: weight of the cloning loss", low=0, needs=_DEMOS)
    data_weight: float | None = setting(
        None, "weight of cloning every sample's action, for each unit of Q; auto is 0.1 offline, else 0", low=0
    )
    init_from: str | None = setting(None, "a trained policy to start from", unset="off")
    actor_delay: int | None = setting(
        None, "updates of the critic before the actor starts to learn; auto is 2000 with init_from, else 0", low=0
    )

    @property
    def demo_samples(self) -> int:
        """The last rows of a batch."""
        return 0 if self.demos is None else math.ceil(self.batch_size * self.demo_share)

    @property
    def is_gentle(self) -> bool:
        return self.action_range < 1

    def noise_after(self, steps: int) -> float:
        return self.noise * 0.5 ** (steps / (self.noise_half_life or math.inf))

    def look_ahead(self, horizon: int) -> float:
        """The steps that the discount sees."""
        return 1 / max(1 - (self.gamma or 0), 1 / horizon)

    def goal_kind(self, task: Task) -> Point:
        """An aid's settings may refine it."""
        return Image() if task.observation_spec.image_goals else Point(math.prod(task.shapes["desired_goal"]))

    def kept(self) -> dict[str, Any]:
        """The values that a run must share with this one to start from its policy."""
        return {own.name: getattr(self, own.name) for own in dataclasses.fields(self) if own.metadata.get("kept")}

    def schedule(self, done: int, count: int) -> list[tuple[bool, bool]]:
        """For each of a cycle's updates: whether the actor takes part, and whether the targets then move."""
        return [
            (
                number % self.actor_every == 0 and number > (self.actor_delay or 0),
                number % self.target_every == 0 if self.target_every else number == done + count,
            )
            for number in range(done + 1, done + count + 1)
        ]

    def idle(self) -> dict[str, str]:
        """For a subclass: the settings that cannot act with its losses, each with the reason."""
        return {}

    def for_task(self, task: Task) -> Self:
        """Refuses values that lie outside the task's sizes, and works out those that are left at auto."""
        if self.replay_size < task.horizon:
            raise InputError(f"replay_size must be at least {task.horizon}, to hold one episode of {task.name}.")
        if self.return_min is not None and self.return_max is not None and self.return_min >= self.return_max:
            raise InputError(f"return_min ({self.return_min}) must be below return_max ({self.return_max}).")
        if self.return_min is not None or self.return_max is not None:
            self._require_room_between_clips(task)
        spec = task.observation_spec
        # A fresh critic would undo a trained actor, so it first learns what that actor is worth.
        delay = (2000 if self.init_from else 0) if self.actor_delay is None else self.actor_delay
        shift = max((-(-sorted(spec.shapes[key])[-2] // 32) for key in spec.images), default=0)
        discount = usual_discount(task.horizon, self.goal_kind(task).parts)
        return dataclasses.replace(
            self,
            actor_delay=delay,
            image_shift=shift if self.image_shift is None else self.image_shift,
            data_weight=(DATA_WEIGHT if task.recorded else 0.0) if self.data_weight is None else self.data_weight,
            gamma=discount if self.gamma is None else self.gamma,
            episodes_per_cycle=self.episodes_per_cycle or max(round(200 / task.horizon), 1),
        )

    def _require_room_between_clips(self, task: Task) -> None:
        """One clip alone can meet the automatic other one, which is 0 for rewards of one sign."""
        (episode,) = task.random_episodes(1, min(task.horizon, 50))
        costs = (episode.rewards < 0).any()
        pays = (episode.rewards > 0).any()
        if self.return_max is None and (self.return_min or 0) >= 0 and costs and not pays:
            raise InputError(
                f"return_min = {self.return_min} would clip every target, since {task.name}'s rewards are negative. "
                "Lower it, or set return_max too."
            )
        if self.return_min is None and (self.return_max or 0) <= 0 and (pays or self.return_max) and not costs:
            raise InputError(
                f"return_max = {self.return_max} would clip every target, since {task.name}'s rewards are not "
                "negative. Raise it, or set return_min too."
            )
