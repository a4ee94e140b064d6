"""Averages arrays over the ranks of one host, through memory that they share."""

from collections.abc import Callable
from typing import Any

import numpy as np

_SLOT = 2**21  # bytes. Larger arrays go in pieces, since a container may have little shared memory.


class SharedMean:
    """Each rank sums one share of the entries, so all get the same bits, and the work does not grow with the ranks."""

    @staticmethod
    def bytes_for(size: int) -> int:
        return _SLOT * (size + 1)

    def __init__(self, memory: Any, rank: int, size: int, barrier: Callable[[], None]) -> None:
        """`barrier` waits for all ranks, and makes their writes visible."""
        self._slots = np.frombuffer(memory, np.uint8, self.bytes_for(size)).reshape(size + 1, _SLOT)
        self._rank = rank
        self._size = size
        self._barrier = barrier

    def __call__(self, array: np.ndarray) -> None:
        flat = np.frombuffer(array, array.dtype)  # unlike reshape, it refuses what it would have to copy
        *slots, means = self._slots.view(array.dtype)
        others = slots[: self._rank] + slots[self._rank + 1 :]
        for start in range(0, max(len(flat), 1), len(means)):
            piece = flat[start : start + len(means)]
            first, last = (len(piece) * rank // self._size for rank in (self._rank, self._rank + 1))
            own, rest = slice(first, last), (slice(0, first), slice(last, len(piece)))
            for span in rest:
                slots[self._rank][span] = piece[span]
            self._barrier()
            for slot in others:
                piece[own] += slot[own]
            piece[own] *= 1 / self._size
            means[own] = piece[own]
            self._barrier()
            for span in rest:
                piece[span] = means[span]
