"""Rebuilds the docs' tables of results, and the pictures of curves, from results/."""

import json
import math
import re
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from recipes import BITS, FIGURES, RESULTS, ROOT, SUITE, Recipe

from her.reports.curves import find_runs, plot, save_figure
from her.run.metrics import Row, read_metrics


def first_reaching(rows: list[Row], name: str, mark: float) -> Row | None:
    """The first of two evaluations in a row at this mark or above."""
    good = [row[name] >= mark for row in rows]
    return next((row for row, *both in zip(rows, good, good[1:], strict=False) if all(both)), None)


def score(result: dict[str, Any]) -> dict[str, Any]:
    if result["success_rate"] is None:
        return {"final": result["mean_return"], "interval": result["return_interval"], "digits": 1}
    return {"final": result["success_rate"], "interval": result["interval"], "digits": 3}


def figures(folder: Path, recipe: Recipe) -> dict[str, Any]:
    rows, record = read_metrics(folder), json.loads((folder / "final.json").read_text())
    name = "mean_return" if record["final"]["success_rate"] is None else "success_rate"
    reached = None if recipe.mark is None else first_reaching(rows, name, recipe.mark)
    reached = reached or {"steps": math.inf, "seconds": math.inf}
    in_t = reached["seconds"] / record["sb3_seconds_for_10k_steps"] if recipe.timed else math.inf
    found = {"steps": reached["steps"], "seconds": reached["seconds"], "in_t": in_t, "total": rows[-1]["steps"]}
    return found | score(record["final"]) | {"references": record.get("references", {})}


def cells(recipe: Recipe, name: str, seed: object, found: dict[str, Any]) -> dict[str, str]:
    def thousands(steps: float) -> str:
        return "not reached" if steps == math.inf else f"{steps / 1000:,.0f}k"

    numbers = [f"{number:.{found['digits']}f}" for number in (found["final"], *(found.get("interval") or ()))]
    marked, timed = "steps" in found and recipe.mark is not None, found.get("in_t", math.inf) < math.inf
    return {
        "Task": recipe.task,
        "Recipe": name,
        "Seed": str(seed),
        "Mark": f"{recipe.mark:g}" if marked else "",
        "Steps to it": thousands(found["steps"]) if marked else "",
        "Time": f"{found['seconds']:,.0f} s" if timed else "",
        "In T": f"{found['in_t']:.2f}" if timed else "",
        "Steps run": thousands(found["total"]) if "total" in found else "",
        "Final (95% interval)": "{} ({} to {})".format(*numbers) if len(numbers) > 1 else numbers[0],
    }


def table(recipes: list[Recipe]) -> str:
    rows, missing = [], []
    for recipe in sorted(recipes, key=lambda recipe: [other.task for other in recipes].index(recipe.task)):
        folders = {seed: RESULTS / folder for seed, folder in recipe.folders().items()}
        done = {seed: figures(folder, recipe) for seed, folder in folders.items() if (folder / "final.json").exists()}
        for seed, found in done.items():
            rows.append(cells(recipe, recipe.name, seed, found))
            rows += [cells(recipe, f"*{name}*", "", score(result)) for name, result in found["references"].items()]
        if len(done) < len(folders):
            missing.append(f"{recipe.task} {recipe.name} (seed {', '.join(str(s) for s in folders if s not in done)})")
        elif len(done) > 1 and recipe.page in ("results", "ddpg-her"):
            names = ("steps", "seconds", "in_t", "total", "final")
            medians = {name: statistics.median(found[name] for found in done.values()) for name in names}
            medians["digits"] = done[recipe.seeds[0]]["digits"]
            rows.append(cells(recipe, recipe.name, "**median**", medians))
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)] * bool(rows)
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return text + (f"\nNot run: {'; '.join(missing)}.\n" if missing else "")


def bit_flip_figure() -> None:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for relabel, label in (("future", "with hindsight"), ("none", "without")):
        files = {bits: RESULTS / f"her_BitFlip-v0/dqn-{bits}-{relabel}-seed1/final.json" for bits in BITS}
        rates = {
            bits: json.loads(file.read_text())["final"]["success_rate"] for bits, file in files.items() if file.exists()
        }
        axes.plot(list(rates), list(rates.values()), marker="o", label=label)
    axes.set(title="her/BitFlip-v0, one seed a point", xlabel="bits", ylabel="final success rate", ylim=(-0.03, 1.03))
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, ROOT / "assets/bit-flip.png")


def rebuild() -> None:
    for name in {recipe.page for recipe in SUITE} - {""}:
        page, text = ROOT / f"docs/{name}.md", table([recipe for recipe in SUITE if recipe.page == name])
        page.write_text(re.sub(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)", text, page.read_text()))
    for name, patterns in FIGURES.items():
        if folders := [folder for pattern in patterns for folder in sorted(RESULTS.glob(pattern))]:
            plot(find_runs(folders), ROOT / f"assets/{name}.png")
    bit_flip_figure()
