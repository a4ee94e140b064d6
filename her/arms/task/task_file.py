"""What a task file may say. Lengths are in metres and times in seconds, in the model's world frame."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from her.errors import InputError, suggestion
from her.formats import storage
from her.formats.config_file import read_toml

FORMAT_VERSION = 2
DEFAULTS: dict[str, Any] = {"format_version": 2, "arm_start": "varied", "gentle": True}  # the classes' are version 1's


def _ordered(corners: Any) -> Any:
    """Any two opposite corners give the same region, and likewise for a range's two ends."""
    return tuple(map(_as_tuples, np.sort(corners, axis=0).tolist()))


def _as_tuples(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _repeated(count: int) -> BeforeValidator:
    return BeforeValidator(lambda value: [value] * count if isinstance(value, int | float) else value)


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Amount = Annotated[Number, Field(ge=0)]
Point = tuple[Number, Number, Number]
Region = Annotated[tuple[Point, Point], AfterValidator(_ordered)]
Factors = Annotated[tuple[Positive, Positive], _repeated(2), AfterValidator(_ordered)]
Span = Annotated[tuple[Number, Number], _repeated(2), AfterValidator(_ordered)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=0, le=100)]
Periods = Annotated[tuple[Count, Count], _repeated(2), AfterValidator(_ordered)]


