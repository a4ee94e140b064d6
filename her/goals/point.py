"""A goal that is a point, which the other kinds build on, and one that is an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from her.arrays import lengths, library
from her.user_code.portable import Portable

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
_NO_DIRECTION = 1e-12


class Reading(NamedTuple):
    """One moment of n episodes, as inputs and planners get it. Each array is [n, width]."""

    observation: Any
    achieved: Any
    desired: Any
    history: Any = None  # see `History`
    acting: bool = False  # false while the networks learn
    chosen: Any = None  # of a goal with several parts: which one `achieved` and `desired` are about
    others: Sequence[Any] = ()  # and where the other parts are


@dataclass(frozen=True)
class Point(Portable, stored_as="point"):
    size: int
    ignored: Sequence[int] = ()  # the entries that the reward does not depend on

    @property
    def parts(self) -> int:
        return 1

    @property
    def part_size(self) -> int:
        return self.size // self.parts

    @property
    def point_size(self) -> int:
        """Of one part, once `as_point` has made it a point."""
        return self.part_size

    @property
    def entries(self) -> list[int]:
        """Those that the reward depends on."""
        return [entry for entry in range(self.size) if entry not in self.ignored]

    def split(self, goals: Any) -> Any:
        """[n, parts, part_size]."""
        return goals.reshape(-1, self.parts, self.part_size)

    def as_point(self, goals: Any) -> Any:
        """The same goals in entries that are all lengths, with the object's position first."""
        return goals

    def counted(self, goals: Any) -> Any:
        """Those of these entries that the reward depends on."""
        return goals[:, self.entries] if self.ignored else goals

    def position(self, goals: Any) -> Any:
        """Where the object is. Any entries after the third describe something else."""
        return goals[:, :3]

    def offset(self, achieved: Any, desired: Any) -> Any:
        return desired - achieved

    def distance(self, achieved: Any, desired: Any) -> Any:
        return lengths(self.counted(desired) - self.counted(achieved))

    def near(self, achieved: Any, desired: Any, most: Any, least: Any = None) -> Any:
        """Goals in the same direction, whose distance lies within these bounds."""
        offsets = desired - achieved
        distances = lengths(offsets)[..., None].clip(_NO_DIRECTION)
        wanted = distances if least is None else library(offsets).maximum(distances, least)
        return achieved + offsets * (wanted.clip(max=most) / distances)

    def attended(self, achieved: Any, desired: Any) -> tuple[Any, Any]:
        """Both goals of the part that is to move now."""
        return achieved, desired

    def with_attended(self, achieved: Any, desired: Any, goals: Any) -> Any:
        """Whole goals, in which that part has these."""
        return goals

    def into_frame(self, achieved: Any, desired: Any, vectors: Any) -> Any:
        """Offsets between positions, as the networks see them. That is in the world's frame, for most kinds."""
        return vectors

    def actions_into_frame(self, achieved: Any, desired: Any, actions: Any) -> Any:
        return actions

    def actions_out_of_frame(self, achieved: Any, desired: Any, actions: Any) -> Any:
        return actions

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        """What the networks' inputs are computed from. `past` is the `History` that lays out the history."""
        if not self.ignored:
            return reading
        # Hindsight goals and real ones may differ in an ignored entry, so both show the achieved value there.
        sources = [reading.achieved if entry in self.ignored else reading.desired for entry in range(self.size)]
        columns = [source[:, entry] for entry, source in enumerate(sources)]
        return reading._replace(desired=library(reading.desired).stack(columns, axis=1))


@dataclass(frozen=True)
class Image(Point, stored_as="image"):
    """The networks see it through an encoder, so it gives their other inputs no numbers."""

    size: int = 0

    def shown(self, reading: Reading, past: Any = None) -> Reading:
        return reading._replace(achieved=reading.achieved[:, :0], desired=reading.desired[:, :0])


def from_effector(observation: Any, effector: Sequence[int], places: Any) -> Any:
    """The offsets to places [n, size] or [n, parts, size] from an effector, which is in these columns."""
    position = observation[:, list(effector)]
    return places[..., : len(effector)] - (position if places.ndim == 2 else position[:, None])
