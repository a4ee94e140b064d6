"""The settings that follow from what the probe found. A preset's or the user's values go over these."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from her.agents.hindsight.settings import MOST_AUTO_UPDATES, HindsightSettings
from her.envs.batch import StockEnvs
from her.envs.task import Task, own_wrappers
from her.exploration import scale
from her.exploration.probe import Findings
from her.exploration.scale import rounded
from her.robots import mirror

# Found on Fetch, and held on the other tasks in docs/results.md.
_COMMON = {"batch_size": 128, "target_every": 2, "real_goal_share": 0.3}
# With these, pushing and lifting are learnt in about half of the updates.
_QUICK, _QUICK_UPDATES = {"learning_rate": 2e-3, "polyak": 0.9}, 0.7
_LOOK_AHEAD, _FAR_LOOK_AHEAD = 0.4, 2 / 3  # how far the discount sees, as a share of the horizon
_USUAL_REWARDS = (0.03, 30)  # what a miss may cost for the learning rate and the action penalty to suit

# The settings that rest on a measurement, and so may differ between seeds.
MEASURED = frozenset(
    {"length_scale", "rest_tolerance", "min_std", "reach_distance", "reward_scale", "lift_direction"}
    | {"gripper_index", "effector", "learn_effector", "whiten", "near_distance"}
)


def settings_for(found: Findings, task: Task, episodes_per_cycle: int, stated: Mapping[str, Any]) -> dict[str, Any]:
    """`stated` holds the preset's and the user's values, which some of these must agree with."""
    horizon = task.horizon
    goal_size = math.prod(task.shapes["desired_goal"])
    length = stated.get("length_scale", found.length_scale)
    values: dict[str, Any] = {"length_scale": length, "rest_tolerance": found.rest_tolerance}
    if "min_std" not in stated:
        values |= _floors(length, found.threshold)
    if found.reward_span and not _USUAL_REWARDS[0] < found.reward_span < _USUAL_REWARDS[1]:
        values["reward_scale"] = 10.0 ** round(math.log10(0.5 / found.reward_span))
    # A dense reward has more to teach in each step, and its policy more to gain from a long average.
    dense = found.threshold is None and not found.has_object
    values |= _COMMON | ({"average_share": 0.15} if dense else {})
    values["gamma"] = _discount(_LOOK_AHEAD * horizon)
    values["updates_per_cycle"] = min(episodes_per_cycle * horizon * (1 + dense), MOST_AUTO_UPDATES)
    if not found.has_object:
        return values

    lifts = found.lift_direction is not None
    values["reach_distance"] = rounded(length * (0.6 if lifts else 1.0))
    # A pusher with a low penalty now and then flings its object away, while a grasp needs firm actions.
    values["action_penalty"] = 0.05 if lifts else 0.3
    if found.lift_direction is not None:
        values |= {"lift_direction": found.lift_direction.tolist(), "lift_redraws": 3}
    else:
        values["moved_redraws"] = 1
    if found.goals_apart and not lifts:
        # One firm, exact stroke decides the episode, and its outcome comes late.
        values |= {"action_penalty": 0.05, "noise": 0.1, "real_goal_share": 0.4}
        values["gamma"] = _discount(_FAR_LOOK_AHEAD * horizon)
        values["updates_per_cycle"] = -(-values["updates_per_cycle"] // 2)
    elif not task.observation_spec.images:
        values |= _QUICK | {"near_distance": length}
        values["updates_per_cycle"] = max(round(_QUICK_UPDATES * values["updates_per_cycle"]), 1)
    if stated.keys() & {"effector", "gripper_index"}:
        return values
    # The offset from effector to object is a small difference of large numbers. Unless the observation has it,
    # whitening is what brings it out.
    values["whiten"] = not (found.effector and found.has_offset)
    if not found.effector:
        values["learn_effector"] = True
    elif found.effector == tuple(range(found.effector[0], found.effector[0] + min(goal_size, 3))):
        values["gripper_index"] = found.effector[0]
    else:
        values["effector"] = list(found.effector)
    return values


def settings_for_images(task: Task) -> dict[str, Any]:
    """These go over the probe's. An update on images is dear, and so is a stored step."""
    spec = task.observation_spec
    if not spec.images:
        return {}
    steps = max(round(200 / task.horizon), 1) * task.horizon
    values: dict[str, Any] = {"batch_size": 64, "replay_size": max(100_000, task.horizon), "learn_effector": False}
    values |= {"updates_per_cycle": min(max(steps // 2, 1), MOST_AUTO_UPDATES), "whiten": False}
    if spec.image_goals:
        values = (
            _COMMON | values | {"probe": False, "goal_input": "none", "gamma": _discount(_LOOK_AHEAD * task.horizon)}
        )
    return values


def settings_for_recordings(task: Task) -> dict[str, Any]:
    """An offline run cannot probe, so it measures its lengths on the data."""
    values = _COMMON | {"probe": False, "gamma": _discount(_LOOK_AHEAD * task.horizon), "batch_size": 256}
    values["action_penalty"] = 0  # cloning restrains the actions
    if task.observation_spec.form != "goal" or task.observation_spec.image_goals or task.unscored:
        return values
    distance = scale.goal_distance(task.recorded)
    threshold = scale.success_threshold(task, task.recorded[0], distance)
    length = scale.length_scale(threshold, distance)
    return values | {"length_scale": length, "moved_redraws": 3} | _floors(length, threshold)


def _floors(length: float, threshold: float | None) -> dict[str, float]:
    # Only the goal is known to be in these units: the observation may hold angles too.
    return {"min_std": rounded(0.2 * min(length, threshold or length / 5)), "state_min_std": 0.0}


def _discount(steps: float) -> float:
    return round(min(max(1 - 1 / steps, 0.9), 0.99), 4)


def invalid_aids(settings: HindsightSettings, task: Task) -> dict[str, tuple[Any, str]]:
    """The aids in these settings that a wrapper has made wrong: the value that turns each off, and the reason."""
    if task.camera:
        needed = {"mirror": False, "goal_input": "difference", "max_turn": None, "observation_clip": None}
        needed |= {"symmetry": None, "near_distance": None, "near_turn": None}
        reason = "the actor sees through a camera"
        return {name: (value, reason) for name, value in needed.items() if getattr(settings, name) != value}
    if not (task.robot_id and own_wrappers(task.env)):
        return {}
    invalid: dict[str, tuple[Any, str]] = {}
    inner = task.env.unwrapped.observation_space["desired_goal"].shape
    if settings.input_recipe.shows_turn and task.shapes.get("desired_goal") != inner:
        reason = "a wrapper changes the goal's shape"
        invalid |= {"goal_input": ("difference", reason), "max_turn": (None, reason), "near_turn": (None, reason)}
    if settings.symmetry and not _passes_on(task, "observation"):
        invalid["symmetry"] = None, "a wrapper changes the observation"
        if settings.symmetry == "rod":  # its roll would use up a limited turn
            invalid["max_turn"] = invalid["symmetry"]
    if (settings.near_distance or settings.coast_distance) and not _passes_on(task, "achieved_goal"):
        invalid |= dict.fromkeys(("near_distance", "coast_distance"), (None, "a wrapper changes the goal"))
    if settings.mirror and not _plays_as_bare(task):
        invalid["mirror"] = False, "a wrapper changes what the robot does or sees"
    return {name: change for name, change in invalid.items() if getattr(settings, name) != change[0]}


def _passes_on(task: Task, key: str) -> bool:
    """Whether this part of the observation begins with the robot's own, give or take a little noise."""
    seen = task.env.reset(seed=0)[0]
    own = task.env.unwrapped._get_obs()[key]
    if task.observation_spec.sources or not isinstance(seen, Mapping) or np.ndim(seen.get(key, 0)) != 1:
        return False
    return len(seen[key]) >= len(own) and np.allclose(seen[key][: len(own)], own, atol=0.05)


def _plays_as_bare(task: Task) -> bool:
    """Whether the wrapped task plays a random episode just as the bare one does."""
    spec = task.observation_spec
    if spec.form != "goal" or spec.sources or spec.images or not mirror.applies_to(task.env):
        return False
    with contextlib.closing(StockEnvs(lambda: gym.make(task.env.unwrapped.spec), 1, spec)) as bare:
        (wrapped,) = task.random_episodes(1, min(task.horizon, 20))
        if not all(map(task.env.unwrapped.action_space.contains, wrapped.actions)):
            return False
        (plain,) = task.random_episodes(1, len(wrapped), bare)
    pairs = ((wrapped.observations[key], plain.observations[key]) for key in ("observation", "achieved_goal"))
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)
