"""Fits the camera and the joints to views of the card in the hand, and of the sheet on the table."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from her.arms.rig import markers
from her.arms.rig.markers import Corners, cv2
from her.arms.rig.poses import as_vector, facing, from_vector, moved, pose
from her.arms.rig.rig_file import Camera, Lens
from her.arms.rig.workcell import Workcell
from her.errors import HerError

# Where each unknown is in the vector that is fitted.
_LENS, _CAMERA, _CARD, _SHEET = slice(6), slice(6, 12), slice(12, 18), slice(18, 21)
_SCALE, _ZEROS = 21, slice(22, None)
# Weak priors, which decide only what the views leave open. Each is the spread that weighs as much as one pixel.
_CENTRE_SPREAD, _DISTORTION_SPREAD, _ZERO_SPREAD = 20, 0.1, 0.05
_RANGE_SLACK = 0.35  # radians past a joint's range, in which a wrong zero may put its reading
_FINALISTS = 3  # the sets of signs that get a whole fit
_CLEAR_WIN = 2  # the factor by which one of them must fit worse than another, to be ruled out


class View(NamedTuple):
    readings: np.ndarray  # of the motors, in radians
    found: Corners


@dataclass(frozen=True)
class Fit:
    cell: Workcell
    size: tuple[int, int]
    signs: np.ndarray
    values: np.ndarray
    cost: float = np.inf

    @property
    def zeros(self) -> np.ndarray:
        return self.values[_ZEROS]

    @property
    def scale(self) -> float:
        """Of the print."""
        return float(self.values[_SCALE])

    @property
    def table(self) -> float:
        return float(self.values[_SHEET][2])

    @property
    def lens(self) -> Lens:
        focal, x, y, *distortion, bleed = self.values[_LENS].tolist()
        return Lens.model_construct(
            size=self.size, focal=focal, centre=(x, y), distortion=tuple(distortion), bleed=bleed
        )

    @property
    def to_camera(self) -> np.ndarray:
        return from_vector(self.values[_CAMERA])

    @property
    def camera(self) -> Camera:
        numbers = as_vector(np.linalg.inv(self.to_camera)).tolist()
        return Camera(**self.lens.model_dump(), rotation=numbers[:3], position=numbers[3:])

    def joints(self, readings: np.ndarray) -> np.ndarray:
        return self.zeros + self.signs * readings

    def readings(self, joints: np.ndarray) -> np.ndarray:
        return self.signs * (joints - self.zeros)

    def cards(self, joints: np.ndarray) -> np.ndarray:
        """The card's pose for each row of joints."""
        return self.cell.hands(joints) @ from_vector(self.values[_CARD])

    def refined(self, views: list[View], scaled: bool = False) -> "Fit":
        """`scaled` lets the print have another size than it should."""
        misses = _Misses(self.cell, views)
        free = np.ones(len(self.values), bool)
        free[_SCALE], free[-1] = scaled, False  # a turn of the last joint is the same as a turn of the card
        middle = (np.array(self.size) - 1) / 2

        def changed(numbers: np.ndarray) -> "Fit":
            values = self.values.copy()
            values[free] = numbers
            return replace(self, values=values)

        def residuals(numbers: np.ndarray) -> np.ndarray:
            fit = changed(numbers)
            lens = fit.values[_LENS]
            priors = (
                (lens[1:3] - middle) / _CENTRE_SPREAD,
                lens[3:5] / _DISTORTION_SPREAD,
                fit.zeros[:-1] / _ZERO_SPREAD,
            )
            return np.concatenate([misses.card(fit).ravel(), misses.sheet(fit).ravel(), *priors])

        with threadpool_limits(1):  # on matrices this small, threads only wait for each other
            result = least_squares(residuals, self.values[free], x_scale="jac", loss="soft_l1", ftol=1e-4, max_nfev=40)
        return replace(changed(result.x), cost=result.cost)

    def squared_to_fingers(self) -> Self:
        """The views cannot give the last joint's zero. The fingers do: the card lies flat between their tips."""
        cell, closing = self.cell, self.cell.closing()
        if closing is None:
            return self
        turns = np.radians(np.arange(-90, 90, 0.05))
        joints = np.tile(cell.home, (len(turns), 1))
        joints[:, -1] += turns - self.zeros[-1]
        cards = np.linalg.inv(cell.hands(joints)) @ self.cards(cell.home[None])
        aside = np.cross(closing, cell.anatomy.tool_direction())
        # A card is held flat to within a degree or two, and on its cross to within a few millimetres.
        best = np.hypot(cards[:, :3, 2] @ aside / 0.02, cards[:, :3, 3] @ aside / 0.005).argmin()
        values = self.values.copy()
        values[_CARD], values[-1] = as_vector(cards[best]), turns[best]
        return replace(self, values=values)

    def misses(self, views: list[View]) -> tuple[float, float]:
        """How far the card is seen from where it should be: in pixels, and in metres. Both are root mean squares."""
        misses = _Misses(self.cell, views)
        pixels = np.linalg.norm(misses.card(self), axis=1)
        metres = pixels * misses.corners(self)[:, 2] / self.lens.focal
        return float(np.sqrt(np.mean(pixels**2))), float(np.sqrt(np.mean(metres**2)))

    def effectors(self, readings: np.ndarray) -> np.ndarray:
        """Where the camera should see the effector."""
        return moved(self.to_camera, self.cell.chain.positions(self.joints(readings)))


