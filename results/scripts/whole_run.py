#!/usr/bin/env python3
"""Times default runs from launch, for docs/results/speed.md.

python results/scripts/whole_run.py ratio TASK FOLDER SEED...   a JSON line a seed: its time to 0.9, beside the rival's
mpirun -n 2 python results/scripts/whole_run.py parts [options]   where rank 0's time goes in `her train [options]`
"""

import collections
import functools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def ratio(task: str, folder: Path, seeds: list[str]) -> None:
    from her.bench.end_to_end import sb3_seconds_for_10k_steps
    from her.reports.runs import read_run
    from her.reports.tables import first_reaching

    before = sb3_seconds_for_10k_steps(5)
    for seed in seeds:
        out = folder / f"{task}-seed{seed}"
        options = ["--env", task, "--seed", seed, "--stop-at-success", "0.9", "--out", str(out)]
        subprocess.run(["mpirun", "-n", "2", sys.executable, "-m", "her", "train", *options], check=True)
        after = sb3_seconds_for_10k_steps(5)  # a shared machine's speed drifts
        row = first_reaching(read_run(out), "success_rate", 0.9) or {}
        share = round(2 * row["seconds"] / (before + after), 2) if row else None
        result = {"task": task, "seed": int(seed), "seconds": row.get("seconds"), "T": [round(before), round(after)]}
        print(json.dumps(result | {"ratio": share}), flush=True)
        before = after


def parts(options: list[str]) -> None:
    launched = time.monotonic()
    from her.agents.hindsight.agent import HindsightAgent
    from her.agents.hindsight.batches import Batches
    from her.agents.hindsight.updates import Updates
    from her.cli import main
    from her.engine import mpi
    from her.engine.ranks import launched_rank
    from her.run import checkpoint, training
    from her.run.monitor import Monitor

    seconds = collections.defaultdict(float, {"start-up and the probe": time.monotonic() - launched})
    under_way = ["start-up and the probe"]

    def counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.monotonic()
            under_way.append(name)
            try:
                return function(*arguments, **keywords)
            finally:
                spent = time.monotonic() - start
                seconds[under_way.pop()] += spent
                seconds[under_way[-1]] -= spent

        return call

    for name, owner, attribute in [
        ("the rest", training, "_run_cycles"),
        ("rollouts", HindsightAgent, "explore"),
        ("sampling", Batches, "sample"),
        ("updates", Updates, "learn"),
        ("evaluation", Monitor, "evaluate"),
        ("checkpoints", checkpoint, "save"),
        ("MPI, with waiting", mpi, "_wait"),
    ]:
        setattr(owner, attribute, counted(name, getattr(owner, attribute)))
    start = time.monotonic()
    main(["train", *options])
    seconds["start-up and the probe"] += time.monotonic() - start
    if launched_rank() == 0:
        print(json.dumps({name: round(spent, 1) for name, spent in seconds.items()}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ratio", task, folder, *seeds]:
            ratio(task, Path(folder), seeds)
        case ["parts", *options]:
            parts(options)
        case _:
            sys.exit(__doc__)
