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
from typing import NamedTuple

import numpy as np

from her.errors import InputError
from her.evaluation.success import mean_interval, wilson_interval
from her.formats import storage
from her.reports.record import Record, main_metric
from her.reports.runs import group_seeds
from her.run.stopping import stopped_early
from her.tracking.metrics import Row

Cells = list[list[str]]  # the header first

_RESAMPLES = 2000
_NOT_EVALUATED = "not evaluated"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {c: f"\\{c}" for c in "&%$#_{}"}


class _Score(NamedTuple):
    value: float
    episodes: int  # 0 if that is not known


def first_reaching(run: Record, name: str, threshold: float) -> Row | None:
    """The first of two evaluations in a row at this threshold or above. One that stopped the run needs no second."""
    rows = [row for row in run.rows if row[name] is not None]
    good = [(row[name] or 0) >= threshold for row in rows] + [stopped_early(run.rows, run.settings)]
    return next((row for row, both in zip(rows, itertools.pairwise(good), strict=True) if all(both)), None)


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
    by_recipe = collections.defaultdict(list)
    several_machines = len({machine for run in runs for machine in run.machines or {"unknown"}}) > 1
    for task, groups in group_seeds(runs).items():
        for name, group in groups.items():
            group = sorted(group, key=lambda run: run.settings["seed"])
            metric = main_metric(group)
            seeds = ", ".join(str(run.settings["seed"]) for run in group) if each_seed else str(len(group))
            reaching = _reaching_cells(group, metric, threshold, each_seed)
            rows.append([task, name, seeds + _unfinished(group), *reaching, _final_cell(group, metric, each_seed)])
            if metric == "success_rate" and any(_final(run, metric) for run in group):
                by_recipe[name].append(group)
    rows += [_overall_row(name, tasks) for name, tasks in by_recipe.items() if len(tasks) > 1]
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


def _unfinished(runs: Sequence[Record]) -> str:
    count = sum(not run.finished for run in runs)
    return f" ({count} unfinished)" * bool(count)


def _coverage(scored: int, runs: int) -> str:
    return f", from {scored} of {runs} runs" * (scored < runs)


def _final(run: Record, name: str) -> _Score | None:
    """From a sweep's own evaluation if that is of the last policy, or else from the last row."""
    own = run.final.get("final", {})
    for source in [own] * (own.get("policy_steps") == run.steps) + run.rows[-1:]:
        if source.get(name) is not None:
            return _Score(float(source[name]), int(source.get("episodes") or 0))
    return None


def _final_cell(group: Sequence[Record], name: str, each_seed: bool) -> str:
    finals = [_final(run, name) for run in group]
    scores = [score for score in finals if score]
    if not scores:
        return _NOT_EVALUATED
    values = [score.value for score in scores]
    digits = 3 if name == "success_rate" else _return_digits(values)
    cell = "return " * (name == "mean_return") + f"{statistics.mean(values):.{digits}f}"
    if interval := mean_interval(values):
        cell += _interval_text(
            *(_rate_interval(interval, scores) if name == "success_rate" else interval), digits=digits
        )
    cell += _coverage(len(scores), len(group))
    if each_seed and len(group) > 1:
        cell += ": " + ", ".join(f"{score.value:.{digits}f}" if score else _NOT_EVALUATED for score in finals)
    return cell


def _return_digits(values: Sequence[float]) -> int:
    """One decimal, or more where that would round small returns to 0."""
    largest = max(map(abs, values))
    return 1 - math.floor(math.log10(largest)) if 0 < largest < 1 else 1


def _rate_interval(over_seeds: Sequence[float], scores: Sequence[_Score]) -> list[float]:
    """Seeds may agree by chance, so it is never narrower than the number of episodes allows."""
    low, high = over_seeds
    if all(score.episodes > 0 and 0 <= score.value <= 1 for score in scores):
        episodes = sum(score.episodes for score in scores)
        pooled = wilson_interval(round(statistics.mean(score.value for score in scores) * episodes), episodes)
        low, high = min(low, pooled[0]), max(high, pooled[1])
    return [max(low, 0), min(high, 1)]


def _interval_text(low: float, high: float, *, digits: int) -> str:
    """An interval of no width would claim a certainty that a few seeds cannot give."""
    ends = [f"{end:.{digits}f}" for end in (low, high)]
    return " (seeds agree)" if float(ends[0]) == float(ends[1]) else f" ({ends[0]} to {ends[1]})"


def _overall_row(name: str, tasks: list[list[Record]]) -> list[str]:
    runs = list(itertools.chain(*tasks))
    rates = [[score.value for run in group if (score := _final(run, "success_rate"))] for group in tasks]
    value, low, high = interquartile_mean(rates)
    interval = _interval_text(low, high, digits=3) * any(len(own) > 1 for own in rates)
    final = f"{value:.3f}{interval}{_coverage(sum(map(len, rates)), len(runs))}"
    return [f"Interquartile mean of {len(tasks)} tasks", name, f"{len(runs)}{_unfinished(runs)}", "", "", final]


def _reaching_cells(group: Sequence[Record], name: str, threshold: float | None, each_seed: bool) -> list[str]:
    if (threshold is None and name != "success_rate") or not any(run.evaluations for run in group):
        return ["", ""]
    firsts = [first_reaching(run, name, 0.9 if threshold is None else threshold) for run in group]
    return [
        _median([math.inf if row is None else row[column] for row in firsts], form, each_seed)
        for column, form in (("steps", "{:,.0f}"), ("seconds", "{:,.0f} s"))
    ]


def _median(values: list[float | None], form: str, each_seed: bool) -> str:
    """A run that never got there counts as infinitely slow. None is a blank cell of metrics.csv."""

    def text(value: float | None) -> str:
        return "unknown" if value is None else "not reached" if value == math.inf else form.format(value)

    known = [value for value in values if value is not None]
    median = text(statistics.median(known) if len(known) == len(values) else None)
    reached = sum(value != math.inf for value in values)
    if each_seed and len(values) > 1 and reached:
        return f"{median}: {'; '.join(map(text, values))}"
    return median + f" ({reached} of {len(values)} reached it)" * (0 < reached < len(values))
