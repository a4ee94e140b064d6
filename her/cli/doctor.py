"""Checks the installation. Only a fault that stops training gives a failing exit status."""

import argparse
import importlib.metadata
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from her.engine.launcher import REFUSES_ROOT
from her.errors import HerError

_REINSTALL = "Reinstall with launch/setup.sh, or with `pip install --force-reinstall .` in the checkout."
_MPI_PROBE = """
from her.engine import mpi, ranks
ranks = ranks.world()
ranks.note(f"ranks={sum(ranks.allgather(1))} cuda={mpi.cuda_aware()}")
"""


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    parser.parse_args(arguments)
    checks: list[tuple[str, Callable[[], str], bool]] = [
        ("versions", _versions, True),
        ("simulator", _simulator, True),
        ("MPI", _mpi, False),
        ("GPU", _gpu, False),
        ("rendering", _rendering, False),
    ]
    status = 0
    for name, check, needed in checks:
        try:
            verdict = "ok"
            detail = check()
        except Exception as error:
            detail = str(error) if isinstance(error, HerError) else f"{error!r}. {_REINSTALL}"
            verdict, status = ("FAILED", 1) if needed else ("absent", status)
        print(f"{verdict:7}{name:10}{detail}", flush=True)
    return status


def _versions() -> str:
    packages = ("her", "torch", "numpy", "mujoco", "gymnasium", "gymnasium-robotics", "mpi4py")
    versions = (f"{package} {importlib.metadata.version(package)}" for package in packages)
    return ", ".join([f"Python {platform.python_version()}", *versions])


def _simulator() -> str:
    from her.envs.task import Task

    tasks = [Task(env_id) for env_id in ("FetchPush-v4", "HandReach-v3")]
    return ", ".join(f"{task.name} steps ({'batched' if task.batched else 'stock path'})" for task in tasks)


def _mpi() -> str:
    from her.engine import mpi

    library = mpi.library_name()
    launcher = shutil.which("mpirun") or shutil.which("mpirun", path=Path(sys.executable).parent)
    if launcher is None:
        raise HerError(f"{library} loads, but there is no mpirun. Run `pip install mpich`, or load your MPI module.")
    command = [launcher, "-n", "2", sys.executable, "-c", _MPI_PROBE]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL).stderr
    except subprocess.TimeoutExpired:
        output = "no answer in 60 s"
    if "ranks=2" not in output:
        raise HerError(f"{launcher} could not start two ranks on {library}: {_cause_and_remedy(output)}")
    return f"{launcher} starts two ranks on {library}{', CUDA-aware' if 'cuda=True' in output else ''}"


def _cause_and_remedy(output: str) -> str:
    if "allow-run-as-root" in output:
        return REFUSES_ROOT
    lines = [line for line in output.splitlines() if line.strip("- ")]
    if said := next((line.partition("InputError: ")[2] for line in lines if "InputError: " in line), None):
        return f"{said} Put the mpirun of that library first on PATH, as activating the virtual environment does."
    return f"{' '.join(lines[:3])} Run `mpirun -n 2 python -c 'from mpi4py import MPI'` to see all that it says."


def _gpu() -> str:
    from her.engine.device import choose_device

    return choose_device("cuda", 0)[1]


def _rendering() -> str:
    from her.envs.rendering import find_backend, has_display

    return f"videos with {find_backend()}; {'a' if has_display() else 'no'} display for a window"
