"""Where a hand's fingers are against the surface of the object that it holds.

Contact decides what an action does, and a network is slow to work it out from joint angles and a quaternion.
"""

from typing import Any, NamedTuple

import numpy as np

from her.formats.storage import State
from her.policies.rotations import TINY, matrices

SOFTENING = 0.005  # metres: within about this gap, the direction to the surface fades to 0
NEAR = 0.015  # metres: nearness falls to 1/e at this gap


class Contacts(NamedTuple):
    """Points on chains of hinges, and an object whose surface lies `radius` outside a box."""

    points: np.ndarray  # [points, 4, 1]: each in the frame of its own link, with a final 1
    # [hinges, points, 3, 4, 4]: from a point's link to the world, each hinge's transform is the sum of these three
    # matrices, times 1 and the cosine and sine of its angle.
    hinges: np.ndarray
    columns: np.ndarray  # [hinges, points]: of those angles in the observation
    core: np.ndarray  # [3]: the box's half sizes
    radius: float

    def places(self, xp: Any, observation: Any) -> Any:
        """[points, 3, n], in the world. With the samples last, the arithmetic runs along long rows."""
        places, hinges = (_like(xp, one, observation) for one in (self.points, self.hinges))
        angles = observation.T[self.columns.ravel().tolist()].reshape(*self.columns.shape, 1, len(observation))
        for hinge, cosine, sine in zip(hinges, xp.cos(angles), xp.sin(angles), strict=True):
            terms = hinge.reshape(-1, 12, 4) @ places
            places = terms[:, :4] + cosine * terms[:, 4:8] + sine * terms[:, 8:]
        return places[:, :3]

    def compute(self, xp: Any, observation: Any, pose: Any) -> list[Any]:
        """For each point: its offset from the object's centre, its direction from the surface, and its nearness."""
        core = _like(xp, self.core, pose)[:, None]
        axes = matrices(xp, pose[:, 3:]).reshape(-1, 9).T[list(range(9))].reshape(3, 3, -1)  # indexing makes rows whole
        offsets = self.places(xp, observation) - pose.T[[0, 1, 2]]
        local = (offsets[:, :, None] * axes).sum(1)
        outwards = ((local - local.clip(-core, core))[:, None] * axes).sum(2)
        lengths = xp.sqrt((outwards * outwards).sum(1))[:, None] + TINY  # a point inside the core has no direction
        gaps = (lengths - self.radius).clip(0)
        parts = offsets, outwards * (gaps / (gaps + SOFTENING) / lengths), xp.exp(gaps / -NEAR)
        return [part.reshape(len(part) * part.shape[1], len(pose)).T for part in parts]

    def state(self) -> State:
        return {f"contacts.{name}": value for name, value in self._asdict().items()}


def saved_contacts(state: State) -> Contacts | None:
    return Contacts(*(state[f"contacts.{name}"] for name in Contacts._fields)) if "contacts.points" in state else None


def _like(xp: Any, array: np.ndarray, other: Any) -> Any:
    return xp.asarray(array, dtype=other.dtype, device=other.device)
