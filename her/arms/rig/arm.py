"""Moves a station's arm slowly, and brings it back to where it was found, whatever happens."""

import contextlib
from collections.abc import Iterator

import numpy as np

from her.arms.rig.rig_file import GRIPPER, Rig
from her.arms.rig.station import Station
from her.engine.signals import interrupt, stops_calling
from her.errors import HerError

SPEED = 0.5  # radians a second, for every move that the policy does not make
_GRIPPER_SPEED = 1.0  # of its travel, a second
_TICK = 0.05
_BLOCKED = 0.3  # radians behind its target; a weak servo that sags and lags stays within this
_SAG = 0.03  # radians by which a target may differ from its joint in a hold, so that the arm does not droop
_HOLD_SECONDS = 0.5


class Arm:
    def __init__(self, station: Station, rig: Rig) -> None:
        self.station, self.rig = station, rig
        self.sent: np.ndarray | None = None
        self.way_back: list[np.ndarray] = []  # postures from where it was found onwards

    def read(self) -> np.ndarray:
        with _bus():
            posture = self.rig.posture(self.station.robot.get_observation())
        if not np.isfinite(posture).all():
            raise HerError("A motor's reading is not a number. Check the arm's cables.")
        return posture

    def send(self, posture: np.ndarray) -> None:
        robot = self.station.robot
        self.sent = posture
        with _bus():
            robot.send_action(self.rig.motors(posture, GRIPPER in robot.action_features))

    def glide(self, posture: np.ndarray) -> None:
        """Along a straight line of the joints."""
        start = self.read() if self.sent is None else self.sent
        seconds = np.abs(posture - start) / np.append(np.full(len(start) - 1, SPEED), _GRIPPER_SPEED)
        for step in np.linspace(start, posture, int(np.ceil(seconds.max() / _TICK)) + 1)[1:]:
            self.send(step)
            self.station.sleep(_TICK)
            self.require_following()

    def require_following(self) -> None:
        behind = np.abs(self.read() - self.sent)[:-1]
        if behind.max() > _BLOCKED:
            raise HerError(
                f"The joint {self.rig.joint[behind.argmax()].name} is {np.degrees(behind.max()):.0f} degrees from its "
                "target. Check that nothing blocks the arm, and that its motors have power."
            )

    def hold(self) -> None:
        """The gripper keeps its target, and so its grip."""
        if self.sent is not None:
            joints = self.read()[:-1]
            self.send(np.append(self.sent[:-1].clip(joints - _SAG, joints + _SAG), self.sent[-1]))

    def retreat(self, keep: int = 0) -> None:
        """Goes along the way back, until `keep` postures are left of it."""
        while len(self.way_back) > keep:
            self.glide(self.way_back[-1])
            self.way_back.pop()

    @contextlib.contextmanager
    def attended(self) -> Iterator[None]:
        """However the block ends, the arm holds still and is then parked. If that fails too, it holds where it is."""
        with stops_calling(interrupt):
            try:
                yield
            except BaseException:
                with contextlib.suppress(HerError):  # the first fault is the one to report
                    self._park()
                raise
            self._park()

    def _park(self) -> None:
        if self.sent is None:
            return
        try:
            self.hold()
            self._tell("Parking. Ctrl-C stops the arm where it is.")
            self.station.sleep(_HOLD_SECONDS)
            self.retreat()
            self.station.sleep(_HOLD_SECONDS)
        except BaseException as error:
            with contextlib.suppress(HerError):
                self.hold()
            self._tell(f"The arm is NOT parked. {error} Its motors hold it: support it before you switch it off.")
            raise
        self._tell("The arm is back where it was found, and its motors hold it. Support it to switch it off.")

    def _tell(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not keep the arm from parking
            self.station.tell(text)


@contextlib.contextmanager
def _bus() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise HerError(f"The arm does not answer: {str(error).rstrip('.')}. Check its cable and its power.") from error
