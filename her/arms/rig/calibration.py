"""Moves the card through the camera's view. Each round of moves is as wide as the last fit makes safe."""

from typing import NamedTuple

import numpy as np

from her.arms.rig import markers
from her.arms.rig.arm import SPEED, Arm
from her.arms.rig.fit import Fit, View, contenders, first_fits, possible_signs
from her.arms.rig.poses import moved, unit
from her.arms.rig.rig_file import Rig
from her.arms.rig.station import Station
from her.arms.rig.workcell import Workcell
from her.errors import HerError

_NUDGE, _WIDEST_NUDGE = 0.05, 0.3  # of the arm's reach at the card, and in radians
_ROUNDS = ((0.3, 6), (0.6, 10), (0.9, 14))  # the most radians from the start, and the number of poses
_CANDIDATES = 2000
_CLEARANCE = 0.06  # of the arm's reach, between the card and the table
_NEAR_BASE = 0.25  # likewise, between the card and the base's axis
_FACING = np.cos(np.radians(55))  # a marker that is turned further away is found badly
_SETTLING_SECONDS, _STILL, _LONGEST_WAIT = 0.4, 0.004, 8  # seconds, radians in that time, and so many times
_LEAST_VIEWS, _LEAST_ON_SHEET = 20, 4
_WORST_ERROR = 0.25  # of the task's tolerance
_WORST_SCALE, _WORST_ZERO = 0.025, np.radians(25)
_AJAR = 0.2  # of the gripper's travel, to take the card


class Calibration(NamedTuple):
    rig: Rig
    views: int
    pixels: float  # by which the fit misses the card's corners
    table: float  # by which the sheet lies above the model's table
    sees_all: bool  # of the task's regions


def calibrate(cell: Workcell, station: Station) -> Calibration:
    rig = Rig.uncalibrated(cell, station.device, station.robot.action_features)
    station.ask(
        "Clear the table, and lay the sheet on it. Hold the arm with its hand about "
        f"{100 * start_height(cell):.0f} cm above the work, pointing down and outwards. Its motors will then hold it."
    )
    with station.connected():
        arm = Arm(station, rig)
        with arm.attended():
            survey = _Survey(cell, arm)
            fit = survey.run()
    views = survey.views
    pixels, _ = fit.misses(views)
    error = _require_good(fit, views)
    rig = rig.with_joints(fit.signs, fit.zeros).model_copy(update={"camera": fit.camera, "error": round(error, 5)})
    sees_all = bool(_in_frame(fit, moved(fit.to_camera, cell.corners), 1).all())
    return Calibration(rig, len(views), pixels, fit.table - cell.table, sees_all)


def start_height(cell: Workcell) -> float:
    """Of the effector above the table, so that the card clears it in the first moves."""
    return float(np.abs(markers.card(cell).points).max() + (_NUDGE + _CLEARANCE) * cell.reach)


class _Survey:
    """Every move leads out from the start and back, so the way back is always one straight line."""

    def __init__(self, cell: Workcell, arm: Arm) -> None:
        self.cell, self.arm, self.station = cell, arm, arm.station
        self.views: list[View] = []
        self._card, self._detect = markers.card(cell), markers.Detector()
        self._start = arm.read()
        self._rng = np.random.default_rng(0)

    def run(self) -> Fit:
        cell, station = self.cell, self.station
        nudges = self._nudges()
        station.ask(
            f"The gripper will open a little, and close on the card. Each joint will then turn by up to "
            f"{np.degrees(nudges.max()):.0f} degrees each way, to find its direction. After that the arm will show the "
            f"card in {sum(count for _, count in _ROUNDS)} poses, within {np.degrees(_ROUNDS[-1][0]):.0f} degrees of "
            f"this one, at {np.degrees(SPEED):.0f} degrees a second. Keep a hand near its power switch."
        )
        self._take_card()
        size = station.frame().shape[1::-1]
        self._require_in_view()
        for nudge in np.concatenate([np.diag(nudges), -np.diag(nudges)]):
            self._visit(self._start[:-1] + nudge)
        fits = first_fits(cell, size, self.views)
        for spread, count in _ROUNDS:
            _require_near(fits[0], self.views)
            for readings in self._poses(fits, spread, count):
                self._visit(readings)
            fits = contenders(fits, self.views)
            _require_directions(fits)
        return fits[0]

    def _nudges(self) -> np.ndarray:
        """For each joint, a turn that moves the card only a little, whichever way the joints turn."""
        cell, readings = self.cell, self._start[:-1]
        jacobians = cell.chain.linearised(np.array(possible_signs(cell, readings)) * readings)[2]
        levers = np.linalg.norm(jacobians[:, :3], axis=1).max(0) + np.abs(self._card.points).max()
        return np.minimum(_NUDGE * cell.reach / levers, _WIDEST_NUDGE)

    def _take_card(self) -> None:
        self._start[-1] = _AJAR
        self.arm.glide(self._start.copy())
        self.station.ask(
            "Hold the card flat between the fingers, with its cross at their tips and its markers to the webcam. "
            "The gripper will close. On an arm without one, tape the card to the tool."
        )
        self._start[-1] = 0
        self.arm.way_back = [self._start]
        self.arm.glide(self._start)
        self.station.ask("Let go of the card, and stand clear.")

    def _require_in_view(self) -> None:
        found = self._look().found
        if len(self._card.matched(found)[0]) < len(self._card.points):
            raise HerError("The webcam does not see the whole card. Turn the hand or the webcam, and calibrate again.")
        if len(markers.sheet().matched(found)[0]) < 4 * _LEAST_ON_SHEET:
            raise HerError("The webcam sees too little of the sheet. Move the sheet into view, and calibrate again.")

    def _visit(self, readings: np.ndarray) -> None:
        self.arm.glide(np.append(readings, 0))
        self._look()
        self.arm.glide(self._start)

    def _look(self) -> View:
        for _ in range(_LONGEST_WAIT):  # a frame is older than the readings, so the arm must have been still
            before = self.arm.read()
            self.station.sleep(_SETTLING_SECONDS)
            if np.abs(self.arm.read() - before)[:-1].max() < _STILL:
                break
        view = View(self.arm.read()[:-1], self._detect(self.station.frame()))
        if len(self._card.matched(view.found)[0]) >= 8:
            self.views.append(view)
        return view

    def _poses(self, fits: list[Fit], spread: float, count: int) -> list[np.ndarray]:
        """Readings that show the card, far from each other and from the earlier ones, and safe by every fit."""
        cell, fit = self.cell, fits[0]
        start = fit.joints(self._start[:-1])
        low, high = np.maximum(start - spread, cell.chain.low + 0.1), np.minimum(start + spread, cell.chain.high - 0.1)
        joints = low + self._rng.random((_CANDIDATES, len(start))) * (high - low)
        cards = fit.to_camera @ fit.cards(joints)
        corners = moved(cards, self._card.points)
        square_on = -(unit(cards[:, :3, 3]) * cards[:, :3, 2]).sum(1) > _FACING
        # The webcam is an obstacle too, and the model lacks it.
        joints = joints[_in_frame(fit, corners, 0.94).all(1) & square_on & (corners[..., 2].min(1) > 0.35 * cell.reach)]
        taken = fit.joints(np.array([view.readings for view in self.views]))
        gaps = np.linalg.norm(joints[:, None] - taken, axis=2).min(1)
        chosen: list[np.ndarray] = []
        while len(chosen) < count and gaps.any():
            best = gaps.argmax()
            path = fit.readings(np.linspace(start, joints[best], 9)[1:])
            if all(self._is_safe(one, one.joints(path)) for one in fits):
                chosen.append(path[-1])
                gaps = np.minimum(gaps, np.linalg.norm(joints - joints[best], axis=1))
            gaps[best] = 0
        return chosen

    def _is_safe(self, fit: Fit, path: np.ndarray) -> bool:
        cell = self.cell
        points = moved(fit.cards(path), np.vstack([self._card.points, np.zeros(3)]))
        high = points[..., 2].min() > max(fit.table, cell.table) + _CLEARANCE * cell.reach
        outside = np.linalg.norm((points - cell.base)[..., :2], axis=2).min() > _NEAR_BASE * cell.reach
        within = ((path > cell.chain.low) & (path < cell.chain.high))[-1].all()
        return high and outside and within and cell.is_clear(path)