def first_fits(cell: Workcell, size: tuple[int, int], views: list[View]) -> list[Fit]:
    """Tries every way that the joints could turn. The card must be in the first view."""
    misses = _Misses(cell, views)
    points, pixels = markers.sheet().matched(misses.on_sheet)
    matrix = cv2.initCameraMatrix2D([points.astype(np.float32)], [pixels.astype(np.float32)], size)
    # Seen from straight above, the sheet says nothing of the focal length.
    matrix[0, 0] = matrix[1, 1] = np.nan_to_num(matrix[0, 0], nan=size[0]).clip(0.4 * size[0], 1.5 * size[0])

    def seen(points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        _, turn, shift = cv2.solvePnP(points, pixels, matrix, None, flags=cv2.SOLVEPNP_IPPE)
        return from_vector(np.append(turn, shift))

    sheet, card = seen(points, pixels), seen(*markers.card(cell).matched(views[0].found))
    axes = sheet[:3, :3] @ misses.sheet_axes.T
    guesses = []
    for signs in possible_signs(cell, views[0].readings):
        (hand,) = cell.hands(signs * views[0].readings[None])
        to_camera = pose(card[:3, 3] - axes @ hand[:3, 3], axes)
        parts = (
            [matrix[0, 0], *matrix[:2, 2], 0, 0, 0],
            as_vector(to_camera),
            as_vector(np.linalg.inv(to_camera @ hand) @ card),
        )
        values = np.concatenate([*parts, (np.linalg.inv(to_camera) @ sheet)[:3, 3], [1], np.zeros(len(signs))])
        guesses.append(Fit(cell, size, signs, values))
    guesses.sort(key=lambda guess: np.abs(misses.card(guess)).mean())
    return contenders(guesses[:_FINALISTS], views)


def contenders(fits: list[Fit], views: list[View]) -> list[Fit]:
    """Refines the fits, and keeps the best one first and those that the views do not yet rule out.

    A flat card looks much the same when it turns either way, until it has been seen from several sides.
    """
    fits = sorted((fit.refined(views).squared_to_fingers() for fit in fits), key=lambda fit: fit.cost)
    return [fit for fit in fits if fit.cost <= _CLEAR_WIN * fits[0].cost]


def possible_signs(cell: Workcell, readings: np.ndarray) -> list[np.ndarray]:
    """Those that put the joints in their ranges. The last joint's zero may be anywhere."""
    options = []
    for name, reading, low, high in zip(cell.joints[:-1], readings, cell.chain.low, cell.chain.high, strict=False):
        options.append([sign for sign in (1, -1) if low - _RANGE_SLACK < sign * reading < high + _RANGE_SLACK])
        if not options[-1]:
            raise HerError(
                f"The joint {name} reads {np.degrees(reading):.0f} degrees, which is outside the model's range either "
                "way round. Use a model whose zeros are those of LeRobot, or run lerobot-calibrate again."
            )
    return [np.array(signs) for signs in itertools.product(*options, (1, -1))]


class _Misses:
    """The pixels between where a fit has the corners and where they were found."""

    def __init__(self, cell: Workcell, views: list[View]) -> None:
        card, sheet = markers.card(cell), markers.sheet()
        matches = [card.matched(view.found) for view in views]
        self._readings = np.array([view.readings for view in views])
        self._joints = self._hands = np.empty(0)
        self._rows = np.repeat(np.arange(len(views)), [len(points) for points, _ in matches])
        self._points, self._pixels = (np.concatenate(part) for part in zip(*matches, strict=True))
        # The arm hides parts of the sheet, and other parts in each view.
        sightings = {one.id: [view.found[one.id] for view in views if one.id in view.found] for one in sheet.markers}
        self.on_sheet = {number: np.median(own, 0) for number, own in sightings.items() if own}
        self._sheet_points, self._sheet_pixels = sheet.matched(self.on_sheet)
        self._outward, self._sheet_outward = markers.outward(self._pixels), markers.outward(self._sheet_pixels)
        self.sheet_axes = facing([0, 0, 1], cell.forward)

    def corners(self, fit: Fit) -> np.ndarray:
        """The card's, in the camera's frame."""
        if not np.array_equal(joints := fit.joints(self._readings), self._joints):  # most steps of a fit leave them
            self._joints, self._hands = joints, fit.cell.hands(joints)
        cards = fit.to_camera @ self._hands @ from_vector(fit.values[_CARD])
        return moved(cards[self._rows], fit.scale * self._points[:, None])[:, 0]

    def card(self, fit: Fit) -> np.ndarray:
        lens = fit.lens
        return lens.project(self.corners(fit)) - self._pixels - lens.bleed * self._outward

    def sheet(self, fit: Fit) -> np.ndarray:
        place = fit.to_camera @ pose(fit.values[_SHEET], self.sheet_axes)
        lens, points = fit.lens, moved(place, fit.scale * self._sheet_points)
        return lens.project(points) - self._sheet_pixels - lens.bleed * self._sheet_outward
