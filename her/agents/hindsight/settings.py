"""The settings that every off-policy hindsight algorithm has. The defaults suit a task with no preset."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from her.envs.task import Task
from her.errors import InputError
from her.networks.cloning import DATA_WEIGHT
from her.policies.features import GoalFeatures, GoalInput
from her.policies.rotations import Symmetry
from her.replay.hindsight import Strategy
from her.settings.fields import setting

MOST_UPDATES_AT_ONCE = 500
BONUS_SHARE = 0.7  # for a wholly dense reward on an object
_LOOK_AHEAD = 0.4  # how far the discount sees, as a share of the horizon


@dataclass(frozen=True)
class HindsightSettings:
    probe: bool = setting(True, "measure the task in its first cycles, and fill in the measured settings")
    length_scale: float = setting(0.05, "the task's unit of length, about its success threshold", above=0)
    trust_reward: bool = setting(False, "learn from compute_reward alone, even where step's reward disagrees")
    critic: str | None = setting(None, "your own critic network", unset="off", part=True)
    critic_kwargs: dict[str, Any] = setting({}, "keyword arguments for your own critic")
    actor: str | None = setting(None, "your own actor network", unset="off", part=True)
    actor_kwargs: dict[str, Any] = setting({}, "keyword arguments for your own actor")
    sampler: str | None = setting(None, "your own choice of steps from replay", unset="off", part=True)
    sampler_kwargs: dict[str, Any] = setting({}, "keyword arguments for your own sampler")
    explorer: str | None = setting(None, "your own exploration noise", unset="off", part=True)
    explorer_kwargs: dict[str, Any] = setting({}, "keyword arguments for your own explorer")
    aid: list[str] = setting([], "your own aid; repeat it for several", part=True)
    reward_scale: float = setting(1.0, "factor on the rewards that the critic learns from", above=0)
    reward_shift: float = setting(0.0, "subtracted from the rewards before that; the best policy stays the same")
    bonus_share: float = setting(
        0.0, "dense rewards: share of samples and exploring episodes with a bonus at the goal", low=0, high=0.9
    )
    failure_cost: float = setting(
        1.0, "a failure costs at least this share of staying in its place for ever", low=0, high=1
    )
    gamma: float | None = setting(
        None, "discount; auto looks 40% of the horizon ahead, between 0.9 and 0.99", low=0, high=1
    )
    return_min: float | None = setting(None, "lower clip of targets; auto follows the rewards seen")
    return_max: float | None = setting(None, "upper clip of targets; auto follows the rewards seen")
    hidden_size: int = setting(128, "units in each hidden layer", low=1)
    hidden_layers: int = setting(3, "hidden layers of each network", low=1, high=100)
    bfloat16: bool = setting(False, "ddpg-her's own networks: multiply in bfloat16 on a processor that has it")
    learning_rate: float = setting(2e-3, "Adam's step size", above=0)
    action_penalty: float = setting(0.1, "weight of the mean squared action, scaled to [-1, 1]", low=0)
    actor_every: int = setting(2, "critic updates for each actor update", low=1)
    polyak: float = setting(0.9, "share of the target networks' weights that their update keeps", low=0, high=1)
    average_share: float = setting(
        0.05, "the saved policy averages the actor's weights over about this share of the run so far", low=0, high=1
    )
    target_every: int | None = setting(
        2, "updates of the critic for each update of the target networks", low=1, unset="cycle"
    )
    batch_size: int = setting(128, "samples in a batch, on each learner", low=1)
    episodes_per_cycle: int | None = setting(
        None, "episodes a cycle, on each rank that rolls out; auto is about 200 steps", low=1, high=100_000
    )
    updates_per_step: float = setting(0.7, "updates for each step that a rank collects", above=0, high=1000)
    updates_per_cycle: int | None = setting(None, "a fixed number of updates a cycle; auto follows the steps", low=1)
    replay_size: int = setting(1_000_000, "steps that each learner keeps", low=1, high=1_000_000_000)
    relabel: Strategy = setting("future", "where hindsight goals come from", part=True)
    relabel_kwargs: dict[str, Any] = setting({}, "keyword arguments for your own goal strategy")
    relabel_k: float = setting(4.0, "hindsight goals for each goal that is kept", low=0)
    real_goal_share: float = setting(0.3, "share of samples given another episode's real goal", low=0, high=1)
    goal_noise: float = setting(0.0, "largest Gaussian noise on hindsight goals, in the goal's units", low=0)
    goal_input: GoalInput = setting(
        "difference",
        "how the networks see the goal: with its difference or pose from the achieved goal, or only relative to it",
    )
    max_turn: float | None = setting(
        None,
        "goal_input rotation or relative-pose: act as if the goal were at most this many radians away",
        above=0,
        high=6.28,
        unset="off",
    )
    turn_progress: bool = setting(False, "with max_turn: learn from near turns only, and pay the critic for progress")
    drop_distance: float | None = setting(
        None,
        "an object this far from its start is dropped: the critic is fined, and exploring ends",
        above=0,
        unset="off",
    )
    symmetry: Symmetry | None = setting(
        None, "HandManipulate: show equal-looking orientations alike; a rod's roll is also ignored", unset="off"
    )
    contact_inputs: bool = setting(False, "HandManipulate: show where the fingertips are against the object's surface")
    near_distance: float | None = setting(
        None, "also show the offset to the goal magnified within this distance", above=0, unset="off"
    )
    near_turn: float | None = setting(
        None, "also show the rotation to the goal magnified within this many radians", above=0, unset="off"
    )
    ignored_goal_entries: list[int] | None = setting(
        None, "the goal's entries that the reward does not depend on", low=0, unset="off"
    )
    past_actions: int = setting(0, "recent actions that the policy remembers, for a delay", low=0, high=100)
    past_readings: int = setting(0, "recent changes of the observation that the policy remembers", low=0, high=100)
    observation_clip: float | None = setting(None, "clip of raw inputs", above=0, unset="off")
    normalised_clip: float = setting(5.0, "clip of normalised inputs", above=0)
    min_std: float = setting(0.01, "floor of the normaliser's standard deviations", above=0)
    state_min_std: float | None = setting(None, "min_std for the observation's columns; auto is the same", low=0)
    whiten: bool = setting(False, "decorrelate the observation's columns")
    image_shift: int | None = setting(
        None, "largest random shift of an image, in pixels; auto is 1 for every 32 pixels of its side", low=0, high=100
    )
    action_range: float = setting(
        1.0, "the share of each action's range that is used, about its centre", above=0, high=1
    )
    noise: float = setting(0.2, "Gaussian exploration noise, in half action ranges", low=0)
    random_actions: float = setting(0.2, "share of uniformly random actions in training", low=0, high=1)
    effector: list[int] | str | None = setting(
        None,
        "turns on reach-first: the observation's column for each of the goal's first axes, as 0,1,2 or 0.., or learnt",
        low=0,
        unset="off",
        words=r"learnt|\d+\.\.",
    )
    effector_offset: bool = setting(True, "give the networks the offset from the effector to the achieved goal")
    reach_share: float = setting(0.15, "reach-first: share of samples that learn to reach", above=0, high=0.9)
    reach_distance: float = setting(
        0.05, "reach-first: guide the effector while it is further than this from the object", low=0
    )
    rest_tolerance: float = setting(0.001, "an object that moves less than this in a step is at rest", low=0)
    moved_redraws: float = setting(
        0.0, "further steps drawn for each sample; the one whose episode moved the goal most is kept", low=0, high=100
    )
    coast_distance: float | None = setting(
        None, "striking: an object that moves this far from the effector is beyond its control", above=0, unset="off"
    )
    frontier: bool = setting(False, "far goals: explore at the edge of what has been achieved")
    waypoints: bool = setting(False, "far goals: learn near ones, and plan a route over what has been achieved")
    goal_parts: int = setting(1, "the objects in a goal, which are placed one at a time; 1 is off", low=1, high=8)
    part_radius: float | None = setting(
        None, "goal_parts: an object this near to its goal is placed; auto is length_scale", above=0
    )
    object_columns: list[int] | None = setting(
        None, "goal_parts: the observation's columns for each object in turn, equally many", low=0, unset="off"
    )
    mirror: bool = setting(False, "Fetch with an object: reflect half of the samples left to right")
    demos: str | None = setting(None, "a Minari dataset to learn from, by id or folder", unset="off")
    demo_share: float = setting(0.2, "demos: their share of each batch", above=0, high=0.9)
    cloning_weight: float = setting(5.0, "demos: weight of the cloning loss", low=0)
    data_weight: float | None = setting(
        None, "weight of cloning every sample's action, for each unit of Q; auto is 0.1 offline, else 0", low=0
    )
    init_from: str | None = setting(None, "a trained policy to start from", unset="off")
    actor_delay: int | None = setting(
        None, "updates of the critic before the actor starts to learn; auto is 2000 with init_from, else 0", low=0
    )

    @property
    def effector_columns(self) -> list[int]:
        return self.effector if isinstance(self.effector, list) else []

    @property
    def strikes(self) -> bool:
        return bool(self.coast_distance and self.effector_columns)

    @property
    def learns_near_turns(self) -> bool:
        """Only the magnified offset tells a pose without a place from one whose place is met."""
        fits = self.goal_input == "rotation" or (self.goal_input == "relative-pose" and self.near_distance)
        return bool(self.turn_progress and self.max_turn and fits)

    @property
    def place_within(self) -> float | None:
        placed = self.learns_near_turns and self.goal_input == "relative-pose"
        return self.max_turn / 2 if placed and self.max_turn else None

    @property
    def reach_samples(self) -> int:
        return int(self.batch_size * self.reach_share) if self.effector else 0

    @property
    def demo_samples(self) -> int:
        """The last rows of a batch."""
        return 0 if self.demos is None else math.ceil(self.batch_size * self.demo_share)

    def look_ahead(self, horizon: int) -> float:
        """The steps that the discount sees."""
        return 1 / max(1 - (self.gamma or 0), 1 / horizon)

    def goal_entries(self, size: int) -> list[int]:
        """Those that the reward depends on."""
        return [entry for entry in range(size) if entry not in (self.ignored_goal_entries or ())]

    def features(self, task: Task) -> GoalFeatures:
        values: dict[str, Any] = vars(self) | {
            "offset_columns": self.effector_columns or None if self.effector_offset else None,
            "body_columns": task.robot.body_columns if task.robot and self.symmetry else None,
            "contacts": task.robot.contacts() if task.robot and self.contact_inputs else None,
            "place_within": self.place_within,
        }
        return GoalFeatures(**{field.name: values[field.name] for field in dataclasses.fields(GoalFeatures)})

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
        observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
        if self.replay_size < task.horizon:
            raise InputError(f"replay_size must be at least {task.horizon}, to hold one episode of {task.name}.")
        if self.return_min is not None and self.return_max is not None and self.return_min >= self.return_max:
            raise InputError(f"return_min ({self.return_min}) must be below return_max ({self.return_max}).")
        if self.return_min is not None or self.return_max is not None:
            self._require_room_between_clips(task)
        effector = self.effector or None
        if isinstance(effector, str) and effector != "learnt":
            effector = [int(effector.rstrip(".")) + axis for axis in range(min(goal // self.goal_parts, 3))]
        if isinstance(effector, list) and (len(effector) > goal or max(effector) >= observation):
            raise InputError(
                f"effector must be at most {goal} columns, each below {observation}, not {effector}. "
                "Correct it, or leave it to the probe."
            )
        if not set(self.ignored_goal_entries or ()) < set(range(goal)):
            raise InputError(f"ignored_goal_entries must be some of the goal's entries, 0 to {goal - 1}, and not all.")
        if self.goal_parts > 1:
            self._require_even_parts(observation, goal, effector)
        spec = task.observation_spec
        # A fresh critic would undo a trained actor, so it first learns what that actor is worth.
        delay = (2000 if self.init_from else 0) if self.actor_delay is None else self.actor_delay
        shift = max((-(-sorted(spec.shapes[key])[-2] // 32) for key in spec.images), default=0)
        discount = round(min(max(1 - 1 / (_LOOK_AHEAD * task.horizon / self.goal_parts), 0.9), 0.99), 4)
        return dataclasses.replace(
            self,
            effector=effector,
            actor_delay=delay,
            image_shift=shift if self.image_shift is None else self.image_shift,
            data_weight=(DATA_WEIGHT if task.recorded else 0.0) if self.data_weight is None else self.data_weight,
            gamma=discount if self.gamma is None else self.gamma,
            episodes_per_cycle=self.episodes_per_cycle or max(round(200 / task.horizon), 1),
        )

    def _require_even_parts(self, observation: int, goal: int, effector: list[int] | str | None) -> None:
        parts, columns = self.goal_parts, self.object_columns or []
        if goal % parts:
            raise InputError(f"goal_parts = {parts} does not divide the goal's {goal} entries. Correct it.")
        if len(columns) % parts or len(set(columns)) < len(columns) or max(columns, default=0) >= observation:
            raise InputError(
                f"object_columns must give each of the {parts} objects equally many columns, "
                f"all different and below {observation}, not {columns}. Correct it, or leave it to the probe."
            )
        if isinstance(effector, list) and len(effector) > goal // parts:
            raise InputError(f"effector must be at most {goal // parts} columns, as an object's goal is. Correct it.")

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
