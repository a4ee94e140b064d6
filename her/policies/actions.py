"""An action space in NumPy terms, and the way from a network's choice to the task's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from her.arrays import like


class ActionSpec(NamedTuple):
    """A box of floats, or, with integer bounds, one choice from `low` to `high`."""

    low: np.ndarray
    high: np.ndarray

    @property
    def discrete(self) -> bool:
        return self.low.dtype.kind != "f"

    @property
    def size(self) -> int:
        """A network's outputs for it: one for each choice, or for each number in the box."""
        return int(self.high - self.low) + 1 if self.discrete else self.low.size

    def to_task_units(self, chosen: Any) -> Any:
        """From indices [n], or from numbers [n, size] that span the box as they span [-1, 1]."""
        low, high = self
        traced = not isinstance(chosen, np.ndarray)
        if self.discrete:
            return int(low) + chosen if traced else low + chosen.astype(low.dtype)
        actions = like(chosen, (high + low) / 2) + chosen.reshape(-1, *low.shape) * like(chosen, (high - low) / 2)
        # Rounding must not leave the box.
        return (actions if traced else actions.astype(low.dtype)).clip(like(chosen, low), like(chosen, high))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """One uniformly random action [1, ...], in the task's units."""
        if self.discrete:
            return rng.integers(self.low, self.high + 1, 1)
        return rng.uniform(self.low, self.high, (1, *self.low.shape)).astype(self.low.dtype)

    def matches(self, other: Self) -> bool:
        return self.discrete == other.discrete and self.low.shape == other.low.shape and np.allclose(self, other)

    def state(self, prefix: str = "") -> dict[str, np.ndarray]:
        return {f"{prefix}action_low": self.low, f"{prefix}action_high": self.high}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], prefix: str = "") -> Self:
        return cls(state[f"{prefix}action_low"], state[f"{prefix}action_high"])


def joined(actions: list[np.ndarray]) -> np.ndarray:
    """Several agents' actions, each [n, ...], as rows [n, total]."""
    return np.concatenate([action.reshape(len(action), -1) for action in actions], 1, dtype=np.float64)


def separated(row: np.ndarray, agents: Mapping[Any, ActionSpec]) -> dict[Any, Any]:
    """Undoes `joined`, for rows [..., total]."""
    pieces = np.split(row, np.cumsum([action_spec.low.size for action_spec in agents.values()])[:-1], axis=-1)
    return {
        agent: piece.reshape(row.shape[:-1] + action_spec.low.shape).astype(action_spec.low.dtype)[()]
        for (agent, action_spec), piece in zip(agents.items(), pieces, strict=True)
    }
