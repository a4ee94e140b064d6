"""The settings that follow from what the probe found. A preset's or the user's values go over these."""

import math
from collections.abc import Mapping
from typing import Any

from her.agents.hindsight.settings import HindsightSettings
from her.envs.task import Task, own_wrappers
from her.exploration.probe import Findings
from her.exploration.scale import rounded
from her.robots import mirror

# Found on Fetch, and held on the other arms in docs/results.md.
_MANIPULATION = {"batch_size": 128, "target_every": 2, "real_goal_share": 0.3}
_LOOK_AHEAD = 0.4  # how far the discount sees, as a share of the horizon
_MOST_UPDATES = 500


def settings_for(found: Findings, task: Task, episodes_per_cycle: int, stated: Mapping[str, Any]) -> dict[str, Any]:
    """`stated` holds the preset's and the user's values, which some of these must agree with."""
    horizon, goal_size = task.horizon, math.prod(task.shapes["desired_goal"])
    length = stated.get("length_scale", found.length_scale)
    values: dict[str, Any] = {"length_scale": length, "rest_tolerance": found.rest_tolerance}
    if "min_std" not in stated:
        # Only the goal is known to be in these units: the observation may hold angles too.
        values["min_std"] = rounded(0.2 * min(length, found.threshold or length / 5))
        values["state_min_std"] = 0.0
    if not found.has_object:
        return values

    lifts = found.lift_direction is not None
    values |= _MANIPULATION
    values["gamma"] = round(min(max(1 - 1 / (_LOOK_AHEAD * horizon), 0.9), 0.99), 4)
    values["updates_per_cycle"] = min(episodes_per_cycle * horizon, _MOST_UPDATES)
    values["reach_distance"] = rounded(length * (0.6 if lifts else 1.0))
    # A pusher with a low penalty now and then flings its object away, while a grasp needs firm actions.
    values["action_penalty"] = 0.05 if lifts else 0.3
    if found.lift_direction is not None:
        values |= {"lift_direction": found.lift_direction.tolist(), "lift_redraws": 3}
    else:
        values["moved_redraws"] = 1
    if stated.keys() & {"effector", "gripper_index"}:
        return values
    if not found.effector:
        # Columns that hide the effector may be mixtures, in which large features drown small ones.
        values |= {"learn_effector": True, "whiten": True}
    elif found.effector == tuple(range(found.effector[0], found.effector[0] + min(goal_size, 3))):
        values["gripper_index"] = found.effector[0]
    else:
        values["effector"] = list(found.effector)
    return values


def invalid_aids(settings: HindsightSettings, task: Task) -> dict[str, tuple[Any, str]]:
    """The aids in these settings that a wrapper has made wrong: the value that turns each off, and the reason."""
    if not (task.robot_id and own_wrappers(task.env)):
        return {}
    invalid: dict[str, tuple[Any, str]] = {}
    inner = task.env.unwrapped.observation_space["desired_goal"].shape
    if settings.goal_input in ("pose", "rotation") and task.shapes.get("desired_goal") != inner:
        invalid["goal_input"] = "difference", "a wrapper changes the goal's shape"
        invalid["max_turn"] = None, "a wrapper changes the goal's shape"
    if settings.mirror and not mirror.holds_under_wrappers(task):
        invalid["mirror"] = False, "a wrapper changes what the robot does or sees"
    return invalid
