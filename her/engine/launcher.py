"""Finds the program that starts ranks."""

import shutil
import sys
from pathlib import Path

from her.errors import InputError

REFUSES_ROOT = (
    "Open MPI refuses to run as root. Run as another user, or set OMPI_ALLOW_RUN_AS_ROOT=1 and "
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1."
)


def find_mpirun() -> str | None:
    """The one beside Python comes first, since it belongs to the MPI library that Python loads."""
    return shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")


def mpirun(ranks: int) -> list[str]:
    """The words that go before a command."""
    if ranks == 1:
        return []
    if (program := find_mpirun()) is None:
        raise InputError("Several ranks need mpirun. Run `pip install mpich`, or load your cluster's MPI module.")
    # Open MPI would pin every job's first rank to the same core.
    unbound = ["OMPI_MCA_hwloc_base_binding_policy=none", "PRTE_MCA_hwloc_default_binding_policy=none"]
    return ["env", *unbound, program, "-n", str(ranks)]
