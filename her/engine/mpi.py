"""The only module that touches mpi4py."""

import array
import contextlib
import ctypes
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from her.engine.comm import Communicator
from her.errors import HerError, InputError

if TYPE_CHECKING:
    import numpy as np
    import torch

T = TypeVar("T")

_REMEDY = (
    "Launch with the mpirun that belongs to that library (`her doctor` shows both). To use a cluster's own "
    "MPI, `pip uninstall mpich`; under Slurm, give srun a suitable --mpi option."
)


def library() -> Any:
    """mpi4py's MPI module, loaded but not started."""
    import mpi4py

    mpi4py.rc.initialize = False
    mpi4py.rc.finalize = True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"No MPI library could be loaded ({str(error).splitlines()[0]}). "
            "Run `pip install mpich`, load your cluster's MPI module, or leave out mpirun."
        ) from error
    return MPI


def library_name() -> str:
    name, version = library().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


@functools.cache
def join(launched_several: bool) -> Communicator:
    """Starts MPI."""
    mpi = library()
    # A launcher from another MPI library can crash MPI_Init, so the common case is refused first.
    if "OMPI_COMM_WORLD_SIZE" in os.environ and mpi.get_vendor()[0] != "Open MPI":
        raise InputError(f"Open MPI's mpirun started this job, but Python loads {library_name()}. {_REMEDY}")
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_FUNNELED)
    if mpi.COMM_WORLD.size > 1:
        return MpiCommunicator(mpi.COMM_WORLD)
    if launched_several:
        raise InputError(
            f"The launcher started several processes, but under {library_name()} each believes it is "
            f"alone: the launcher and the MPI library don't match. {_REMEDY}"
        )
    return Communicator()


def cuda_aware() -> bool:
    """Whether the library, once started, reports that it takes GPU pointers."""
    vendor, version = library().get_vendor()
    if vendor == "Open MPI" and version[0] < 5:  # its answer tells how it was compiled, not whether CUDA works
        return False
    query = getattr(ctypes.CDLL(library().__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


def _wait(request: Any) -> None:
    """MPI's own waits keep a core busy, which slows the awaited rank if the two share that core."""
    start = time.perf_counter()
    while not request.Test():
        if time.perf_counter() - start < 0.02:
            os.sched_yield()
        else:
            time.sleep(0.0002)


@contextlib.contextmanager
def _waiting() -> Iterator[None]:
    Communicator.waiting_since = time.monotonic()
    try:
        yield
    finally:
        Communicator.waiting_since = None


class MpiCommunicator(Communicator):
    """Every collective begins with `_meet`, so a failed rank can pass on its error wherever the others wait."""

    def __init__(self, comm: Any) -> None:
        self._mpi = library()
        self._comm = comm
        self.rank = comm.rank
        self.size = comm.size
        host = comm.Split_type(self._mpi.COMM_TYPE_SHARED, key=comm.rank)
        self.local_rank = host.rank
        self.local_size = host.size
        host.Free()
        self._mean_on_host = self._shared_mean() if self.local_size == self.size else self._mean_between_hosts
        self._device_memory = False
        self._groups: dict[int, Communicator] = {self.size: self}
        self._group: Communicator = self  # the one in use
        self._shared_error: HerError | None = None  # the latest that all these ranks raised

    def use_device_memory(self, wanted: bool | None, has_gpu: bool) -> None:
        # All ranks must choose alike, since MPI cannot pair a blocking allreduce with a non-blocking one.
        self._device_memory = all(self.allgather(has_gpu and (cuda_aware() if wanted is None else wanted)))

    def mean_(self, tensor: "torch.Tensor") -> None:
        if tensor.is_cuda and self._device_memory:
            import torch

            self._meet(None)
            with _waiting():
                torch.cuda.current_stream().synchronize()  # MPI knows nothing of CUDA streams
                self._comm.Allreduce(self._mpi.IN_PLACE, tensor)
            tensor.mul_(1 / self.size)
        else:
            on_host = tensor.cpu()  # the tensor itself, unless it is on a GPU
            self._mean_on_host(on_host.numpy())
            tensor.copy_(on_host)

    def _mean_between_hosts(self, values: "np.ndarray") -> None:
        self._meet(None)
        with _waiting():
            _wait(self._comm.Iallreduce(self._mpi.IN_PLACE, values))
        values *= 1 / self.size

    def _shared_mean(self) -> Callable[["np.ndarray"], None]:
        from her.engine.shared_mean import SharedMean  # NumPy must not load before the command has limited its threads

        window = self._mpi.Win.Allocate_shared(SharedMean.bytes_for(self.size) * (self.rank == 0), comm=self._comm)
        window.Lock_all(self._mpi.MODE_NOCHECK)

        def barrier() -> None:
            window.Sync()
            self._meet(None)
            window.Sync()

        return SharedMean(window.Shared_query(0)[0], self.rank, self.size, barrier)

    def broadcast(self, value: T, root: int = 0) -> T:
        self._meet(None)
        with _waiting():
            return self._comm.bcast(value, root)

    def gather(self, value: T, root: int = 0) -> list[T]:
        self._meet(None)
        with _waiting():
            return self._comm.gather(value, root) or []

    def allgather(self, value: T) -> list[T]:
        self._meet(None)
        with _waiting():
            return self._comm.allgather(value)

    def first(self, count: int) -> Communicator:
        if count not in self._groups:
            self._meet(None)
            group = self._comm.Split(int(self.rank < count), self.rank)
            self._groups[count] = MpiCommunicator(group) if group.size > 1 else Communicator()
        self._group = self._groups[count]
        return self._group

    def abort(self, status: int) -> NoReturn:
        time.sleep(0.3)  # lets the launcher forward the traceback before it tears the job down
        self._comm.Abort(status)
        os._exit(status)

    def _meet(self, own: HerError | None) -> None:
        if own and own is self._shared_error:
            raise own
        if self._group is not self:  # its other members may be waiting in one of its collectives
            try:
                self._group._meet(own)
            except HerError as error:
                own = error
        failed = array.array("i", [own is not None])
        with _waiting():
            _wait(self._comm.Iallreduce(self._mpi.IN_PLACE, failed))
            if not failed[0]:
                return
            errors = self._comm.allgather(own)
        rank, first = next((rank, error) for rank, error in enumerate(errors) if error)
        if rank > 0 and not str(first).startswith("On rank "):
            first.args = (f"On rank {rank}: {first}",)
        first.on_all_ranks = True
        self._shared_error = first
        raise first
