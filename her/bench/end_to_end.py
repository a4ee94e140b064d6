"""Training steps a second on Push with the `paper` preset, without start-up or evaluation.

Each contestant is a job of its own, which sleeps until it is told to run one cycle.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from her.bench import rival
from her.bench.agents import agent_on
from her.bench.timing import Contestant, median_rates
from her.engine.device import has_bfloat16, thread_limit
from her.engine.launcher import find_mpirun
from her.engine.ranks import world
from her.envs.task import Task
from her.errors import HerError

_WORKER = [sys.executable, "-m", "her.bench.end_to_end"]


def measure(rounds: int) -> dict[str, float]:
    launcher = find_mpirun()
    commands = {"one_rank": [*_WORKER, "her"]}
    if launcher:
        commands["two_ranks"] = [launcher, "-n", "2", *_WORKER, "her"]
        if has_bfloat16(torch.device("cpu")):
            commands["bfloat16"] = [launcher, "-n", "2", *_WORKER, "bfloat16"]
    # JAX would take a GPU if it saw one.
    commands |= {name: ["env", "JAX_PLATFORMS=cpu", *_WORKER, name] for name in rival.installed()}
    with contextlib.ExitStack() as stack:
        return median_rates({name: stack.enter_context(_job(c)) for name, c in commands.items()}, rounds)


def sb3_seconds_for_10k_steps(rounds: int = 3) -> float:
    """A unit of time that carries over between machines."""
    if "sb3" not in rival.installed():
        raise HerError("This needs Stable-Baselines3: run `pip install '.[bench]'` in the checkout.")
    with _job([*_WORKER, "sb3"]) as cycle:
        return 10_000 / median_rates({"sb3": cycle}, rounds)["sb3"]


@contextlib.contextmanager
def _job(command: list[str]) -> Iterator[Contestant]:
    with tempfile.TemporaryDirectory() as folder:
        # Every rank but the first reads a pipe too: a rank waiting in MPI would take time from its rivals.
        pipe = Path(folder, "turns")
        job = subprocess.Popen([*command, str(pipe)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        def one_cycle() -> tuple[float, float]:
            assert job.stdin and job.stdout
            print(file=job.stdin, flush=True)
            answer = job.stdout.readline().split()
            if len(answer) != 2:
                raise HerError(f"`{' '.join(command)}` failed. `her doctor` checks the installation.")
            return float(answer[0]), float(answer[1])

        with job:
            yield one_cycle


def _serve(contestant: str, pipe: Path) -> None:
    ranks = world()
    if ranks.size > 1:
        if ranks.rank == 0:
            os.mkfifo(pipe)
        ranks.allgather(None)
    with contextlib.ExitStack() as stack:
        turns = stack.enter_context(pipe.open("r" if ranks.rank else "w")) if ranks.size > 1 else None
        stack.enter_context(thread_limit(2 if contestant in rival.RIVALS else 1))
        cycle = _rival_cycle(contestant) if contestant in rival.RIVALS else _her_cycle(contestant == "bfloat16")
        for _ in turns if turns and ranks.rank else sys.stdin:
            if turns and ranks.rank == 0:
                print(file=turns, flush=True)
            start = time.perf_counter()
            steps = cycle()
            if ranks.rank == 0:
                print(steps, time.perf_counter() - start, flush=True)


def _her_cycle(bfloat16: bool) -> Callable[[], int]:
    agent = agent_on(Task("FetchPush-v4"), ranks=world(), preset="paper", bfloat16=bfloat16)

    def cycle() -> int:
        agent.cycle()
        return agent.steps - agent.steps_before

    return cycle


def _rival_cycle(name: str) -> Callable[[], int]:
    agent = rival.model(name, ranks=2)

    def cycle() -> int:
        before = agent.num_timesteps
        agent.learn(2 * rival.CYCLE_STEPS, reset_num_timesteps=False)
        return agent.num_timesteps - before

    return cycle


if __name__ == "__main__":
    _serve(sys.argv[1], Path(sys.argv[2]))
