"""The numeric entries of a nested observation, and the way to one flat vector and back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from her.arrays import like
from her.errors import InputError


class Entry(NamedTuple):
    path: tuple[str, ...]  # the keys, or the places in tuples, that lead to it
    shape: tuple[int, ...]
    dtype: str
    categories: tuple[tuple[int, int], ...] = ()  # for each number: its first value, and how many it has
    frames: int = 0  # if it is a stack of this many, only the newest is taken

    @classmethod
    def from_state(cls, state: Sequence[Any]) -> Self:
        path, shape, dtype, categories, frames = state
        return cls(tuple(path), tuple(shape), dtype, tuple(map(tuple, categories)), frames)

    @property
    def name(self) -> str:
        return "/".join(self.path) or "observation"

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return (self.frames, *self.shape) if self.frames else self.shape

    @property
    def width(self) -> int:
        return sum(count for _, count in self.categories) or math.prod(self.shape)

    def encoded(self, observation: Any) -> np.ndarray:
        """[..., width], from one observation or a batch."""
        try:
            for key in self.path:
                observation = child(observation, key)
            values = plain_array(observation, np.float64)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The observation has no numbers under {self.name}, as its space declares.") from error
        batch = values.shape[: max(values.ndim - len(self.raw_shape), 0)]
        if values.shape != batch + self.raw_shape:
            raise InputError(f"The observation's {self.name} has shape {values.shape}, not {self.raw_shape}.")
        rows = self.flat(values.reshape(math.prod(batch), *self.raw_shape))
        if self.categories and (rows.sum(1) < len(self.categories)).any():
            raise InputError(f"The observation's {self.name} holds a value that its space does not allow.")
        return rows.reshape(*batch, self.width)

    def flat(self, values: Any) -> Any:
        """[n, width], from an array or a tensor [n, *raw_shape]."""
        rows = values.reshape(values.shape[0], self.frames or 1, math.prod(self.shape))[:, -1]
        if not self.categories:
            return rows
        columns = [column for column, (_, count) in enumerate(self.categories) for _ in range(count)]
        choices = np.concatenate([first + np.arange(count) for first, count in self.categories])
        return 1.0 * (rows[:, columns] == like(rows, choices))

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        """[..., *shape], from [..., width]."""
        if self.categories:
            pieces = np.split(rows, np.cumsum([count for _, count in self.categories])[:-1], axis=-1)
            rows = np.stack(
                [first + hot.argmax(-1) for (first, _), hot in zip(self.categories, pieces, strict=True)], -1
            )
        return rows.astype(self.dtype).reshape(rows.shape[:-1] + self.shape)[()]


def plain_array(value: Any, dtype: Any = None) -> np.ndarray:
    """A copy, also of a torch tensor."""
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value, dtype)


def child(container: Any, key: str) -> Any:
    if isinstance(container, Mapping):
        return container[key] if key in container else {str(own): value for own, value in container.items()}[key]
    return container[int(key)]


def flattened(entries: Sequence[Entry], observation: Any) -> np.ndarray:
    """[..., width]."""
    parts = [entry.encoded(observation) for entry in entries]
    if len({part.shape[:-1] for part in parts}) > 1:
        raise InputError("The observation's entries are batches of different sizes.")
    return np.concatenate(parts, -1)


def unflattened(entries: Sequence[Entry], rows: np.ndarray) -> Any:
    """One top-level part, such as a goal, as the task has it."""
    tree: dict[Any, Any] = {}
    pieces = np.split(rows, np.cumsum([entry.width for entry in entries])[:-1], axis=-1)
    for entry, piece in zip(entries, pieces, strict=True):
        branch = tree
        for key in entry.path[:-1]:
            branch = branch.setdefault(key, {})
        branch[entry.path[-1]] = entry.decoded(piece)
    return _with_tuples(tree[entries[0].path[0]])


def _with_tuples(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    branches = {key: _with_tuples(branch) for key, branch in tree.items()}
    return tuple(branches.values()) if list(branches) == list(map(str, range(len(branches)))) else branches
