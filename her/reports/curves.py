"""Learning curves: a panel for each task, and a line for each recipe."""

import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from her.errors import InputError, suggestion
from her.reports.figures import Picture, as_text, save_figure
from her.reports.runs import Record, find_runs, group_seeds

_MOST_POINTS = 500  # of a line that joins several seeds
_MOST_TASKS = 100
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
    """The x values, and the lowest, median and highest y [3, n], each over the runs that cover that x."""
    points = [np.array([[row.get(x_name), row.get(y_name)] for row in run.rows], float) for run in runs]
    series = [known.T for own in points if len(known := own[np.isfinite(own).all(1)])]
    if not series:
        return np.empty(0), np.empty((3, 0))
    xs = np.unique(np.concatenate([x for x, _ in series]))
    if len(series) > 1 and len(xs) > _MOST_POINTS:
        xs = xs[np.linspace(0, len(xs) - 1, _MOST_POINTS).round().astype(int)]
    ys = np.sort([np.interp(xs, x, y, left=np.nan, right=np.nan) for x, y in series], axis=0)  # NaN comes last
    last = (~np.isnan(ys)).sum(0) - 1
    columns = np.arange(len(xs))
    median = (ys[last // 2, columns] + ys[(last + 1) // 2, columns]) / 2
    return xs, np.stack([ys[0], median, ys[last, columns]])


def _draw(panel: Any, task: str, groups: dict[str, list[Record]], metric: str | None) -> None:
    by_steps, by_time = panel.subplots(1, 2)
    runs = [run for group in groups.values() for run in group]
    flagged = all(row["success_rate"] is not None for run in runs for row in run.rows)
    y_name = metric or ("success_rate" if flagged else "mean_return")
    machines = {machine for run in runs for machine in run.machines or {"unknown"}}
    time_label = "seconds" if len(machines) == 1 else "seconds (on different machines: not comparable)"
    for axes, x_name, x_label in ((by_steps, "steps", "steps"), (by_time, "seconds", time_label)):
        for group in groups.values():
            xs, (low, median, high) = band(group, x_name, y_name)
            (line,) = axes.plot(xs, median, marker="." if len(xs) == 1 else "")
            if len(group) > 1:
                axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(title=as_text(task), xlabel=x_label, ylabel=as_text(y_name.replace("_", " ")), xlim=(0, None))
        axes.set_ylim((-0.02, 1.02) if y_name == "success_rate" else None)
        axes.grid(alpha=0.3)
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    names = [f"{name} ({len(group)} seed{'s' * (len(group) > 1)})" for name, group in groups.items()][:_MOST_NAMED]
    title = f"the first {_MOST_NAMED} of {len(groups)} recipes" if len(groups) > _MOST_NAMED else None
    # Texts are set afterwards, since a legend hides a label that starts with an underscore.
    legend = panel.legend(
        by_steps.lines[: len(names)],
        ["-"] * len(names),
        loc="outside lower center",
        ncols=2,
        fontsize="small",
        title=title,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(as_text(textwrap.fill(name, 65)))  # two fit side by side
