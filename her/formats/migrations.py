"""Turns what earlier releases stored into today's form. No other module knows an earlier form."""

import math
from typing import Any

import numpy as np

Table = dict[str, Any]

# For the message when one of these is typed.
SUCCESSORS = {
    "all_inputs": "A new run takes every entry of the observation; drop unwanted ones in a wrapper.",
    "gripper_index": "Use effector, with the columns, as in 0,1,2.",
    "learn_effector": "Use effector, with the value learnt.",
    "lift_redraws": "Use moved_redraws.",
    "lift_direction": "moved_redraws finds the direction by itself.",
}

# A run's own file lists every setting. What has been added since stays off, so that the run repeats as it was.
_OF_HINDSIGHT_RUN = frozenset({"gripper_index", "min_std", "reach_distance", "normalised_clip"})
_ADDED_IN_2 = {"probe": False, "average_share": 0, "image_shift": 0, "data_weight": 0}
_ADDED_IN_3 = (
    {"bfloat16": False, "effector_offset": False, "updates_per_step": 0.5}
    | {"frontier": False, "waypoints": False, "goal_parts": 1, "action_range": 1.0}
    | {"turn_progress": False, "drop_distance": "off", "contact_inputs": False}
    | dict.fromkeys(("symmetry", "near_distance", "near_turn", "coast_distance", "ignored_goal_entries"), "off")
    | dict.fromkeys(("past_actions", "past_readings", "bonus_share", "reward_shift"), 0)
)
_ADDED_IN_4: Table = (
    dict.fromkeys(("goal_angle", "frame_actions", "frame_hidden", "lowest_reward"), "off")
    | dict.fromkeys(("facing_actions", "facing_places", "facing_vectors", "noise_half_life"), "off")
    | {"rival": {}, "grasp_trials": False, "distance_cost": 0}
)
_AGENT_KEYS = {
    "read_out.steps": "LearntEffector.steps",
    "read_out.contacts": "LearntEffector.contacts",
    "bonus_returns": "GoalBonus.returns",
    "moved": "GoalWatch.moved",
    "achieved_range": "GoalWatch.achieved_range",
    "outside": "GoalWatch.outside",
}
_FEATURES = (
    dict.fromkeys(("max_turn", "symmetry", "near_distance", "near_turn", "ignored_goal_entries", "offset_columns"))
    | dict.fromkeys(("object_columns", "place_within"))
    | {"past_actions": 0, "past_readings": 0, "goal_parts": 1}
)
_HAND_BODY_COLUMNS = [51, 57]  # symmetry applied to the Hand alone, so policies did not store these


def config(table: Table, version: int) -> Table:
    if table.keys() >= _OF_HINDSIGHT_RUN:
        for since, added in ((4, _ADDED_IN_4), (3, _ADDED_IN_3), (2, _ADDED_IN_2)):
            table = (added if version < since else {}) | table
    # A run that left out inputs keeps saying so. Its policy knows which, so it resumes, but it cannot be repeated.
    return _with_successors(table) | ({"all_inputs": False} if table.get("all_inputs") is False else {})


def stored(kind: str, state: Table) -> Table:
    """Takes the contents of a policy, or of any file of a checkpoint."""
    if kind == "policy":
        return _policy(state)
    if "settings" in state:
        return state | {"settings": _checkpoint_settings(state["settings"])}
    if "rows" in state:
        return _replay_chunk(state)
    return _agent(state) if "cycles" in state else state


def _with_successors(table: Table) -> Table:
    new = {name: value for name, value in table.items() if name not in SUCCESSORS}
    if table.keys() & {"lift_redraws", "lift_direction"}:
        # Striking drew each sample again up to eight times, whatever the other two settings said.
        striking = 8 * (table.get("coast_distance", "off") != "off")
        redraws = [table.get("moved_redraws"), table.get("lift_redraws"), striking]
        if most := max(value for value in redraws if isinstance(value, int | float)):
            new["moved_redraws"] = most
    if table.get("effector", "off") == "off":
        if table.get("gripper_index", "off") != "off":
            new["effector"] = f"{table['gripper_index']}.."
        elif table.get("learn_effector"):
            new["effector"] = "learnt"
        elif "gripper_index" in table:
            new["effector"] = "off"
    return new


def _checkpoint_settings(table: Table) -> Table:
    new = _with_successors(table)
    if isinstance(first := table.get("gripper_index"), int):
        new["effector"] = list(range(first, first + min(math.prod(table["the task's shapes"]["desired_goal"]), 3)))
    return new


def _policy(state: Table) -> Table:
    if "reader" in state:
        state = state | {"observation_spec": state["reader"]}
    elif "observation_spec" not in state:
        spec = {name: state[name] for name in ("form", "shapes", "one_hot", "sources", "images") if name in state}
        features = state["recipe"] | ({"body_columns": _HAND_BODY_COLUMNS} if state["recipe"].get("symmetry") else {})
        state = state | {"observation_spec": {"form": "goal", "one_hot": {}} | spec, "features": features}
    return _with_objects({"mode": 0, "action_range": 1.0} | state) if "features" in state else state


