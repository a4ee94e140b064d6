#!/usr/bin/env python3
"""Measures memory and checkpoint time, for docs/results/speed.md.

mpirun -n 2 python results/scripts/soak.py full ID     one cycle and a checkpoint, with every rank's replay full
python results/scripts/soak.py long [options]          each rank's memory during `mpirun -n 2 her train [options]`
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def full(env_id: str) -> None:
    import torch

    from her.bench.agents import agent_on
    from her.engine.ranks import world
    from her.envs.task import Task
    from her.replay.chunks import unpack
    from her.run import checkpoint

    torch.set_num_threads(1)
    ranks, task = world(), Task(env_id)
    agent = agent_on(task, ranks=ranks)
    agent.cycle()
    (played,) = agent.experience()
    for _ in range(agent.settings.replay_size // played["lengths"].sum()):  # copies of real episodes
        agent.batches.store.add(unpack(played))
    agent.cycle()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        seconds = []
        for _ in range(3):
            start = time.monotonic()
            checkpoint.save(Path(folder), ranks, agent, agent.policy, {})
            seconds.append(round(time.monotonic() - start, 2))
    numbers = sum(shape[0] for shape in task.shapes.values()) + task.env.action_space.shape[0]
    stored = agent.settings.replay_size * numbers * 4 / 1e6
    peaks = ranks.allgather(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6))
    ranks.note(f"{env_id}: {stored:.0f} MB of steps a rank, peak memory {peaks} MB, checkpoints {seconds} s")


def long(options: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        command = ["mpirun", "-n", "2", sys.executable, "-m", "her", "train", "--out", folder, *options]
        with subprocess.Popen([*command, "--progress", "plain"], stderr=subprocess.PIPE, text=True) as job:
            for line in job.stderr or ():
                if "steps/s" in line:
                    ranks = [p for p in psutil.Process(job.pid).children(recursive=True) if not p.children()]
                    print(line.split()[0], "steps:", [round(p.memory_info().rss / 1e6) for p in ranks], "MB")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["full", env_id]:
            full(env_id)
        case ["long", *options]:
            long(options)
        case _:
            sys.exit(__doc__)
