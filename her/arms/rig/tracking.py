"""Follows the objects with one webcam, and with the hand where that hides them."""

import collections

import numpy as np
from scipy.spatial.transform import Rotation

from her.arms.model.anatomy import extent
from her.arms.rig import markers
from her.arms.rig.markers import Corners, cv2
from her.arms.rig.poses import from_vector, moved, unit
from her.arms.rig.rig_file import Camera
from her.arms.rig.workcell import Workcell
from her.errors import HerError

_WORST_PIXELS = 1.5  # a marker that a finger half covers fits worse than this
_TILT_PIXELS = 3  # what a radian of tilt weighs, since a small flat marker fits two poses almost equally well
_RESTING_TILT, _RESTING_GAP = 0.2, 0.25  # radians, and a share of the object's size
_ARM_RADIUS, _FINGER_RADIUS = 0.12, 0.02  # of the arm's reach
_LAG_SECONDS = 0.25  # a webcam's frames are no older than this
_SHUT, _STILL = 0.05, 0.015  # of the gripper's travel, and likewise in one period
_TURNS = Rotation.create_group("O").as_matrix().round()  # of a cube onto itself


class Hand:
    """The effector's latest poses, and what the gripper does."""

    def __init__(self, cell: Workcell) -> None:
        self.cell = cell
        self.poses: collections.deque[np.ndarray] = collections.deque(maxlen=int(_LAG_SECONDS / cell.layout.period) + 2)
        self.opening, self.squeezes = np.inf, False

    def follow(self, posture: np.ndarray, sent: np.ndarray) -> None:
        self.poses.append(self.cell.hands(posture[None, :-1])[0])
        self.skeleton = self.cell.skeleton(posture[:-1])
        # Something is between the fingers if they stop short of their target.
        self.squeezes = bool(abs(posture[-1] - self.opening) < _STILL and posture[-1] > max(sent[-1] + 0.002, _SHUT))
        self.opening = posture[-1]

    @property
    def place(self) -> np.ndarray:
        return self.poses[-1][:3, 3]

    @property
    def swept(self) -> float:
        """How far it may have moved since a frame was taken."""
        return float(np.linalg.norm(np.array(self.poses)[:, :3, 3] - self.place, axis=1).max())

    def hides(self, eye: np.ndarray, place: np.ndarray) -> bool:
        points = np.linspace(self.skeleton[:-1], self.skeleton[1:], 6).reshape(-1, 3) - place
        sight = unit(eye - place)
        gaps = np.linalg.norm(points - np.maximum(points @ sight, 0)[:, None] * sight, axis=1)
        return bool(gaps.min() < _ARM_RADIUS * self.cell.reach + self.swept)


class Track:
    """One object through one episode."""

    def __init__(self, cell: Workcell, name: str) -> None:
        self.size = float(np.ptp(extent(cell.model, name), axis=0).max())
        self.pose: np.ndarray | None = None
        self.in_hand: np.ndarray | None = None  # its pose there, while it is held
        self._grip = 0.0  # the gripper's opening on it

    def follow(self, seen: np.ndarray | None, hand: Hand) -> None:
        if seen is not None:
            self.pose = seen
        if self.pose is None:
            return
        gap = np.linalg.norm(self.pose[:3, 3] - hand.place)
        if self.in_hand is not None and (abs(hand.opening - self._grip) > _SHUT or gap > self.size + hand.swept):
            self.in_hand = None
        # Frames are late, so one tells where a held object is in the hand only if the hand has been still.
        knows = self.in_hand is None or (seen is not None and hand.swept < 0.1 * self.size)
        if knows and hand.squeezes and gap < self.size:
            self.in_hand, self._grip = np.linalg.inv(hand.poses[-1]) @ self.pose, hand.opening
        if seen is None:
            self.pose = self._pushed(self.pose, hand) if self.in_hand is None else hand.poses[-1] @ self.in_hand

    def _pushed(self, pose: np.ndarray, hand: Hand) -> np.ndarray:
        """Closed fingers cannot be inside it."""
        *aside, below = pose[:3, 3] - hand.place
        depth = self.size / 2 + _FINGER_RADIUS * hand.cell.reach - np.hypot(*aside)
        if hand.opening > _SHUT or abs(below) > self.size / 2 or depth < 0 or len(hand.poses) < 2:
            return pose
        step = (hand.place - hand.poses[-2][:3, 3])[:2]
        pose = pose.copy()
        pose[:2, 3] += unit(step) * np.clip(step @ unit(np.array(aside)), 0, depth)
        return pose


