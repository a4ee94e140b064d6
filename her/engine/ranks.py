"""Which job this process belongs to, as its launcher tells."""

import os
import sys
from typing import Any

from her.engine import mpi
from her.engine.comm import Communicator


def launched_size(environ: Any = os.environ) -> int | None:
    """How many processes a launcher says it started: None without a launcher, 0 if it doesn't say."""
    # SLURM_NTASKS is left out: a batch script has it too, and runs as one process.
    names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"]
    # The shell of `srun --pty` is one process too. The steps that it starts lack SLURM_PTY_PORT.
    in_shell = "SLURM_PTY_PORT" in environ and environ.get("SLURM_PROCID") == "0"
    if not in_shell:
        names.append("SLURM_STEP_NUM_TASKS")
    for name in names:
        if environ.get(name, "").isdecimal():
            return int(environ[name])
    if in_shell and (environ.get("SLURM_STEP_NUM_TASKS") == "1" or os.isatty(0)):
        return None
    return 0 if {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"} & set(environ) else None


def launched_rank(environ: Any = os.environ) -> int:
    """This process's rank in the launcher's eyes, known before MPI starts."""
    names = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
    ranks = [int(environ[name]) for name in names if environ.get(name, "").isdecimal()]
    return ranks[0] if ranks and launched_size(environ) not in (None, 1) else 0


def world() -> Communicator:
    """All ranks of this job. MPI is loaded only if a launcher started several."""
    size = launched_size()
    if size == 1 or (size is None and "mpi4py.MPI" not in sys.modules):
        return Communicator()
    return mpi.join(launched_several=(size or 0) > 1 or launched_rank() > 0)
