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
Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Periods = Annotated[int, Field(ge=0, le=100)]


class _Table(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Randomise(_Table, frozen=True):
    mass: Factors = (1, 1)
    friction: Factors = (1, 1)
    gain: Factors = (1, 1)
    delay: Annotated[tuple[Periods, Periods], _repeated(2), AfterValidator(_ordered)] = (0, 0)
    noise: Amount = 0


class Object(_Table, frozen=True):
    name: Name
    size: Annotated[tuple[Positive, Positive, Positive], _repeated(3)] | None = None  # the whole edges of a box to add
    start: Region
    goal: Region | None = None  # without this or `on`, it must stay where it starts
    on: str | None = None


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
    arm_start: Literal["ready", "keyframe"] = "keyframe"  # a file of version 2 has the other default
    posture: tuple[Number, ...] = ()  # of the arm's joints; it starts in the nearest one that is above the work
    fingers: Annotated[tuple[Finger, ...], Field(max_length=32)] = ()
    servos: tuple[Servo, ...] = ()
    exclude: tuple[tuple[Name, Name], ...] = ()  # pairs of bodies that do not collide
    release: tuple[Name, ...] = ()  # equalities that are turned off

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_toml(path, "task file")
        version = table.pop("format_version", 1)
        storage.check_version(path, version, FORMAT_VERSION)
        return cls.checked({"arm_start": "ready" if int(version) > 1 else "keyframe"} | table, str(path))

    def content(self) -> str:
        """For a checksum. Keys that came after `randomise` count only where used, so that older sums still hold."""
        fields = list(TaskFile.model_fields.items())
        later = fields[list(TaskFile.model_fields).index("randomise") + 1 :]
        unused = {key for key, field in later if getattr(self, key) == field.default}
        return self.model_dump_json(exclude={"model", *unused})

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
        if bool(names) == bool(self.goal):
            return "give either a goal region for the effector, or one [[object]] or more with regions of their own."
        if len(set(names)) < len(names):
            return "two objects have the same name. Give each its own."
        if names and not any(one.goal or one.on for one in self.object):
            return "no object has a goal. Give one a goal region, or name another object in its `on`."
        if self.fingers and self.gripper not in [one.actuator for one in self.fingers]:
            return "gripper must name one of the actuators in fingers. Change it, or remove fingers."
        if len({one.joint for one in self.servos}) < len(self.servos):
            return "two servos have the same joint. Keep one."
        bases = {one.name: one.on for one in self.object}
        for one in self.object:
            if one.goal and one.on:
                return f"{one.name} has both goal and on. Keep one."
            below = [one.name]
            while base := bases[below[-1]]:
                if base not in names or base in below:
                    others = ", ".join(name for name in names if name not in below) or "none"
                    return f"{below[-1]} cannot be on {base}. The objects that it could be on are: {others}."
                below.append(base)
        return None


def _explained(error: Any) -> str:
    keys = [key for key in error["loc"] if isinstance(key, str)]
    where = ".".join(keys)
    if error["type"] == "extra_forbidden":
        tables: dict[str, type[_Table]] = {"randomise": Randomise, "object": Object, "servos": Servo, "fingers": Finger}
        known = tables.get(keys[0], TaskFile).model_fields
        if len(keys) > 1 and keys[-1] in TaskFile.model_fields:
            return f"{keys[-1]} belongs at the top of the file, above the first line in brackets."
        return f"there is no key {where}.{suggestion(keys[-1], known) or ' Its keys are ' + ', '.join(known) + '.'}"
    if keys[-1] in ("start", "goal") and error["loc"][-1] != keys[-1]:
        return f"{where} must be two opposite corners, as in [[0.2, -0.1, 0.02], [0.3, 0.1, 0.02]]."
    if error["type"] == "missing" and error["loc"][-1] == keys[-1]:
        return f"{where} is missing."
    return f"{where} = {error['input']!r:.80} cannot be used: {error['msg'].lower()}."
