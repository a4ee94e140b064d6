"""A robot that can fall learns with a part of its actions' range, since strong actions mostly throw it about."""

from typing import Any

from her.agents.hindsight.aid import Aid
from her.calibrate.probe import GENTLE, Measurements

_NEARLY_AS_FAST = 0.6  # its speed under gentle random actions, against full ones


class Gentle(Aid):
    SWITCH = "is_gentle"
    RIVAL = (("action_range", 1.0),)  # gentle actions may be fast along one axis, and stick along another

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"action_range": GENTLE} if found.gentle_speed > _NEARLY_AS_FAST else {}

    @classmethod
    def recipe(cls, found: Measurements) -> dict[str, Any]:
        """It needs an even stride, which a random action would break."""
        stride = {"random_actions": 0.05, "noise": 0.3, "action_penalty": 0.3}
        return stride | {"learning_rate": 1e-3, "updates_per_step": 0.5} if cls.from_probe(found) else {}

    @classmethod
    def summary(cls, settings: Any) -> str:
        return f"{settings.action_range:.0%} of the actions' range"
