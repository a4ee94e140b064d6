"""An arm, its webcam and the person beside them."""

import contextlib
import dataclasses
import importlib
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from her.arms.rig.rig_file import FRAME_SIZE, Device
from her.errors import HerError, InputError, suggestion

_OLDEST_FRAME = 300  # milliseconds
_FAMILIES = ("so_follower", "koch_follower", "omx_follower")  # importing one registers its types
# Without these options a robot has units of its own, or lets go when it is disconnected.
_OPTIONS = {"use_degrees": True, "disable_torque_on_disconnect": False}


class Station:
    """`robot` has LeRobot's `Robot` interface, and `webcam` its `Camera` interface."""

    def __init__(self, device: Device, robot: Any, webcam: Any, asks: bool = True) -> None:
        self.device, self.robot, self.webcam, self._asks = device, robot, webcam, asks

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        device = self.device
        with contextlib.ExitStack() as stack:
            if self.webcam:
                with _failing(f"Cannot open webcam {device.webcam}", "Check --webcam, and close other programs."):
                    self.webcam.connect()
                stack.callback(_disconnect, self.webcam)
            stack.callback(_disconnect, self.robot)
            with _failing(f"Cannot connect to the {device.robot}", "Check its power, and --port."):
                self.robot.connect(calibrate=False)  # LeRobot's own calibration would turn the motors off
                calibrated = self.robot.is_calibrated
            if not calibrated:
                raise InputError(
                    "LeRobot has no calibration that matches this arm's motors. Give the --id that you used with "
                    f"lerobot-calibrate, or run: lerobot-calibrate --robot.type={device.robot} "
                    f"--robot.port={device.port} --robot.id={device.id or 'NAME'}"
                )
            yield

    def clock(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def frame(self) -> np.ndarray:
        with _failing("The webcam was lost", "Check its cable."):
            return self.webcam.read_latest(max_age_ms=_OLDEST_FRAME)

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def ask(self, text: str) -> None:
        """Returns only if the owner agrees."""
        self.tell(text)
        if self._asks:
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise HerError("Stopped, since the answer was not yes. In a script, give --yes.")

    def set_up(self, text: str) -> None:
        """Has the objects put in place for an episode."""
        self.ask(text)

    def succeeded(self, goals: dict[str, Any]) -> bool | None:
        """Only a simulation knows the truth."""
        return None


def real_station(device: Device, size: tuple[int, int] | None = FRAME_SIZE, asks: bool = True) -> Station:
    """Nothing is opened yet. Without a frame's `size` there is no webcam."""
    try:
        from lerobot.cameras.opencv import OpenCVCamera, OpenCVCameraConfig
        from lerobot.robots import RobotConfig, make_robot_from_config
        from lerobot.utils.import_utils import register_third_party_plugins

        for family in _FAMILIES:
            importlib.import_module(f"lerobot.robots.{family}")
    except ImportError as error:
        raise InputError("A real arm needs LeRobot, on Python 3.12 or later: pip install 'her[lerobot]'.") from error
    register_third_party_plugins()
    fields = {
        name: {one.name for one in dataclasses.fields(kind)} for name, kind in RobotConfig.get_known_choices().items()
    }
    usable = sorted(name for name, own in fields.items() if own >= _OPTIONS.keys())
    if device.robot not in usable:
        raise InputError(
            f"her cannot drive a {device.robot}.{suggestion(device.robot, usable)} It drives sim, and LeRobot's types "
            f"that have the options {' and '.join(_OPTIONS)}: {', '.join(usable)}."
        )
    if "port" in fields[device.robot] and not device.port:
        raise InputError(f"A {device.robot} needs --port, such as /dev/ttyACM0. lerobot-find-port finds it.")
    given = device.model_dump(include={"port", "id"} & fields[device.robot])
    with _failing(f"LeRobot cannot make a {device.robot}", "Install what it asks for."):
        robot = make_robot_from_config(RobotConfig.get_choice_class(device.robot)(**given, **_OPTIONS))
    # The webcam is not one of the robot's own cameras, since a robot that has lost one refuses every command.
    webcam = size and OpenCVCamera(OpenCVCameraConfig(device.webcam, width=size[0], height=size[1], fourcc="MJPG"))
    return Station(device, robot, webcam, asks)


@contextlib.contextmanager
def _failing(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ImportError, ValueError) as error:
        raise HerError(f"{what}: {' '.join(str(error).split()).rstrip('.')}. {remedy}") from error


def _disconnect(device: Any) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # it is gone already
        device.disconnect()
