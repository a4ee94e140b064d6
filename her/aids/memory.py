"""Shows the networks the last few steps, where actions come late or a reading lacks a velocity."""

import math
from dataclasses import dataclass
from typing import Any

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.needs import NO_CAMERA, NUMERIC_GOALS
from her.agents.hindsight.settings import HindsightSettings
from her.calibrate.probe import Measurements
from her.envs.task import Task
from her.inputs.history import History
from her.inputs.input import Input
from her.settings.fields import setting

_BOTH: dict[str, Any] = {"low": 0, "high": 100, "kept": True, "measured": True, "needs": (NO_CAMERA, NUMERIC_GOALS)}


class Memory(Aid):
    SWITCH = "remembers"

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        past_actions: int = setting(0, "recent actions that the policy remembers, for a delay", **_BOTH)
        past_readings: int = setting(0, "recent changes of the observation that the policy remembers", **_BOTH)

        @property
        def remembers(self) -> bool:
            return bool(self.past_actions or self.past_readings)

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"past_actions": found.response.delay, "past_readings": found.response.past_readings}

    @classmethod
    def summary(cls, settings: Settings) -> str:
        return f"a memory of {settings.past_actions} action(s) and {settings.past_readings} reading(s)"

    @classmethod
    def policy_inputs(cls, settings: Settings, task: Task) -> list[Input]:
        reading = sum(math.prod(task.shapes[key]) for key in ("observation", "achieved_goal"))
        return [History(settings.past_readings, settings.past_actions, reading, task.action_spec.size)]
