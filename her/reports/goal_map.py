"""Draws where in the goals' space a policy succeeds."""

import itertools
from typing import Any

import numpy as np

from her.errors import InputError
from her.reports.figures import Picture, as_text

_MOST_AXES = 3
_MOST_ROUTES = 10


def goal_map(result: dict[str, Any]) -> Picture:
    """From an evaluation. It shows each pair of the goal's axes that vary most, and some planned routes."""
    episodes = result["per_episode"]
    if result["success_rate"] is None or "goal" not in episodes[0]:
        raise InputError(f"--plot needs goals and a success flag, and {result['env']} lacks one. Leave it out.")
    goals = np.array([episode["goal"] for episode in episodes])
    succeeded = np.array([bool(episode["success"]) for episode in episodes])
    spread = goals.std(0)
    varying = [axis for axis in np.argsort(-spread)[:_MOST_AXES].tolist() if spread[axis] > 1e-3 * spread.max()]
    series = {f"goal[{axis}]": goals[:, axis] for axis in sorted(varying or [0])}
    if len(series) == 1:
        series["final distance"] = np.array([episode["final_distance"] for episode in episodes])
    pairs = list(itertools.combinations(series, 2))
    figure = Picture(figsize=(4.2 * len(pairs) + 0.6, 4.6), layout="constrained")
    for axes, (x, y) in zip(figure.subplots(1, len(pairs), squeeze=False).flat, pairs, strict=True):
        for rows, name, marker, colour in ((succeeded, "success", "o", "C0"), (~succeeded, "failure", "x", "C3")):
            axes.scatter(
                series[x][rows], series[y][rows], s=25, c=colour, marker=marker, label=f"{name} ({rows.sum()})"
            )
        if len(varying) > 1 and "waypoints" in episodes[0]:
            entries = [sorted(varying)[list(series).index(name)] for name in (x, y)]
            for number, episode in enumerate(episodes[:_MOST_ROUTES]):
                route = np.array([*episode["waypoints"], episode["goal"]])[:, entries]
                axes.plot(*route.T, ".-", color="C1", alpha=0.5, zorder=0, label=None if number else "waypoints")
        axes.set(xlabel=x, ylabel=y)
    figure.suptitle(as_text(result["env"]))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
