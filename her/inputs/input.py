"""One input of the networks, and the list of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from her.arrays import clip_
from her.goals.point import Point, Reading
from her.user_code.portable import Portable

UNITS = ("observation", "goal", "none")


class Input(Portable):
    """A subclass is a frozen dataclass. Its fields are saved with the policy."""

    reads: ClassVar[Sequence[str]] = ()  # the fields of a `Reading` that `compute` uses

    @property
    def units(self) -> Sequence[str]:
        """One of `UNITS` for each number that it gives. The unit decides how far normalising may magnify that."""
        raise NotImplementedError

    def compute(self, xp: Any, reading: Reading) -> Any:
        """[n, len(units)], or a list of arrays that are that wide together. `xp` is numpy or torch."""
        raise NotImplementedError


@dataclass(frozen=True)
class Inputs(Portable, stored_as="inputs"):
    goal: Point
    items: Sequence[Input]  # those that read the desired goal come last
    observation_clip: float | None
    normalised_clip: float

    @property
    def units(self) -> list[str]:
        return [unit for item in self.items for unit in item.units]

    @property
    def state_size(self) -> int:
        """The first inputs, which say nothing of the desired goal."""
        return sum(len(item.units) for item in self.items if "desired" not in item.reads)

    @property
    def history(self) -> Any:
        """The `History` among them, if any."""
        return next((item for item in self.items if item.stored_as == "history"), None)

    def compute(self, xp: Any, reading: Reading) -> Any:
        """[n, width], before normalisation."""
        reading = self.goal.shown(reading, self.history)
        parts = []
        for item in self.items:
            own = item.compute(xp, reading)
            parts += own if isinstance(own, list) else [own]
        values = xp.concatenate(parts, axis=1)
        limit = self.observation_clip
        return values if limit is None else clip_(values, limit)

    def normalise_(self, xp: Any, values: Any, mean: Any, std: Any, whitening: Any = None) -> Any:
        """It may overwrite the values."""
        values -= mean
        values /= std
        if whitening is not None:
            size = whitening.shape[0]
            values = xp.concatenate([values[:, :size] @ whitening, values[:, size:]], axis=1)
        return clip_(values, self.normalised_clip)


def magnified(xp: Any, offsets: Any, scale: float | None) -> list[Any]:
    """The offsets' directions, which fade to 0 within `scale`, and a column that rises to 1 there.

    Success is decided in a small part of an offset's range, which a network is slow to resolve.
    """
    if not scale:
        return []
    lengths = xp.sqrt((offsets * offsets).sum(1)[:, None] + scale**2)
    return [offsets / lengths, scale / lengths]


def offset_units(width: int, scale: float | None) -> list[str]:
    """Of an offset, and of what `magnified` adds to it."""
    return ["goal"] * width + ["none"] * (width + 1 if scale else 0)
