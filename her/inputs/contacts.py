"""Where a hand's fingers are against the surface of the object that it holds.

Contact decides what an action does, and a network is slow to work it out from joint angles and a quaternion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.goals.point import Reading
from her.goals.rotations import TINY, matrices
from her.inputs.input import Input

_SOFTENING = 0.005  # metres: within about this gap, the direction to the surface fades to 0
_NEAR = 0.015  # metres: nearness falls to 1/e at this gap


@dataclass(frozen=True)
class Contacts(Input, stored_as="contacts"):
    """Points on chains of hinges, and an object whose surface lies `radius` outside a box."""

    reads = ("observation", "achieved")
    points: Any  # [points, 4, 1]: each in the frame of its own link, with a final 1
    # [hinges, points, 3, 4, 4]: from a point's link to the world, each hinge's transform is the sum of these three
    # matrices, times 1 and the cosine and sine of its angle.
    hinges: Any
    columns: Sequence[Sequence[int]]  # [hinges, points]: of those angles in the observation
    core: Any  # [3]: the box's half sizes
    radius: float

    @property
    def units(self) -> list[str]:
        return ["observation"] * 3 * len(self.columns[0]) + ["none"] * 4 * len(self.columns[0])

    def places(self, xp: Any, observation: Any) -> Any:
        """[points, 3, n], in the world. With the samples last, the arithmetic runs along long rows."""
        links, places = len(self.columns), self.points
        angles = observation.T[[column for row in self.columns for column in row]]
        angles = angles.reshape(links, len(self.columns[0]), 1, observation.shape[0])
        cosines, sines = xp.cos(angles), xp.sin(angles)
        for link in range(links):
            terms = self.hinges[link].reshape(-1, 12, 4) @ places
            places = terms[:, :4] + cosines[link] * terms[:, 4:8] + sines[link] * terms[:, 8:]
        return places[:, :3]

    def compute(self, xp: Any, reading: Reading) -> Any:
        """For each point: its offset from the object's centre, its direction from the surface, and its nearness."""
        pose, core = reading.achieved, self.core[:, None]
        axes = matrices(pose[:, 3:]).reshape(-1, 9).T[list(range(9))].reshape(3, 3, -1)  # indexing makes rows whole
        offsets = self.places(xp, reading.observation) - pose.T[[0, 1, 2]]
        local = (offsets[:, :, None] * axes).sum(1)
        outwards = ((local - local.clip(-core, core))[:, None] * axes).sum(2)
        lengths = xp.sqrt((outwards * outwards).sum(1))[:, None] + TINY  # a point inside the core has no direction
        gaps = (lengths - self.radius).clip(0)
        parts = offsets, outwards * (gaps / (gaps + _SOFTENING) / lengths), xp.exp(gaps / -_NEAR)
        return [part.reshape(part.shape[0] * part.shape[1], pose.shape[0]).T for part in parts]
