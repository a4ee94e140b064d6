"""Learning curves of several runs, grouped by task and by the settings that differ."""

import collections
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from her import storage
from her.errors import InputError
from her.run.config import CHANGEABLE, RunSettings, read_config, resolve
from her.run.folder import CONFIG
from her.run.metrics import FILE_NAME, Row, read_metrics
from her.settings import as_table


@dataclass(frozen=True)
class Curve:
    folder: Path
    settings: dict[str, Any]
    rows: list[Row]


def find_runs(folders: Sequence[Path]) -> list[Curve]:
    """The runs in these folders, at any depth."""
    found: dict[Path, Curve] = {}
    for folder in folders:
        runs = [path.parent for path in sorted(folder.rglob(FILE_NAME))]
        curves = [Curve(run, read_config(run / CONFIG), rows) for run in runs if (rows := read_metrics(run))]
        if not curves:
            raise InputError(f"{folder} holds no run with an evaluation. Name run folders, or folders of them.")
        found |= {curve.folder.resolve(): curve for curve in curves}
    return list(found.values())


def group_seeds(curves: Sequence[Curve]) -> dict[str, dict[str, list[Curve]]]:
    """By task, then by a label. Runs share a label if they differ only in seed or in how they were watched."""
    tasks: dict[str, dict[str, list[Curve]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for curve in curves:
        siblings = [other for other in curves if other.settings.get("env") == curve.settings.get("env")]
        tasks[str(curve.settings.get("env"))][_label(curve, siblings)].append(curve)
    return tasks


def band(curves: Sequence[Curve], x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
    """The x values, and the lowest, median and highest y [3, n], each over the runs that cover that x."""
    series = [np.array([[row[x_name], row[y_name]] for row in curve.rows], float).T for curve in curves]
    xs = np.unique(np.concatenate([x for x, _ in series]))
    ys = [np.interp(xs, x, y, left=np.nan, right=np.nan) for x, y in series]
    return xs, np.nanpercentile(ys, [0, 50, 100], axis=0)


def plot(curves: Sequence[Curve], out: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tasks = group_seeds(curves)
    inches = [3.2 + 0.3 * math.ceil(len(groups) / 2) for groups in tasks.values()]  # the axes, and the legend's rows
    figure = Figure(figsize=(10, sum(inches)), layout="constrained")
    panels = figure.subfigures(len(tasks), squeeze=False, height_ratios=inches)
    for panel, (task, groups) in zip(panels.flat, tasks.items(), strict=True):
        by_steps, by_time = panel.subplots(1, 2)
        rows = [row for group in groups.values() for curve in group for row in curve.rows]
        y_name = "success_rate" if all(row["success_rate"] is not None for row in rows) else "mean_return"
        for axes, x_name in ((by_steps, "steps"), (by_time, "seconds")):
            for label, group in groups.items():
                xs, (low, median, high) = band(group, x_name, y_name)
                seeds = f"{len(group)} seed{'s' * (len(group) > 1)}"
                text = textwrap.fill(f"{label} ({seeds})", 65)  # two fit side by side
                (line,) = axes.plot(xs, median, marker="." if len(xs) == 1 else "", label=text)
                axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            axes.set(title=task, xlabel=x_name, ylabel=y_name.replace("_", " "), xlim=(0, None))
            axes.set_ylim((-0.02, 1.02) if y_name == "success_rate" else None)
            axes.grid(alpha=0.3)
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.legend(handles=by_steps.lines, loc="outside lower center", ncols=2, fontsize="small")
    save_figure(figure, out)


def save_figure(figure: Any, out: Path) -> None:
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"--out must name a picture, such as FILE.png, .svg or .pdf, not {out.name}.")
    with storage.writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out, dpi=100)


def _recipe(curve: Curve) -> dict[str, Any]:
    defaults = as_table(*resolve({"algo": curve.settings.get("algo", RunSettings.algo)}, None))
    settings = defaults | curve.settings  # an older run lacks the settings added since
    own = {name: value for name, value in settings.items() if name not in CHANGEABLE | {"seed"}}
    return own | {
        "ranks": round(curve.rows[-1].get("ranks") or 1),
        "learners": curve.settings.get("learners"),
    }


def _label(curve: Curve, siblings: Sequence[Curve]) -> str:
    """The algorithm and preset, and the settings that vary among the runs with those two."""
    own = _recipe(curve)
    peers = [r for r in map(_recipe, siblings) if all(r.get(name) == own.get(name) for name in ("algo", "preset"))]
    varying = [f"{name}={value}" for name, value in own.items() if any(peer.get(name) != value for peer in peers)]
    return " ".join([str(own.get("algo")), str(own.get("preset")), *varying])
