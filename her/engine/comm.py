"""The ranks of a job, and how they fail together."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from her.errors import HerError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class Communicator:
    """The collectives of a job with one rank. `her.engine.mpi` overrides them for several ranks."""

    rank = 0
    size = 1
    local_rank = 0  # the rank's place on its host
    local_size = 1
    waiting_since: float | None = None  # when the collective that is under way began

    def mean_(self, tensor: "torch.Tensor") -> None:
        """Replaces a contiguous tensor by its mean over ranks."""

    def broadcast(self, value: T, root: int = 0) -> T:
        return value

    def gather(self, value: T, root: int = 0) -> list[T]:
        """Every rank's value, in rank order, on `root`; an empty list elsewhere."""
        return [value]

    def allgather(self, value: T) -> list[T]:
        return [value]

    def use_device_memory(self, wanted: bool | None, has_gpu: bool) -> None:
        """Decides on all ranks whether `mean_` gives GPU memory to MPI. With None, the MPI library is asked."""

    def first(self, count: int) -> "Communicator":
        """The first `count` ranks as a group. The others get a group of their own."""
        return self

    def abort(self, status: int) -> NoReturn:
        raise SystemExit(status)

    def note(self, message: str) -> None:
        if self.rank == 0:
            print(message, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If one rank raises a HerError in this block, all raise it, at their next collective or at the end."""
        own: HerError | None = None
        try:
            yield
        except HerError as error:
            own = error
        self._meet(own)

    def on_rank_0(self, work: Callable[[], T]) -> T:
        """Runs on rank 0 and shares the result, since other hosts may lack a file or round differently."""
        with self.together():
            result: Any = work() if self.rank == 0 else None
        return self.broadcast(result)

    def _meet(self, own: HerError | None) -> None:
        """Waits for all ranks, and raises the first error that any of them brings."""
        if own:
            own.on_all_ranks = True
            raise own

    @contextlib.contextmanager
    def ending_job_on_failure(self) -> Iterator[None]:
        """Aborts the job if this rank fails alone: the others would wait for it for ever."""
        try:
            yield
        except BaseException as error:
            if self.size == 1 or getattr(error, "on_all_ranks", False):
                raise
            print(f"Rank {self.rank} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            self.abort(getattr(error, "exit_status", 1))
