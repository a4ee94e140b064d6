#!/usr/bin/env python3
"""Makes the runs in recipes.py, then rebuilds the docs' tables and figures from results/.

    python launch/suite.py                  everything that results/ lacks
    python launch/suite.py 'FetchPush*'     the runs whose folder in results/ matches
    python launch/suite.py --tables-only

Finished runs are skipped and unfinished ones resumed. Keep the machine quiet during the timed ones.
"""

import argparse
import fnmatch
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from recipes import DEMOS, EVAL_SEED, PICK, RESULTS, ROOT, SUITE, Recipe
from references import evaluate_references
from tables import rebuild

from her.bench import end_to_end, report

HER = [sys.executable, "-m", "her"]
MPIRUN = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"


def peak_memory(command: list[str]) -> int:
    """Runs the command, and returns the most resident bytes that any one of its processes had."""
    process = subprocess.Popen(command, cwd=ROOT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_maxrss * 1024


def her(*arguments: object) -> None:
    subprocess.run([*HER, *map(str, arguments)], check=True)


def run_one(recipe: Recipe, seed: int, work: Path, result: Path) -> None:
    record: dict[str, Any] = report.machine()
    if recipe.timed:
        record["sb3_seconds_for_10k_steps"] = end_to_end.sb3_seconds_for_10k_steps()
    if DEMOS in recipe.flags and not Path(os.environ["MINARI_DATASETS_PATH"], DEMOS).exists():
        her("record", ROOT / f"assets/policies/{PICK}.safetensors", "--dataset", DEMOS, "--episodes", 100)
    launcher = [MPIRUN, "-n", str(recipe.ranks)] * (recipe.ranks > 1) + HER
    new = ["--env", recipe.task, "--out", str(work), "--seed", str(seed), *recipe.flags.split()]
    arguments = ["--resume", str(work)] if (work / "config.toml").exists() else new
    record["peak_memory_bytes"] = peak_memory([*launcher, "train", *arguments])
    last = work / "checkpoint"
    command = [*launcher, "eval", str(last), "--episodes", str(recipe.episodes), "--seed", str(EVAL_SEED), "--json"]
    record["final"] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    del record["final"]["per_episode"]
    if recipe.references:
        record["references"] = evaluate_references(work, recipe.references, recipe.episodes, EVAL_SEED)
    result.mkdir(parents=True, exist_ok=True)
    for name in ("config.toml", "metrics.csv"):
        shutil.copy(work / name, result)
    if seed == recipe.seeds[0] and recipe.name == "default" and recipe.task.startswith(("Fetch", "Hand")):
        shutil.copy(last / "policy.safetensors", ROOT / f"assets/policies/{recipe.task}.safetensors")
        her("render", last, "--out", ROOT / f"assets/{recipe.task}.gif", "--size", 240)
    if seed == recipe.seeds[0] and recipe.name == "hdqn":
        her("plot", last, "--subgoals", "--out", ROOT / "assets/subgoals.png")
    (result / "final.json").write_text(json.dumps(record, indent=2) + "\n")  # last: it marks the run as finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--work", type=Path, default=ROOT / "runs/suite", help="where the run folders go")
    parser.add_argument("--jobs", type=int, default=2, help="untimed runs of one rank to make at once")
    parser.add_argument("--tables-only", action="store_true")
    options = parser.parse_args()
    work = options.work.resolve()
    os.environ["MINARI_DATASETS_PATH"] = str(work / "datasets")
    runs = [
        (recipe, seed, work / folder, RESULTS / folder)
        for recipe in ([] if options.tables_only else SUITE)
        for seed, folder in recipe.folders().items()
        if any(fnmatch.fnmatch(str(folder), pattern) for pattern in options.patterns)
        and not (RESULTS / folder / "final.json").exists()
    ]
    light = [run for run in runs if run[0].ranks == 1 and not run[0].timed]
    for run in runs:
        if run not in light:
            run_one(*run)
    with ThreadPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(run_one, *run) for run in light]:
            job.result()
    rebuild()


if __name__ == "__main__":
    main()