class _Table(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Randomise(_Table, frozen=True):
    mass: Factors = (1, 1)
    friction: Factors = (1, 1)
    gain: Factors = (1, 1)
    delay: Periods = (0, 0)
    noise: Amount = 0
    lag: Periods = (0, 0)
    dropout: Share = 0
    jumps: Share = 0
    bias: Amount = 0
    joint_offset: Amount = 0
    backlash: Amount = 0


class Object(_Table, frozen=True):
    name: Name
    size: Annotated[tuple[Positive, Positive, Positive], _repeated(3)] | None = (
        None  # the whole edges of a shape to add
    )
    start: Region
    goal: Region | None = None  # without this, `on` or `inside`, it must stay where it starts, or carry another
    on: Name | None = None
    inside: Name | None = None
    shape: Literal["box", "cylinder", "sphere", "bin"] = "box"
    mesh: Name | None = None
    mass: Positive | None = None
    start_yaw: Span | None = None
    goal_yaw: Span | None = None

    @property
    def seat(self) -> str | None:
        return self.on or self.inside

    def fault(self) -> str | None:
        if len(given := [key for key in ("goal", "on", "inside") if getattr(self, key)]) > 1:
            return f"{self.name} has both {given[0]} and {given[1]}. Keep one."
        if self.mesh and (self.size or self.shape != "box"):
            return f"{self.name} has both a mesh and a size or a shape. Keep the mesh, or else those."
        if self.shape == "bin" and not self.size:
            return f"{self.name} is a bin, so give it a size, with its outer edges."
        if self.shape in ("cylinder", "sphere") and not (
            self.size and len({*self.size[: 2 + (self.shape == "sphere")]}) == 1
        ):
            last = "diameter" if self.shape == "sphere" else "height"
            return f"{self.name} is a {self.shape}, so give it a size of [diameter, diameter, {last}]."
        if self.goal_yaw and not given:
            return f"{self.name} has a goal_yaw but no goal. Give it a goal region too."
        for key in ("start_yaw", "goal_yaw"):
            if (largest := np.abs(getattr(self, key) or 0).max()) > 2.01 * np.pi:
                return _in_degrees(f"{self.name}'s {key}", largest)
        return None


class Joint(_Table, frozen=True):
    """A drawer, a door or a lever of the model."""

    name: Name
    handle: Name  # a site or a body
    start: Span
    goal: Span | None = None


class Servo(_Table, frozen=True):
    """Takes the place of the model's actuators on a joint. With no `kp` it adds none, and only changes the joint."""

    joint: Name
    kp: Amount = 0
    kv: Amount = 0
    force: Positive | None = None
    armature: Amount | None = None
    friction: Amount | None = None


class Finger(_Table, frozen=True):
    actuator: Name
    closed: Number
    open: Number


class TaskFile(_Table, frozen=True):
    model: Name
    effector: str
    offset: Point = (0, 0, 0)  # from the effector to the point that works on an object, in the effector's frame
    gripper: str | None = None
    opening: Annotated[Number, Field(ge=0, le=1)] = 1  # how far the gripper may open; 0 keeps it closed
    firm_contacts: bool = True  # where the gripper opens; see contacts.py
    control: Literal["effector", "joints"] = "effector"
    speed: Positive = 0.4
    joint_speed: Positive = 2.0
    period: Annotated[Positive, Field(le=10)] = 0.05
    horizon: Annotated[int, Field(ge=1)] = 50
    tolerance: Positive = 0.03
    table: Number | None = None  # the height of a table to add
    goal: Region | None = None
    object: Annotated[tuple[Object, ...], Field(max_length=8)] = ()
    randomise: Randomise = Randomise()
    arm_start: Literal["varied", "ready", "keyframe"] = "keyframe"
    posture: tuple[Number, ...] = ()  # of the arm's joints; it starts in the nearest one that is above the work
    fingers: Annotated[tuple[Finger, ...], Field(max_length=32)] = ()
    servos: tuple[Servo, ...] = ()
    exclude: tuple[tuple[Name, Name], ...] = ()  # pairs of bodies that do not collide
    release: tuple[Name, ...] = ()  # equalities that are turned off
    format_version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = 1
    joint: Annotated[tuple[Joint, ...], Field(max_length=8)] = ()
    avoid: Annotated[tuple[Name, ...], BeforeValidator(lambda own: [own] if isinstance(own, str) else own)] = ()
    angle_tolerance: Positive = 0.2
    gentle: bool = False
    grip_force: Positive | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_toml(path, "task file")
        version = table.pop("format_version", 1)
        storage.check_version(path, version, FORMAT_VERSION)
        return cls.checked((DEFAULTS if int(version) > 1 else {}) | table, str(path))

    def content(self) -> str:
        """For a checksum. Keys that came after version 1 count only where used, so that older sums still hold."""

        def unused(table: _Table, last: str) -> dict[Any, Any]:
            fields = type(table).model_fields
            later = list(fields)[list(fields).index(last) + 1 :]
            return {key: True for key in later if getattr(table, key) == fields[key].default}

        objects = {index: unused(one, "on") | {"mesh": True} for index, one in enumerate(self.object)}
        inner: Any = {"model": True, "object": objects, "randomise": unused(self.randomise, "noise")}
        return self.model_dump_json(exclude=unused(self, "randomise") | inner)

    @classmethod
    def checked(cls, table: dict[str, Any], source: str) -> Self:
        try:
            task = cls.model_validate(table)
        except pydantic.ValidationError as errors:
            # A misspelt key also makes the right one missing, and the misspelling is the cause.
            error = min(errors.errors(), key=lambda one: one["type"] != "extra_forbidden")
            raise InputError(f"{source}: {_explained(error)} docs/guides/robot.md describes the file.") from None
        if problem := task._contradiction():
            raise InputError(f"{source}: {problem}")
        return task

    def varied(self, values: dict[str, Any], source: str) -> Self:
        """With other values for keys of the file, or of its table `randomise`."""
        table = self.model_dump()
        for name, value in values.items():
            (table["randomise"] if name in Randomise.model_fields else table)[name] = value
        return self.checked(table, source)

    @property
    def regions(self) -> dict[str, np.ndarray]:
        """Each [2, 3], by a name for messages."""
        named = {"the goal": self.goal}
        for one in self.object:
            named |= {f"{one.name}'s start": one.start, f"{one.name}'s goal": one.goal}
        return {name: np.array(region) for name, region in named.items() if region}

    def _contradiction(self) -> str | None:
        names = [one.name for one in self.object]
        things = [*names, *(one.name for one in self.joint)]
        if bool(things) == bool(self.goal):
            return "give either a goal region for the effector, or an [[object]] or a [[joint]] with a goal of its own."
        if len(set(things)) < len(things):
            return "two objects or joints have the same name. Give each its own."
        if fault := next(filter(None, (one.fault() for one in self.object)), None):
            return fault
        if things and not any(one.goal or one.seat for one in self.object) and not any(one.goal for one in self.joint):
            return "no object has a goal. Give one a goal region, or name a body in its `on` or `inside`."
        angles = {"angle_tolerance": self.angle_tolerance / np.pi}
        angles |= {key: getattr(self.randomise, key) / 0.3 for key in ("joint_offset", "backlash")}
        if (key := max(angles, key=angles.__getitem__)) and angles[key] > 1:
            return _in_degrees(key, getattr(self if key == "angle_tolerance" else self.randomise, key))
        if self.format_version == 1 and (self.joint or any(one.inside or one.goal_yaw for one in self.object)):
            return "[[joint]], inside and goal_yaw need the line format_version = 2 at the top of the file."
        if self.fingers and self.gripper not in [one.actuator for one in self.fingers]:
            return "gripper must name one of the actuators in fingers. Change it, or remove fingers."
        if len({one.joint for one in self.servos}) < len(self.servos):
            return "two servos have the same joint. Keep one."
        bases = {one.name: one.seat for one in self.object}
        for one in self.object:
            below = [one.name]
            while base := bases.get(below[-1]):
                if base in below or (base not in names and self.format_version == 1):
                    others = ", ".join(name for name in names if name not in below) or "none"
                    hint = " For a body of the model, add format_version = 2." * (base not in names)
                    return f"{below[-1]} cannot be on {base}. The objects that it could be on are: {others}.{hint}"
                below.append(base)
        return None


def _in_degrees(name: str, value: float) -> str:
    return f"{name} seems to be in degrees. Give radians: {value:g} degrees are {np.radians(value):.3g}."


def _explained(error: Any) -> str:
    keys = [key for key in error["loc"] if isinstance(key, str)]
    where = ".".join(keys)
    if error["type"] == "extra_forbidden":
        tables: dict[str, type[_Table]] = {
            "randomise": Randomise,
            "object": Object,
            "servos": Servo,
            "fingers": Finger,
            "joint": Joint,
        }
        known = tables.get(keys[0], TaskFile).model_fields
        if len(keys) > 1 and keys[-1] in TaskFile.model_fields:
            return f"{keys[-1]} belongs at the top of the file, above the first line in brackets."
        return f"there is no key {where}.{suggestion(keys[-1], known) or ' Its keys are ' + ', '.join(known) + '.'}"
    if keys[-1].endswith("_yaw") or (
        keys[0] == "joint" and keys[-1] in ("start", "goal") and error["type"] != "missing"
    ):
        return f"{where} must be a number, or the two ends of a range, as in [0, 0.5]."
    if keys[-1] in ("start", "goal") and error["loc"][-1] != keys[-1]:
        return f"{where} must be two opposite corners, as in [[0.2, -0.1, 0.02], [0.3, 0.1, 0.02]]."
    if error["type"] == "missing" and error["loc"][-1] == keys[-1]:
        return f"{where} is missing."
    return f"{where} = {error['input']!r:.80} cannot be used: {error['msg'].lower()}."
