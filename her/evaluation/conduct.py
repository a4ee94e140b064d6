"""Sums up how an arm behaved, from the `conduct` in its steps' infos."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from her.envs.rollout import Episode

HIT = 10  # newtons
_ARRIVING = 0.5  # seconds at the goal, after which the arm should hold still


def episode_conduct(episode: Episode) -> dict[str, Any] | None:
    if not (episode.infos and all("conduct" in info for info in episode.infos)):
        return None
    steps = {key: np.array([info["conduct"][key] for info in episode.infos]) for key in episode.infos[0]["conduct"]}
    since = np.flatnonzero(episode.success != 1).max(initial=-1) + 1  # the goal has been met from this step on
    holding = steps["speed"][since + round(_ARRIVING / steps["period"][0]) :]
    return {
        "speed_at_goal": float(holding.mean()) if len(holding) else None,
        "target_change": float(steps["target_change"].mean()),
        "hit_force": float(steps["hit"].max()),
        "push_force": float(steps["push"].max()),
        "grip_force": float(steps["squeeze"].max()),
    }


def conduct(episodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """In metres, radians, seconds and newtons. The speed is None if no episode stayed at its goal."""
    speeds = [one["speed_at_goal"] for one in episodes if one["speed_at_goal"] is not None]
    return {
        "speed_at_goal": float(np.mean(speeds)) if speeds else None,
        "target_change": float(np.mean([one["target_change"] for one in episodes])),
        "hit_share": float(np.mean([one["hit_force"] > HIT for one in episodes])),
    } | {f"peak_{key}": max(one[key] for one in episodes) for key in ("hit_force", "push_force", "grip_force")}


def conduct_line(own: dict[str, Any]) -> str:
    speed = own["speed_at_goal"]
    holding = "it never stays at the goal" if speed is None else f"{1000 * speed:.1f} mm/s at the goal"
    return (
        f"conduct: {holding}; targets change by {own['target_change']:.3f} rad a step; {own['hit_share']:.0%} of "
        f"episodes have a hit of over {HIT} N; peak forces are {own['peak_hit_force']:.0f} N in a hit, "
        f"{own['peak_push_force']:.0f} N on an object and {own['peak_grip_force']:.0f} N in the grip"
    )
