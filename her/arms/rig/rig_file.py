"""A rig file says how one real arm and its webcam relate to the model. `her calibrate` writes it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
import tomli_w
from pydantic import Field

from her.arms.rig.poses import from_vector
from her.arms.rig.workcell import Workcell
from her.errors import InputError
from her.formats import storage
from her.formats.config_file import read_toml

FORMAT_VERSION = 1
GRIPPER = "gripper.pos"
FRAME_SIZE = (1280, 720)

Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Pixels = Annotated[int, Field(ge=16, le=8192)]
Point = tuple[Number, Number, Number]


class _Table(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Lens(_Table, frozen=True):
    size: tuple[Pixels, Pixels]
    focal: Positive
    centre: tuple[Number, Number]
    distortion: tuple[Number, Number]  # OpenCV's k1 and k2
    bleed: Number = 0.5  # the pixels by which a marker's edges are found too far in, as in glare

    @property
    def opencv(self) -> tuple[np.ndarray, np.ndarray]:
        """The camera matrix and the distortion coefficients."""
        matrix = np.array([[self.focal, 0, self.centre[0]], [0, self.focal, self.centre[1]], [0, 0, 1]])
        return matrix, np.array([*self.distortion, 0, 0])

    def project(self, points: np.ndarray) -> np.ndarray:
        """From the camera's frame to pixels."""
        flat = points[..., :2] / points[..., 2:]
        squares = np.square(flat).sum(-1, keepdims=True)
        first, second = self.distortion
        return self.focal * flat * (1 + first * squares + second * squares**2) + self.centre


class Camera(Lens, frozen=True):
    position: Point
    rotation: Point  # a rotation vector; the camera's x is to the right, its y is down, and it looks along its z

    @property
    def pose(self) -> np.ndarray:
        return from_vector(np.array([*self.rotation, *self.position]))


class Joint(_Table, frozen=True):
    """The model's angle is `zero` plus `sign` times the motor's reading, in radians."""

    name: str
    motor: str
    sign: Literal[-1, 1] = 1
    zero: Number = 0


class Simulated(_Table, frozen=True):
    """What a simulated rig's camera and faults were drawn from."""

    seed: Annotated[int, Field(ge=0)]
    aim: Point  # where the camera looks
    distance: Positive


class Device(_Table, frozen=True):
    robot: str
    port: str | None = None
    id: str | None = None
    webcam: int | str = 0


class Rig(Device, frozen=True):
    error: Number = 0  # what calibration left, at the effector
    wrist: Point  # where the model has its last joint in one fixed pose, which tells one model from another
    joint: tuple[Joint, ...]
    camera: Camera | None = None
    sim: Simulated | None = None

    @classmethod
    def uncalibrated(cls, cell: Workcell, device: Device, keys: Iterable[str] | None = None) -> Self:
        """Pairs the robot's `keys` with the model's joints: by name, or else in their order."""
        motors, named = list(keys or ()), [f"{name}.pos" for name in cell.joints]
        if keys is not None and not set(named) <= set(motors):
            named = [key for key in motors if key != GRIPPER]
        if len(named) != len(cell.joints) or not all(key.endswith(".pos") for key in named):
            raise InputError(
                f"The {device.robot} takes {', '.join(motors)}, which are not the positions of the model's joints, "
                f"{', '.join(cell.joints)}. Use the model of this arm."
            )
        joints = [Joint(name=name, motor=key[: -len(".pos")]) for name, key in zip(cell.joints, named, strict=True)]
        return cls(**device.model_dump(include=set(Device.model_fields)), wrist=_wrist(cell), joint=tuple(joints))

    @classmethod
    def read(cls, path: Path, cell: Workcell) -> Self:
        table = read_toml(path, "rig file")
        storage.check_version(path, table.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        remedy = "`her calibrate` writes a new one."
        try:
            rig = cls.model_validate({"camera": {}} | table)
        except pydantic.ValidationError as errors:
            error = errors.errors()[0]
            where = ".".join(map(str, error["loc"]))
            raise InputError(f"{path} is not a whole rig file ({where}: {error['msg'].lower()}). {remedy}") from None
        if [one.name for one in rig.joint] != cell.joints or not np.allclose(rig.wrist, _wrist(cell), atol=0.002):
            raise InputError(f"{path} was calibrated with another model, or with its base elsewhere. {remedy}")
        return rig

    def write(self, path: Path) -> None:
        table = {"format_version": FORMAT_VERSION} | self.model_dump(exclude_none=True)
        storage.write_atomically(path, tomli_w.dumps(table).encode())

    def with_joints(self, signs: np.ndarray, zeros: np.ndarray) -> Self:
        changes = zip(self.joint, signs, zeros, strict=True)
        joints = [one.model_copy(update={"sign": int(sign), "zero": float(zero)}) for one, sign, zero in changes]
        return self.model_copy(update={"joint": tuple(joints)})

    def posture(self, motors: Mapping[str, Any]) -> np.ndarray:
        """From LeRobot's units: degrees, and 0 to 100 for the gripper."""
        joints = [one.zero + one.sign * np.radians(motors[f"{one.motor}.pos"]) for one in self.joint]
        return np.array([*joints, motors.get(GRIPPER, 0) / 100])

    def motors(self, posture: np.ndarray, gripper: bool) -> dict[str, float]:
        angles = zip(self.joint, posture[:-1], strict=True)
        motors = {f"{one.motor}.pos": float(one.sign * np.degrees(angle - one.zero)) for one, angle in angles}
        return motors | ({GRIPPER: 100 * float(np.clip(posture[-1], 0, 1))} if gripper else {})


def _wrist(cell: Workcell) -> Any:
    return tuple(cell.skeleton(np.full(len(cell.joints), 0.5))[-2].round(5).tolist())
