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
_AGENT_KEYS = {
    "read_out.steps": "LearntEffector.steps",
    "read_out.contacts": "LearntEffector.contacts",
    "bonus_returns": "GoalBonus.returns",
    "moved": "GoalWatch.moved",
    "achieved_range": "GoalWatch.achieved_range",
    "outside": "GoalWatch.outside",
}
_HAND_BODY_COLUMNS = [51, 57]  # symmetry applied to the Hand alone, so policies did not store these


def config(table: Table, version: int) -> Table:
    if table.keys() >= _OF_HINDSIGHT_RUN:
        table = (_ADDED_IN_2 if version < 2 else {}) | (_ADDED_IN_3 if version < 3 else {}) | table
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
    if "observation_spec" in state:
        return state
    if "reader" in state:
        return state | {"observation_spec": state["reader"]}
    spec = {name: state[name] for name in ("form", "shapes", "one_hot", "sources", "images") if name in state}
    features = state["recipe"] | ({"body_columns": _HAND_BODY_COLUMNS} if state["recipe"].get("symmetry") else {})
    return state | {"observation_spec": {"form": "goal", "one_hot": {}} | spec, "features": features}


def _agent(state: Table) -> Table:
    renamed = {_AGENT_KEYS.get(key, key.replace(".targets", ".target_weights")): value for key, value in state.items()}
    layout = state.get("layout") or [state["ranks"]] * 2
    return {"layout": layout, "steps_before": state["steps"] - state.get("last_cycle_steps", 0)} | renamed


def _replay_chunk(chunk: Table) -> Table:
    new = {"td_errors" if key == "errors" else key: value for key, value in chunk.items() if key != "frames"}
    if "frames" in chunk:  # dqn kept them as one array
        frames = chunk["frames"]
        new["rows"] = np.column_stack([chunk["rows"], np.arange(len(frames), dtype=np.float32)])
        new |= {"frame_bytes": frames.ravel(), "frame_ends": frames[0].size * np.arange(1, len(frames) + 1)}
    return new
