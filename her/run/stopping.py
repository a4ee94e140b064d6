"""A run's budget, evaluations and stopping rule. A resume may change them, and the run's figures depend on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from her.tracking.metrics import Row

BUDGET = ("steps", "stop_at_success", "stop_at_return", "stop_streak")
PROTOCOL = (*BUDGET, "eval_every", "eval_episodes", "learners")


def is_finished(steps: int, rows: Sequence[Row], settings: Mapping[str, Any]) -> bool:
    """The one rule for when a run ends. `settings` are as config.toml has them."""
    return steps >= settings["steps"] or stopped_early(rows, settings)


def stopped_early(rows: Sequence[Row], settings: Mapping[str, Any]) -> bool:
    for column, name in (("success_rate", "stop_at_success"), ("mean_return", "stop_at_return")):
        if (threshold := settings.get(name, "off")) != "off":
            streak = settings["stop_streak"]
            values = [row[column] for row in rows[-streak:]]
            if len(values) == streak and all(value is not None and value >= threshold for value in values):
                return True
    return False