class Tracker:
    def __init__(self, cell: Workcell, camera: Camera) -> None:
        self.cell, self.camera = cell, camera
        self._place = camera.pose
        self._detect, self._boards = markers.Detector(), markers.on_objects(cell)
        self._hulls = {name: np.array(cell.layout.hulls[name]) for name in cell.objects}
        self._turns = {name: _symmetries(markers.lone_box(cell.model, name)) for name in cell.objects}
        self.reset()

    def reset(self) -> None:
        self._hand = Hand(self.cell)
        self.tracks = {name: Track(self.cell, name) for name in self.cell.objects}

    def __call__(self, frame: np.ndarray, posture: np.ndarray, sent: np.ndarray) -> dict[str, np.ndarray | None]:
        """Each object's pose, or None if it is not seen although nothing should hide it."""
        if frame.shape[1::-1] != self.camera.size:
            raise HerError(f"The webcam's frames are not of the rig's size, {self.camera.size}. Calibrate again.")
        found, poses = self._detect(frame), {}
        self._hand.follow(posture, sent)
        for name, track in self.tracks.items():
            seen = self.located(name, found)
            track.follow(seen, self._hand)
            known = seen is not None or (
                track.pose is not None and self._hand.hides(self._place[:3, 3], track.pose[:3, 3])
            )
            poses[name] = track.pose if known else None
        return poses

    def located(self, name: str, found: Corners) -> np.ndarray | None:
        points, pixels = self._boards[name].matched(found)
        if not len(points):
            return None
        pixels = pixels + self.camera.bleed * markers.outward(pixels)
        lens, fits = self.camera.opencv, []
        method = cv2.SOLVEPNP_IPPE if len(points) == 4 else cv2.SOLVEPNP_SQPNP
        for turn, shift in zip(*cv2.solvePnPGeneric(points, pixels, *lens, flags=method)[1:3], strict=True):
            if np.isfinite(turn).all():
                seen = from_vector(np.append(*cv2.solvePnPRefineLM(points, pixels, *lens, turn, shift)))
                miss = np.sqrt(np.square(self.camera.project(moved(seen, points)) - pixels).sum(1).mean())
                fits.append((miss, self._place @ seen))
        fits = [(miss + _TILT_PIXELS * _tilt(pose), pose) for miss, pose in fits if miss < _WORST_PIXELS]
        if not fits:
            return None
        pose, track = min(fits, key=lambda fit: fit[0])[1], self.tracks[name]
        # A cube on its side is the same to the arm, but the policy has only seen it upright.
        alike = pose @ self._turns[name]
        before = np.diag([1.0, 1, 10]) if track.pose is None else track.pose[:3, :3]
        pose = alike[(alike[:, :3, :3] * before).sum((1, 2)).argmax()]
        return pose if track.in_hand is not None else self._rested(name, pose)

    def height(self, name: str, pose: np.ndarray) -> float:
        """Of its lowest point above what it could lie on."""
        hull = self._hulls[name]
        return float((moved(pose, hull[:, :3])[:, 2] - hull[:, 3]).min() - self.cell.floor_under(pose[:3, 3]))

    def _rested(self, name: str, pose: np.ndarray) -> np.ndarray:
        """One camera judges distance and tilt worst, and the table gives both."""
        if _tilt(pose) > _RESTING_TILT:
            return pose
        up = pose[:3, np.abs(pose[2, :3]).argmax()]
        level = pose.copy()
        level[:3, :3] = Rotation.from_rotvec(np.cross(up * np.sign(up[2]), [0, 0, 1])).as_matrix() @ pose[:3, :3]
        sight, height = unit(pose[:3, 3] - self._place[:3, 3]), self.height(name, level)
        if abs(height) > _RESTING_GAP * self.tracks[name].size or sight[2] > -0.2:
            return pose
        level[:3, 3] -= sight * height / sight[2]
        return level


def _tilt(pose: np.ndarray) -> float:
    """Between the vertical and the nearest of its axes."""
    return float(np.arccos(min(np.abs(pose[2, :3]).max(), 1)))


def _symmetries(box: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """The turns of its body that leave a box as it is."""
    if box is None:
        return np.eye(4)[None]
    frame, edges = box
    turns = np.tile(np.eye(4), (len(_TURNS), 1, 1))
    turns[:, :3, :3] = _TURNS
    return frame @ turns[np.isclose(np.abs(_TURNS) @ edges, edges).all(1)] @ np.linalg.inv(frame)
