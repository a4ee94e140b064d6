#!/usr/bin/env python3
"""Runs the suite behind docs/results.md, then rebuilds that page's tables and figures from results/.

    python launch/suite.py                  everything that results/ lacks
    python launch/suite.py 'FetchPush*'     the runs whose TASK/NAME matches
    python launch/suite.py --tables-only

Finished runs are skipped and unfinished ones resumed. Keep the machine quiet: the runs are timed.
"""

import argparse
import fnmatch
import json
import re
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from her.bench import end_to_end, report
from her.run.curves import find_runs, plot
from her.run.metrics import Row, read_metrics

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "results"
HER = [sys.executable, "-m", "her"]
MPIRUN = [shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun", "-n", "2"]
EVAL_SEED = 2026  # never used in tuning, like the training seeds below


@dataclass(frozen=True)
class Recipe:
    task: str
    name: str = "default"
    flags: str = ""
    seeds: tuple[int, ...] = (1, 2, 3)

    def folders(self) -> dict[int, Path]:
        return {seed: Path(self.task, f"{self.name}-seed{seed}") for seed in self.seeds}


PAPER = "--preset paper --stop-at-success 0.9"
OTHER_LEARNERS = ("td3", "sac", "tqc")
SUITE = [
    Recipe("FetchReach-v4"),
    Recipe("FetchPush-v4"),
    Recipe("FetchPickAndPlace-v4"),
    Recipe("FetchPush-v4", "no-task-knowledge", "--gripper-index off --mirror false"),
    Recipe("FetchPush-v4", "no-hindsight", "--relabel none", (1,)),
    Recipe("FetchPush-v4", "paper", PAPER, (1,)),
    Recipe("FetchPickAndPlace-v4", "paper", PAPER, (1,)),
    Recipe("FetchSlide-v4"),
    Recipe("HandReach-v3"),
    Recipe("HandManipulateBlockRotateZ-v1", seeds=(1,)),
    Recipe("HandManipulateEggRotate-v1", flags="--steps 1e6", seeds=(1,)),
    Recipe("HandManipulatePenRotate-v1", flags="--steps 1e6", seeds=(1,)),
    *(Recipe("FetchReach-v4", algo, f"--algo {algo}", (1,)) for algo in OTHER_LEARNERS),
    *(
        Recipe("FetchPush-v4", algo, f"--algo {algo} --steps 1e5 --stop-at-success 0.9", (1,))
        for algo in OTHER_LEARNERS
    ),
    Recipe("PointMaze_UMaze-v3", flags="--stop-at-success 0.9", seeds=(1,)),
]


def run_one(recipe: Recipe, seed: int, work: Path, result: Path) -> None:
    yardstick = end_to_end.sb3_seconds_for_10k_steps()
    new = ["--env", recipe.task, "--out", str(work), "--seed", str(seed), *recipe.flags.split()]
    arguments = ["--resume", str(work)] if (work / "config.toml").exists() else new
    subprocess.run([*MPIRUN, *HER, "train", *arguments], check=True)
    last = work / "checkpoint"
    command = [*MPIRUN, *HER, "eval", str(last), "--episodes", "200", "--seed", str(EVAL_SEED), "--json"]
    final = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    del final["per_episode"]
    result.mkdir(parents=True, exist_ok=True)
    for name in ("config.toml", "metrics.csv"):
        shutil.copy(work / name, result)
    if recipe.name == "default" and seed == recipe.seeds[0] and recipe.task.startswith(("Fetch", "Hand")):
        shutil.copy(last / "policy.safetensors", ROOT / f"assets/policies/{recipe.task}.safetensors")
        gif = ["--out", str(ROOT / f"assets/{recipe.task}.gif"), "--size", "240"]
        subprocess.run([*HER, "render", str(last), *gif], check=True)
    # Written last: it marks the run as finished.
    record = {"final": final, "sb3_seconds_for_10k_steps": yardstick} | report.machine()
    (result / "final.json").write_text(json.dumps(record, indent=2) + "\n")


def first_reaching(rows: list[Row], rate: float) -> Row | None:
    """The first of two evaluations in a row at this rate or above."""
    good = [(row["success_rate"] or 0) >= rate for row in rows]
    return next((row for row, *both in zip(rows, good, good[1:], strict=False) if all(both)), None)


def figures(folder: Path, rate: float) -> dict[str, Any]:
    rows, record = read_metrics(folder), json.loads((folder / "final.json").read_text())
    reached: Any = first_reaching(rows, rate) or {"steps": float("inf"), "seconds": float("inf")}
    return {
        "steps": reached["steps"],
        "seconds": reached["seconds"],
        "in_t": reached["seconds"] / record["sb3_seconds_for_10k_steps"],
        "total": rows[-1]["steps"],
        "final": record["final"]["success_rate"],
        "interval": record["final"]["interval"],
    }


def table_row(recipe: Recipe, seed: object, found: dict[str, Any]) -> str:
    reached = f"{found['steps'] / 1000:,.0f}k | {found['seconds']:,.0f} s | {found['in_t']:.2f} T"
    reached = "not reached | |" if found["steps"] == float("inf") else reached
    interval = " ({:.3f} to {:.3f})".format(*found["interval"]) if "interval" in found else ""
    final = f"{found['total'] / 1000:,.0f}k | {found['final']:.3f}{interval}"
    return f"| {recipe.task} | {recipe.name} | {seed} | {reached} | {final} |"


def rebuild() -> None:
    lines = ["| Task | Recipe | Seed | Steps to 0.9 | Time | In T | Steps run | Final success (95% interval) |"]
    lines.append("|---|---|---|--:|--:|--:|--:|---|")
    missing = []
    for recipe in sorted(SUITE, key=lambda recipe: [r.task for r in SUITE].index(recipe.task)):
        folders = {seed: RESULTS / folder for seed, folder in recipe.folders().items()}
        rate = 1.0 if recipe.task == "FetchReach-v4" else 0.9
        done = {seed: figures(folder, rate) for seed, folder in folders.items() if (folder / "final.json").exists()}
        lines += [table_row(recipe, seed, found) for seed, found in done.items()]
        if len(done) < len(folders):
            seeds = ", ".join(str(seed) for seed in folders if seed not in done)
            missing.append(f"{recipe.task} {recipe.name} (seed {seeds})")
        elif len(done) > 1:
            names = ("steps", "seconds", "in_t", "total", "final")
            medians = {name: statistics.median(found[name] for found in done.values()) for name in names}
            lines.append(table_row(recipe, "**median**", medians))
    text = "\n".join(lines) + (f"\n\nNot run: {'; '.join(missing)}." if missing else "")
    page = ROOT / "docs/results.md"
    page.write_text(re.sub(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)", text + "\n", page.read_text()))
    tasks = [RESULTS / task for task in dict.fromkeys(recipe.task for recipe in SUITE) if (RESULTS / task).exists()]
    plot(find_runs(tasks), ROOT / "assets/curves.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--work", type=Path, default=ROOT / "runs/suite", help="where the run folders go")
    parser.add_argument("--tables-only", action="store_true")
    options = parser.parse_args()
    for recipe in [] if options.tables_only else SUITE:
        for seed, folder in recipe.folders().items():
            wanted = any(fnmatch.fnmatch(str(folder), pattern) for pattern in options.patterns)
            if wanted and not (RESULTS / folder / "final.json").exists():
                run_one(recipe, seed, options.work / folder, RESULTS / folder)
    rebuild()


if __name__ == "__main__":
    main()
