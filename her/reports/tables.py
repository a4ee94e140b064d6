"""A table of runs, with a row for each recipe, as Markdown, CSV or LaTeX."""

import collections
import csv
import io
import itertools
import math
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from her import storage
from her.errors import InputError
from her.reports.runs import BUDGET, Record, group_seeds
from her.run.evaluation import mean_interval
from her.run.metrics import Row

Cells = list[list[str]]  # the header first

_RESAMPLES = 2000
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {c: f"\\{c}" for c in "&%$#_{}"}


def first_reaching(rows: Sequence[Row], name: str, threshold: float) -> Row | None:
    """The first of two evaluations in a row at this threshold or above."""
    good = [(value := row[name]) is not None and value >= threshold for row in rows]
    return next((row for row, both in zip(rows, itertools.pairwise(good), strict=False) if all(both)), None)


def interquartile_mean(scores: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """Of all tasks' seeds together, with a 95% interval from resampling each task's (Agarwal et al. 2021)."""
    from scipy.stats import trim_mean

    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(sorted(own), (_RESAMPLES, len(own))) for own in scores], 1)
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return float(trim_mean(np.concatenate(scores), 0.25)), float(low), float(high)


def cells(runs: Sequence[Record], threshold: float | None = None, each_seed: bool = False) -> Cells:
    """Without a threshold, success rates get 0.9 and returns none."""
    goal = f"{threshold or 0.9:g}" if threshold != 0 else "0"
    rows = [["Task", "Recipe", "Seeds", f"Steps to {goal}", f"Time to {goal}", "Final (95% interval)"]]
    rates = collections.defaultdict(list)
    several_machines = len({machine for run in runs for machine in run.machines or {"unknown"}}) > 1
    for task, groups in group_seeds(runs, BUDGET).items():
        for name, group in groups.items():
            group = sorted(group, key=lambda run: run.settings["seed"])
            rows.append([task, name, *_figures(group, threshold, each_seed)])
            if _metric(group) == "success_rate":
                rates[name].append([_final(run, "success_rate") for run in group])
    for name, scores in rates.items():
        if len(scores) > 1:
            value, low, high = interquartile_mean(scores)
            interval = f" ({low:.3f} to {high:.3f})" * any(len(own) > 1 for own in scores)
            task = f"Interquartile mean of {len(scores)} tasks"
            rows.append([task, name, str(sum(map(len, scores))), "", "", f"{value:.3f}{interval}"])
    if several_machines:
        rows[0][4] += " (machines differ)"
    return rows


def markdown(table: Cells) -> str:
    # An underscore inside a word is no markup.
    escaped = [[re.sub(r"[\\`*\[\]<>|$~&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", _line(cell)) for cell in row] for row in table]
    return "".join(f"| {' | '.join(row)} |\n" for row in [escaped[0], ["---"] * len(table[0]), *escaped[1:]])


def comma_separated(table: Cells) -> str:
    text = io.StringIO()
    # A spreadsheet would run a name that starts like a formula.
    names = [["'" * bool(re.match(r"\s*[-+=@]", cell)) + cell for cell in row[:2]] + row[2:] for row in table]
    csv.writer(text, lineterminator="\n").writerows(names)
    return text.getvalue()


def latex(table: Cells) -> str:
    header, *rows = (" & ".join(_line(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in table)
    lines = [r"\begin{tabular}{llrrrr}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Cells], str]] = {".md": markdown, ".csv": comma_separated, ".tex": latex}


def save_table(table: Cells, out: Path) -> None:
    if out.suffix.lower() not in FORMATS:
        raise InputError(f"--out must end in .md, .csv or .tex, not {out.name}.")
    storage.write_atomically(out, FORMATS[out.suffix.lower()](table).encode())


def _line(cell: str) -> str:
    return " ".join(cell.split())


def _metric(group: Sequence[Record]) -> str:
    return "success_rate" if all(run.rows[-1]["success_rate"] is not None for run in group) else "mean_return"


def _final(run: Record, name: str) -> float:
    """From a sweep's own evaluation if that is of the last policy, or else from the last row."""
    own = run.final.get("final", {})
    value = own.get(name) if own.get("policy_steps") == run.rows[-1]["steps"] else None
    return float(run.rows[-1][name] or 0) if value is None else float(value)


def _figures(group: Sequence[Record], threshold: float | None, each_seed: bool) -> list[str]:
    name = _metric(group)
    unfinished = sum(not run.finished for run in group)
    seeds = ", ".join(str(run.settings["seed"]) for run in group) if each_seed else str(len(group))
    finals = [_final(run, name) for run in group]
    digits = 3 if name == "success_rate" else 1
    final = f"{statistics.mean(finals):.{digits}f}"
    if interval := mean_interval(finals):
        low, high = np.clip(interval, 0, 1) if name == "success_rate" else interval
        final += f" ({low:.{digits}f} to {high:.{digits}f})"
    if each_seed and len(group) > 1:
        final += ": " + ", ".join(f"{value:.{digits}f}" for value in finals)
    if name == "mean_return":
        final = f"return {final}"
    reaching = ["", ""]
    if threshold is not None or name == "success_rate":
        firsts = [first_reaching(run.rows, name, 0.9 if threshold is None else threshold) for run in group]
        reaching = [
            _median([math.inf if row is None else row[column] or 0 for row in firsts], form, each_seed)
            for column, form in (("steps", "{:,.0f}"), ("seconds", "{:,.0f} s"))
        ]
    return [seeds + f" ({unfinished} unfinished)" * bool(unfinished), *reaching, final]


def _median(values: list[float], form: str, each_seed: bool) -> str:
    """A run that never got there counts as infinitely slow."""

    def text(value: float) -> str:
        return "not reached" if value == math.inf else form.format(value)

    median = text(statistics.median(values))
    reached = sum(value < math.inf for value in values)
    if each_seed and len(values) > 1 and reached:
        return f"{median}: {'; '.join(map(text, values))}"
    return median + f" ({reached} of {len(values)} reached it)" * (0 < reached < len(values))
