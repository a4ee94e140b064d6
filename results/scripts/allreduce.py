#!/usr/bin/env python3
"""Measures the share of training time in the allreduce, on one host and across two, for docs/results/speed.md.

sudo python results/scripts/allreduce.py > results/allreduce.json

The delay comes from a relay between two TAP devices, since a kernel may lack netem.
"""

import collections
import fcntl
import json
import multiprocessing
import os
import select
import shlex
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import two_hosts

_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
_MTU = 65_000  # few frames, so that the relay takes little of the cores
_CYCLES = 8


def on_each_rank() -> None:
    import torch

    from her import algos
    from her.engine.context import Context
    from her.engine.ranks import world
    from her.envs.task import Task
    from her.run.resolution import resolve_new

    torch.set_num_threads(1)
    ranks = world()
    task = Task("FetchPush-v4")
    context = Context(ranks, ranks.size, torch.device("cpu"), seed=1)
    resolved = resolve_new({"env": task.name}, task, context)
    agent = algos.build("ddpg-her", resolved.algorithm, task, context, played=resolved.played)
    agent.cycle()
    waits = []
    mean_ = ranks.mean_

    def timed_mean_(tensor: torch.Tensor) -> None:
        start = time.perf_counter()
        mean_(tensor)
        waits.append(time.perf_counter() - start)

    ranks.mean_ = timed_mean_
    start, steps = time.perf_counter(), agent.steps
    for _ in range(_CYCLES):
        agent.cycle()
    seconds = time.perf_counter() - start
    waited = sum(ranks.allgather(sum(waits))) / ranks.size
    if ranks.rank == 0:
        rates = {"share": waited / seconds, "milliseconds": 1000 * waited / len(waits)}
        print(json.dumps(rates | {"steps_per_second": (agent.steps - steps) / seconds}))


def relay(taps: list[int], delay: float) -> None:
    waiting: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        for tap in select.select(taps, [], [], max(waiting[0][0] - time.monotonic(), 0) if waiting else None)[0]:
            waiting.append((time.monotonic() + delay, sum(taps) - tap, os.read(tap, 2 * _MTU)))
        while waiting and waiting[0][0] <= time.monotonic():
            os.write(*waiting.popleft()[1:])


def measured(launcher: str) -> dict[str, float]:
    command = [*shlex.split(launcher), "-n", "2", sys.executable, __file__, "rank"]
    environ = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=environ, stdin=subprocess.DEVNULL))


def across(delay: float | None) -> dict[str, float]:
    """`delay` is in seconds, each way. None is a plain cable."""
    taps = []

    def plug(names: list[str]) -> None:
        for name in names:
            taps.append(os.open("/dev/net/tun", os.O_RDWR))
            fcntl.ioctl(taps[-1], _TUNSETIFF, struct.pack("16sH", name.encode(), _TAP_WITHOUT_HEADER))
            two_hosts.ip(f"link set {name} netns {name} name eth0 mtu {_MTU}")

    with two_hosts.hosts(two_hosts.cable if delay is None else plug) as names, tempfile.TemporaryDirectory() as folder:
        link = multiprocessing.get_context("fork").Process(target=relay, args=(taps, delay))
        link.start()
        try:
            return measured(two_hosts.launcher("mpich", names, Path(folder)))
        finally:
            link.kill()
            for tap in taps:
                os.close(tap)


if __name__ == "__main__":
    if sys.argv[1:] == ["rank"]:
        on_each_rank()
    else:
        from her.bench.report import machine
        from her.engine.launcher import find_mpirun

        links = {"one host": measured(find_mpirun()), "veth": across(None)}
        links |= {"relay": across(0), "relay with 1 ms": across(0.001)}
        print(json.dumps(machine() | {"links": links}, indent=1))
