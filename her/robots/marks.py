"""What a picture of a task shows besides its model: the goals, the regions, and the parts that matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal["goal", "tolerance", "start", "region", "container", "obstacle", "effector"]

COLOURS: dict[Role, tuple[float, float, float, float]] = {  # red, green, blue and opacity
    "goal": (0.1, 0.85, 0.3, 0.5),
    "tolerance": (0.1, 0.85, 0.3, 0.15),
    "start": (0.9, 0.55, 0.1, 0.2),  # where episodes start
    "region": (0.1, 0.8, 0.3, 0.2),  # where their goals are drawn
    "container": (0.2, 0.6, 0.95, 0.25),  # the room in a container, or on a support
    "obstacle": (0.95, 0.15, 0.1, 0.3),
    "effector": (0.95, 0.2, 0.85, 0.9),
}


@dataclass(frozen=True)
class Mark:
    """A plain shape, or a ghost of one of the model's bodies, in the world's frame."""

    name: str  # for a legend; no two marks of a task share one
    role: Role
    position: Sequence[float]
    size: Sequence[float] = (0, 0, 0)  # the shape's whole edges, or its diameter three times
    shape: Literal["sphere", "box"] = "sphere"
    body: int | None = None  # in place of the shape: the geoms of this body, with the body's frame at this pose
    orientation: Sequence[float] = (1, 0, 0, 0)  # with w first
    handle: Literal["position", "pose", "orientation"] | None = None  # what `Robot.move_goal` can change of it