def _with_objects(state: Table) -> Table:
    """Until version 3, a goal policy's inputs were one table of flags, and it had at most one planner."""
    old = _FEATURES | state["features"]
    spec, form, near = state["observation_spec"], old["goal_input"], old["near_distance"]
    # Under a camera, the policy's own spaces lack the observation.
    goal = 0 if "desired_goal" in spec.get("images", {}) else math.prod(spec["shapes"]["desired_goal"])
    observed = math.prod(spec["shapes"].get("observation", [len(state["mean"]) - 2 * goal]))
    parts, effector, ignored = old["goal_parts"], old["offset_columns"] or [], old["ignored_goal_entries"] or []
    is_pose = form in ("pose", "relative-pose", "rotation")
    kind = pose = _object("pose", ignored=ignored, symmetry=old["symmetry"])
    if parts > 1:
        kind = _object("parts", size=goal, count=parts, columns=old["object_columns"] or [], observation_size=observed)
    elif not is_pose:
        kind = _object("point", size=goal, ignored=ignored) if goal else _object("image")

    items = [_object("observation", size=observed)]
    if old["symmetry"]:
        body = dict(zip(("spin", "quaternion"), old["body_columns"], strict=True))
        items = [_object("symmetric-observation", size=observed, symmetry=old["symmetry"], **body)]
    if contacts := _prefixed(state, "contacts."):
        items.append(_object("contacts", **contacts | {"columns": state["contacts.columns"].tolist()}))
    past = {name: old[name] for name in ("past_readings", "past_actions")}
    history = _object("history", **past, reading_size=observed + goal, action_size=state["action_low"].size)
    turn = _object("turn", goal=pose, near=old["near_turn"], most=None if form == "pose" else old["max_turn"])
    optional = [
        (effector, _object("effector-offset", effector=effector, near=near)),
        (parts > 1, _object("other-parts", parts=parts, part_size=goal // parts, effector=effector, near=near)),
        (any(past.values()), history),
        (form in ("none", "difference", "pose"), _object("goal", size=goal // parts)),
        (form in ("difference", "relative"), _object("offset", size=goal // parts, near=near)),
        (form in ("pose", "relative-pose"), _object("place", goal=pose, near=near, within=old["place_within"])),
        (is_pose, turn),
    ]
    items += [item for present, item in optional if present]
    clips = {name: old[name] for name in ("observation_clip", "normalised_clip")}
    planner = {name: value for name, value in _prefixed(state, "planner.").items() if name != "parts"}
    planners = [_object("waypoints" if "routes" in planner else "stages", goal=kind, **planner)] if planner else []

    derived = ("offset_columns", "body_columns", "contacts", "place_within")
    settings = {name: value for name, value in old.items() if name not in derived}
    settings |= {"whiten": "whitening" in state, "contact_inputs": bool(contacts), "effector_offset": bool(effector)}
    settings["facing_actions"] = None
    settings |= {"action_range": state["action_range"]} | ({"effector": effector} if effector else {})
    settings |= ({"bonus_share": 0.7} if state["mode"] else {}) | ({"waypoints": True} if "routes" in planner else {})
    if form == "relative-pose" and old["max_turn"] and near:
        settings["turn_progress"] = bool(old["place_within"])
    inputs = _object("inputs", goal=kind, items=items, **clips)
    return state | {"inputs": inputs, "planners": planners, "settings": settings}


def _object(name: str, **fields: Any) -> Table:
    return {"class": name, "fields": fields}


def _prefixed(state: Table, prefix: str) -> Table:
    """Those values, as an object's fields."""
    own = {key: value for key, value in state.items() if key.startswith(prefix)}
    return {key[len(prefix) :]: {"array": key} if isinstance(one, np.ndarray) else one for key, one in own.items()}


def _agent(state: Table) -> Table:
    renamed = {_AGENT_KEYS.get(key, key.replace(".targets", ".target_weights")): value for key, value in state.items()}
    layout = state.get("layout") or [state["ranks"]] * 2
    new = {"layout": layout, "steps_before": state["steps"] - state.get("last_cycle_steps", 0)}
    # Two aids each kept the same landmarks. For a goal of several objects those were whole goals, and are drawn anew.
    old = {key.partition(".")[2]: state[key] for key in state if key.startswith(("Frontier.", "WaypointMap."))}
    if old and "StagedGoals.placed_share" not in state:
        count = len(old["points"])
        landmarks = {"visits": np.zeros(count), "moves": np.zeros((count, count), bool)} | old
        new |= {f"Landmarks.{name}": value for name, value in landmarks.items()}
    return new | renamed


def _replay_chunk(chunk: Table) -> Table:
    new = {"td_errors" if key == "errors" else key: value for key, value in chunk.items() if key != "frames"}
    if "frames" in chunk:  # dqn kept them as one array
        frames = chunk["frames"]
        new["rows"] = np.column_stack([chunk["rows"], np.arange(len(frames), dtype=np.float32)])
        new |= {"frame_bytes": frames.ravel(), "frame_ends": frames[0].size * np.arange(1, len(frames) + 1)}
    return new
