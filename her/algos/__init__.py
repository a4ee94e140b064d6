"""One module for each algorithm.

Each has a `Settings` dataclass, the name of its folder of `PRESETS`, and `build(settings, task, context, saved)`.
"""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Protocol

from her.policies.policy import Policy
from her.storage import State


class Algorithm(Protocol):
    """Every rank makes every call but `state`, in the same order."""

    steps: int  # of training, summed over ranks
    updates: int
    losses: dict[str, float]  # of the latest cycle
    policy: Policy

    def cycle(self) -> None:
        """Collects and learns. It ends between episodes, where a checkpoint may be taken."""

    def state(self) -> State:
        """What `build` takes back as `saved`. Asked of rank 0."""

    def experience(self) -> Iterator[State]:
        """This rank's stored experience, in bounded chunks."""

    def absorb(self, chunk: State, owner: int) -> None:
        """Is shown each saved chunk, with the rank that saved it."""


def module(name: str) -> ModuleType:
    return importlib.import_module(f"her.algos.{name.replace('-', '_')}")
