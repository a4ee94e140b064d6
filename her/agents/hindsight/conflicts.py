"""The one list of what cannot be combined: a hindsight setting with a task, or with another setting."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from her.agents.hindsight.settings import HindsightSettings
from her.envs.batch import StockEnvs
from her.envs.layers import own_wrappers
from her.envs.task import Task
from her.robots.robot import Robot
from her.user_code import plugins

_NO_MEMORY_OR_BONUS = {"past_actions": 0, "past_readings": 0, "bonus_share": 0, "ignored_goal_entries": None}
# These would mix what the actor must not see into what it does.
_WITH_CAMERA = {"whiten": False, "goal_input": "difference", "effector_offset": False, "aid": []} | dict.fromkeys(
    ("observation_clip", "symmetry", "near_distance")
)
# These measure distances between goals.
_WITH_IMAGE_GOALS = {"probe": False, "goal_input": "none", "goal_noise": 0, "moved_redraws": 0, "effector": None}
_DISTANCES = ("near_distance", "coast_distance", "drop_distance")
_OF_TURNS = "max_turn turn_progress"
_NO_PLANNER = {"frontier": False, "waypoints": False, "goal_parts": 1}
_WITH_PARTS = {"waypoints": False, "frontier": False, "ignored_goal_entries": None, "coast_distance": None}


class Conflict(NamedTuple):
    needed: Any  # the value that works
    reason: str
    certain: bool = True  # if not, a user who gives another value may know better


def conflicts(settings: HindsightSettings, task: Task) -> dict[str, Conflict]:
    """The settings that must have one value on this task."""
    found: dict[str, Conflict] = {}

    def need(values: Mapping[str, Any], reason: str, certain: bool = True) -> None:
        found.update({name: Conflict(value, reason, certain) for name, value in values.items()})

    spec = task.observation_spec
    robot = task.robot
    observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
    no_turn = dict.fromkeys(("max_turn", "near_turn"))
    if robot and own_wrappers(task.env) and not task.camera:
        passed_on = _passed_on(task, robot)
        if settings.symmetry and "observation" not in passed_on:
            # Without the symmetry a rod's roll counts as part of the turn, and limiting that turn would mislead.
            rod = {"max_turn": None} if settings.symmetry == "rod" else {}
            need({"symmetry": None} | rod, "a wrapper changes the observation", certain=False)
        if settings.contact_inputs and not passed_on >= {"observation", "achieved_goal"}:
            need({"contact_inputs": False}, "a wrapper changes the observation", certain=False)
        if any(getattr(settings, name) for name in _DISTANCES) and "achieved_goal" not in passed_on:
            need(dict.fromkeys(_DISTANCES), "a wrapper changes the goal", certain=False)
        if settings.mirror and not _plays_as_bare(task):
            need({"mirror": False}, "a wrapper changes what the robot does or sees", certain=False)
    if settings.features(task).shows_turn and goal != 7:
        reason = f"its goals have {goal} numbers, and not a position and a quaternion"
        need({"goal_input": "difference"}, reason)
        need(no_turn, reason, certain=False)
    sees_hand = robot and robot.body_columns and observation >= robot.body_columns[1] + 4
    if settings.symmetry and not sees_hand:
        need({"symmetry": None}, "it lacks the observations of a HandManipulate task")
    if settings.contact_inputs and not (sees_hand and goal == 7):
        need({"contact_inputs": False}, "it lacks the observations of a HandManipulate task")
    if settings.mirror and not (robot and robot.reflection and _has_own_spaces(task) and not spec.images):
        need({"mirror": False}, "it lacks the observations of a Fetch task with an object, or has images")
    if settings.goal_parts > 1:
        need(_WITH_PARTS, "its goal's objects are placed in turn")
        if settings.effector == "learnt":
            need({"effector": None}, "an effector can be learnt for one object only")
    if settings.features(task).shows_turn and goal == 7:
        need(_NO_PLANNER, "its goals hold a rotation, and the planners measure straight lines")
    if settings.relabel == "none":
        need({"waypoints": False, "goal_parts": 1}, "relabel is none, and the planners' near goals come from hindsight")
    if spec.images or settings.demos or task.recorded:
        need({"action_range": 1.0}, "a narrower range does not work with images or recorded actions")
    if spec.images:
        need(_NO_PLANNER, "the planners do not work with images")
    if task.camera:
        need(
            _WITH_CAMERA | {"mirror": False, "contact_inputs": False} | _NO_MEMORY_OR_BONUS,
            "the actor sees through a camera",
        )
        need(no_turn, "the actor sees through a camera", certain=False)
    if spec.image_goals:
        need(_WITH_IMAGE_GOALS | _NO_MEMORY_OR_BONUS | {"drop_distance": None}, "its goals are images")
    if task.recorded:
        need({"probe": False}, "the probe plays the task, and a run on a dataset does not")
        need(_NO_PLANNER, "the planners are built in play, and a run on a dataset does not play")
    if settings.gamma == 1:
        need({"reward_shift": 0.0}, "with gamma = 1 a shift changes what an early ending is worth")
    return found


def idle(settings: HindsightSettings, task: Task) -> dict[str, str]:
    """The settings that do no harm but cannot act, each with the reason."""
    features = settings.features(task)
    groups = [
        (not settings.learns_near_turns, "near_distance is off, and relative-pose needs it", "turn_progress"),
        (not settings.max_turn, "max_turn is off", "turn_progress"),
        (not features.shows_turn or features.shows_goal, "goal_input is not rotation or relative-pose", _OF_TURNS),
        (not features.shows_turn, f"goal_input is {settings.goal_input}", "near_turn"),
        (not features.shows_offset, f"goal_input is {settings.goal_input}", "near_distance"),
        (settings.relabel == "none", "relabel is none", "relabel_k real_goal_share goal_noise"),
        (not settings.effector_columns, "the effector's columns are not known", "reach_distance coast_distance"),
        (not settings.effector, "there is no effector", "reach_share reach_distance"),
        (settings.goal_parts == 1, "goal_parts is 1", "part_radius object_columns"),
        (settings.updates_per_cycle, "updates_per_cycle is set", "updates_per_step"),
        (not settings.demos, "there are no demos", "demo_share cloning_weight"),
        (settings.sampler, "your sampler chooses the steps", "moved_redraws"),
        (settings.explorer, "your explorer makes the noise", "noise random_actions"),
        (not plugins.is_name(settings.relabel), "relabel is a built-in strategy", "relabel_kwargs"),
    ]
    for part in ("critic", "actor", "sampler", "explorer"):
        groups.append((not getattr(settings, part), f"there is no {part} of your own", f"{part}_kwargs"))
    return {name: reason for applies, reason, names in groups if applies for name in names.split()}


def _has_own_spaces(task: Task) -> bool:
    inner = task.env.unwrapped
    same_actions = task.env.action_space.shape == inner.action_space.shape
    return same_actions and task.shapes["observation"] == inner.observation_space["observation"].shape


def _passed_on(task: Task, robot: Robot) -> set[str]:
    """The parts of the observation that begin with the robot's own, give or take a little noise."""
    seen = task.env.reset(seed=0)[0]
    if task.observation_spec.sources or not isinstance(seen, Mapping):
        return set()
    return {
        key
        for key, own in robot.observation().items()
        if np.ndim(seen.get(key, 0)) == 1
        and len(seen[key]) >= len(own)
        and np.allclose(seen[key][: len(own)], own, atol=0.05)
    }


def _plays_as_bare(task: Task) -> bool:
    """Whether the wrapped task plays a random episode just as the bare one does."""
    spec = task.observation_spec
    if spec.sources or spec.images or not _has_own_spaces(task):
        return False
    with contextlib.closing(StockEnvs(lambda: gym.make(task.env.unwrapped.spec), 1, spec)) as bare:
        (wrapped,) = task.random_episodes(1, min(task.horizon, 20))
        if not all(map(task.env.unwrapped.action_space.contains, wrapped.actions)):
            return False
        (plain,) = task.random_episodes(1, len(wrapped), bare)
    pairs = ((wrapped.observations[key], plain.observations[key]) for key in ("observation", "achieved_goal"))
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)
