#!/usr/bin/env python3
"""Steps and updates to 0.9 on Push against the number of ranks, for docs/results/speed.md.

python results/scripts/ranks.py train FOLDER     three seeds each; the ranks may share cores
python results/scripts/ranks.py table FOLDER     then, on a quiet machine

The time on as many cores as ranks is an estimate. One rank alone repeats a rank's share of the median run:
its episodes, its updates on its own batch, and its part of each evaluation.
"""

import math
import subprocess
import sys
from pathlib import Path

from her.engine.launcher import mpirun
from her.reports.runs import read_run
from her.reports.tables import first_reaching

RANKS, SEEDS = (1, 2, 4, 8, 16), (1, 2, 3)
EVAL_EVERY = 1600  # a whole number of cycles for each number of ranks


def her_train(ranks: int, out: Path, **settings: object) -> None:
    options = [f"--{name}={value}" for name, value in settings.items()]
    command = [*mpirun(ranks), sys.executable, "-m", "her", "train", "--env=FetchPush-v4", *options, f"--out={out}"]
    if not out.exists():
        subprocess.run(command, check=True, stdout=sys.stderr)


def train(folder: Path) -> None:
    for ranks in RANKS:
        for seed in SEEDS:
            label = f"ranks-{ranks}"
            out = folder / f"{label}-seed{seed}"
            her_train(ranks, out, seed=seed, label=label, eval_every=EVAL_EVERY, stop_at_success=0.9)


def table(folder: Path) -> None:
    print("| Ranks | Steps to 0.9 | Median | Updates | Seconds, estimated |\n|--:|---|--:|--:|--:|")
    for ranks in RANKS:
        runs = [read_run(folder / f"ranks-{ranks}-seed{seed}") for seed in SEEDS]
        rows = [first_reaching(run, "success_rate", 0.9) for run in runs]
        median = sorted(rows, key=lambda row: row["steps"])[len(rows) // 2]
        share = {name: runs[0].settings[name] for name in ("batch_size", "episodes_per_cycle", "updates_per_step")}
        share |= {"steps": int(median["steps"]) // ranks, "eval_every": EVAL_EVERY // ranks}
        alone = folder / f"share-of-{ranks}"
        # A lone rank could not finish the probe in its share of the steps, so it is told what the probe found.
        found = {name: runs[0].settings[name] for name in ("near_distance", "moved_redraws", "reach_distance")}
        her_train(1, alone, probe=False, effector="0,1,2", eval_episodes=math.ceil(100 / ranks), **share, **found)
        each = "; ".join(f"{row['steps']:,.0f}" for row in rows)
        seconds = read_run(alone).rows[-1]["seconds"]
        print(f"| {ranks} | {each} | {median['steps']:,.0f} | {median['updates']:,.0f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["train", folder]:
            train(Path(folder))
        case ["table", folder]:
            table(Path(folder))
        case _:
            sys.exit(__doc__)
