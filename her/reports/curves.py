"""Learning curves: a panel for each task, and a line for each recipe."""

import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.ticker import EngFormatter

from her.errors import InputError, suggestion
from her.reports.figures import Picture, as_text, save_figure
from her.reports.record import Record, main_metric
from her.reports.runs import find_runs, group_seeds

_MOST_POINTS = 500  # of a line that joins several seeds
_MOST_TASKS = 100
_COLOURS = 10  # in Matplotlib's own cycle
_DASHES = ("-", "--", "-.", ":")
_MOST_NAMED = 200  # recipes in a panel's legend


def plot(*folders: Any, out: str | os.PathLike[str] | None = None, metric: str | None = None) -> Picture:
    """Draws the runs in these folders, and returns a Matplotlib figure. `metric` is any column of metrics.csv."""
    runs = find_runs(one for given in folders for one in (given if isinstance(given, list | tuple) else [given]))
    figure = curves(runs, metric)
    if out is not None:
        save_figure(figure, Path(out).expanduser())
    return figure


def curves(runs: Sequence[Record], metric: str | None = None) -> Picture:
    if metric is not None:
        columns = {name for run in runs for row in run.rows for name, value in row.items() if value is not None}
        if metric not in columns:
            hint = suggestion(metric, columns) or f" They have: {', '.join(sorted(columns))}."
            raise InputError(f"No run has values for the metric {metric}.{hint}")
    tasks = group_seeds(runs)
    if len(tasks) > _MOST_TASKS:
        raise InputError(f"These runs have {len(tasks)} tasks, and a plot's limit is {_MOST_TASKS}. Name fewer.")
    legend_rows = [math.ceil(min(len(groups), _MOST_NAMED) / 2) for groups in tasks.values()]
    inches = [3.2 + 0.3 * rows for rows in legend_rows]
    figure = Picture(figsize=(10, sum(inches)), layout="constrained")
    panels = figure.subfigures(len(tasks), squeeze=False, height_ratios=inches)
    for panel, (task, groups) in zip(panels.flat, tasks.items(), strict=True):
        _draw(panel, task, groups, metric)
    return figure


def band(runs: Sequence[Record], x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
    """The x values, and the lowest, median and highest y [3, n].

    A finished run keeps its last value. Otherwise the line would fall once the best seeds had stopped at success.
    """
    series = [(own[0], own[1], run.finished) for run in runs if (own := _points(run, x_name, y_name)).size]
    if not series:
        return np.empty(0), np.empty((3, 0))
    xs = np.unique(np.concatenate([x for x, _, _ in series]))
    if len(series) > 1 and len(xs) > _MOST_POINTS:
        xs = xs[np.linspace(0, len(xs) - 1, _MOST_POINTS).round().astype(int)]
    lines = [np.interp(xs, x, y, left=np.nan, right=y[-1] if finished else np.nan) for x, y, finished in series]
    return xs, np.stack([np.nanmin(lines, 0), np.nanmedian(lines, 0), np.nanmax(lines, 0)])


def _points(run: Record, x_name: str, y_name: str) -> np.ndarray:
    """[2, n], without blank cells."""
    points = np.array([[row.get(x_name), row.get(y_name)] for row in run.rows], float).reshape(-1, 2)
    return points[np.isfinite(points).all(1)].T


def _style(number: int, count: int) -> dict[str, Any]:
    """No two lines share a colour. Among many, neighbouring hues also differ in shade and dashes."""
    if count <= _COLOURS:
        return {"color": f"C{number}"}
    colour = hsv_to_rgb((number / count, 0.9, 0.55 if number % 2 else 0.85))
    return {"color": tuple(colour), "linestyle": _DASHES[number % len(_DASHES)]}


def _counts(group: Sequence[Record], y_name: str) -> str:
    unfinished = sum(not run.finished for run in group)
    absent = sum(not _points(run, "steps", y_name).size for run in group)
    counts = f"{len(group)} seed{'s' * (len(group) > 1)}"
    return counts + f", {unfinished} unfinished" * bool(unfinished) + f", {absent} without values" * bool(absent)


def _draw(panel: Any, task: str, groups: dict[str, list[Record]], metric: str | None) -> None:
    by_steps, by_time = panel.subplots(1, 2)
    runs = [run for group in groups.values() for run in group]
    y_name = metric or main_metric(runs)
    machines = {machine for run in runs for machine in run.machines or {"unknown"}}
    time_label = "seconds" if len(machines) == 1 else "seconds (on different machines: not comparable)"
    for axes, x_name, x_label in ((by_steps, "steps", "steps"), (by_time, "seconds", time_label)):
        for number, group in enumerate(groups.values()):
            xs, (low, median, high) = band(group, x_name, y_name)
            (line,) = axes.plot(xs, median, marker="." if len(xs) == 1 else "", **_style(number, len(groups)))
            if len(group) > 1:
                axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            for cut in (_points(run, x_name, y_name) for run in group if not run.finished):
                axes.scatter(*cut[:, -1:], marker="x", color=line.get_color(), zorder=3)
        axes.set(title=as_text(task), xlabel=x_label, ylabel=as_text(y_name.replace("_", " ")), xlim=(0, None))
        axes.set_ylim((-0.02, 1.02) if y_name == "success_rate" else None)
        axes.grid(alpha=0.3)
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    names = [f"{name} ({_counts(group, y_name)})" for name, group in groups.items()][:_MOST_NAMED]
    notes = [f"the first {_MOST_NAMED} of {len(groups)} recipes"] * (len(groups) > _MOST_NAMED)
    notes += ["a cross marks where an unfinished run ends"] * any(run.rows and not run.finished for run in runs)
    # Texts are set afterwards, since a legend hides a label that starts with an underscore.
    legend = panel.legend(
        by_steps.lines[: len(names)],
        ["-"] * len(names),
        loc="outside lower center",
        ncols=2,
        fontsize="small",
        title="; ".join(notes) or None,
        title_fontsize="small",
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(as_text(textwrap.fill(name, 65)))  # two fit side by side