def _in_frame(fit: Fit, points: np.ndarray, share: float) -> np.ndarray:
    """Whether points of the camera's frame are in this middle share of its picture."""
    return (np.abs(fit.lens.focal * points[..., :2]) < share * points[..., 2:] * fit.size / 2).all(-1)


def _require_directions(fits: list[Fit]) -> None:
    if len(fits) > 1:
        names = ", ".join(np.array(fits[0].cell.joints)[fits[0].signs != fits[1].signs])
        raise HerError(
            f"The views do not show which way these joints turn: {names}. Check that the model is of this arm, that "
            "the card cannot slip, and that the sheet lies the right way round. Then calibrate again."
        )


def _require_near(fit: Fit, views: list[View]) -> None:
    """Wider moves are safe only if the model explains the narrow ones."""
    _require_within(fit.misses(views)[1], fit, views)
    if abs(fit.zeros[worst := np.abs(fit.zeros[:-1]).argmax()]) > _WORST_ZERO:
        raise HerError(
            f"The zero of {fit.cell.joints[worst]} seems to be {np.degrees(abs(fit.zeros[worst])):.0f} degrees off. "
            "Check that the sheet lies the right way round, and that the model's zeros are those of LeRobot."
        )


def _require_good(fit: Fit, views: list[View]) -> float:
    """Returns the error at the effector: what the fit misses, and how far fits to two halves of the views differ."""
    if len(views) < _LEAST_VIEWS:
        raise HerError(
            f"The card was seen in only {len(views)} poses, and a fit needs {_LEAST_VIEWS}. Start with the hand "
            "higher, or move the webcam back, and calibrate again."
        )
    _require_near(fit, views)
    _require_scale(fit, views)
    cell = fit.cell
    joints = cell.pointing_at(cell.corners)
    halves = [fit.refined(views[half::2]).effectors(fit.readings(joints)) for half in (0, 1)]
    doubt = np.sqrt(np.square(halves[0] - halves[1]).sum(1).mean()) / 2
    error = float(np.hypot(fit.misses(views)[1], doubt))
    _require_within(error, fit, views)
    return error


def _require_within(error: float, fit: Fit, views: list[View]) -> None:
    if not error <= (most := _WORST_ERROR * fit.cell.tolerance):
        _require_scale(fit, views)
        raise HerError(
            f"The fit is poor: it leaves {1000 * error:.1f} mm, and this task allows {1000 * most:.1f} mm. Check that "
            "the card is stiff and cannot slip, that the webcam and the base cannot move, that autofocus is off, and "
            "that the model is of this arm. Then calibrate again."
        )


def _require_scale(fit: Fit, views: list[View]) -> None:
    """The arm's links have known lengths, so they measure the print."""
    scaled = fit.refined(views, scaled=True)
    if abs(scaled.scale - 1) > _WORST_SCALE and scaled.cost < fit.cost / 2:
        raise HerError(
            f"The markers seem to be printed at {scaled.scale:.0%} of their size. Print them at actual size, and "
            "calibrate again."
        )
