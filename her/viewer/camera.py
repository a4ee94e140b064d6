"""Where the camera stands at first, and where names can stand in its picture without covering anything."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

FIELD_OF_VIEW = np.radians(32)
_MARGIN = 1.15
_PIXELS = 600  # the height of the smallest picture that the names are laid out for
_LETTER = np.array([6.6, 17])  # pixels
_SIDES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1), (0, 2.2), (0, -2.2)])


class Named(NamedTuple):
    name: str
    place: np.ndarray
    radius: float  # of the thing, which no name is to cover


class Camera:
    def __init__(self, points: np.ndarray, azimuth: float, elevation: float) -> None:
        """It sees all the points in a square picture. The angles are in degrees, as in MuJoCo."""
        turn = Rotation.from_euler("ZY", [azimuth, -elevation], degrees=True)
        self.forward, left, self.up = turn.as_matrix().T
        self.right = -left
        seen = turn.inv().apply(points)
        middle = (seen.min(0) + seen.max(0)) / 2
        seen -= middle
        self.distance = (_MARGIN * np.abs(seen[:, 1:]).max(1) / np.tan(FIELD_OF_VIEW / 2) - seen[:, 0]).max()
        self.target = turn.apply(middle)
        self.position = self.target - self.distance * self.forward

    def name_places(self, things: Sequence[Named]) -> dict[str, np.ndarray]:
        """Each name's middle. It takes the side of its thing on which it covers the least."""
        if not things:
            return {}
        axes = np.array([self.right, self.up])
        offsets = np.array([thing.place for thing in things]) - self.position
        scales = _PIXELS / 2 / np.tan(FIELD_OF_VIEW / 2) / (offsets @ self.forward).clip(1e-9)  # pixels in a metre
        middles = offsets @ axes.T * scales[:, None]
        halves = np.array([[thing.radius] * 2 for thing in things]) * scales[:, None]
        places = {}
        for number, thing in enumerate(things):
            half = _LETTER * (len(thing.name) + 1, 1) / 2
            shifts = _SIDES * (halves[number] + half + 1)
            tried = middles[number] + shifts
            overlaps = (half + halves - np.abs(tried[:, None] - middles)).clip(0, 2 * half).prod(2).sum(1)
            outside = (np.abs(tried) + half - _PIXELS / 2).clip(0, 2 * half) @ half[::-1]
            side = (overlaps + 2 * outside).argmin()
            middles, halves = np.vstack([middles, tried[side]]), np.vstack([halves, half])
            places[thing.name] = thing.place + shifts[side] @ axes / scales[number]
        return places
