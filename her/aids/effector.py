"""The effector is the part of the robot that touches the object. Several aids build on knowing where it is."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NO_CAMERA, NUMERIC_GOALS, ONE_OBJECT, Need, idle_if
from her.aids.shown import ShownGoal
from her.calibrate.probe import Measurements
from her.envs.task import Task
from her.errors import InputError
from her.inputs.input import Input
from her.inputs.state import EffectorOffset
from her.settings.fields import setting

KNOWN_COLUMNS = idle_if(lambda settings: not settings.effector_columns, "the effector's columns are not known")
_LEARNABLE = Need(
    lambda settings, task: settings.learns_effector and ONE_OBJECT.lacks(settings, task),
    "an effector can be learnt for one object only",
)


class Effector(Aid):
    @dataclass(frozen=True)
    class Settings(ShownGoal.Settings):
        effector: list[int] | str | None = setting(
            None,
            "turns on reach-first: the observation's column for each of the goal's first axes, as 0,1,2 or 0.., "
            "or learnt",
            low=0,
            unset="off",
            words=r"learnt|\d+\.\.",
            measured=True,
            needs=(NUMERIC_GOALS, _LEARNABLE),
        )
        effector_offset: bool = setting(
            True,
            "give the networks the offset from the effector to the achieved goal",
            needs=(NO_CAMERA._replace(instead=False),),
        )

        @property
        def effector_columns(self) -> list[int]:
            return self.effector if isinstance(self.effector, list) else []

        @property
        def learns_effector(self) -> bool:
            return self.effector == "learnt"

        @property
        def offset_columns(self) -> list[int]:
            return self.effector_columns if self.effector_offset else []

        def kept(self) -> dict[str, Any]:
            columns = self.offset_columns
            return super().kept() | {"effector_offset": bool(columns)} | ({"effector": columns} if columns else {})

        def for_task(self, task: Task) -> Self:
            observation, size = math.prod(task.shapes["observation"]), self.goal_kind(task).part_size
            effector = self.effector or None
            if isinstance(effector, str) and not self.learns_effector:
                effector = [int(effector.rstrip(".")) + axis for axis in range(min(size, 3))]
            if isinstance(effector, list) and (len(effector) > size or max(effector) >= observation):
                raise InputError(
                    f"effector must be at most {size} columns, each below {observation}, not {effector}. "
                    "Correct it, or leave it to the probe."
                )
            return dataclasses.replace(super().for_task(task), effector=effector)

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"effector": list(found.effector) if found.effector else None}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        if columns := settings.effector_columns:
            return f"the effector in columns {', '.join(map(str, columns))}"
        return "an effector that is learnt from contacts" if settings.effector else "no effector"

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        return [EffectorOffset(settings.offset_columns, settings.near_distance)] if settings.offset_columns else []
