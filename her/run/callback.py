"""What a user's callback is given after each evaluation."""

import json
import numbers
from collections.abc import Callable
from typing import Any

from her.errors import InputError
from her.policies.policy import Policy
from her.tracking.metrics import Row

_RESERVED = ("steps", "updates", "seconds", "success_rate", "mean_return", "episodes", "ranks", "format_version")


class Progress:
    def __init__(self, rows: list[Row], policy: Policy) -> None:
        self.metrics = rows[-1]  # the new row of metrics.csv
        self.history = rows[:-1]  # the earlier ones, also from before a resume
        self.policy = policy
        self.stopped = False
        self.task_values: dict[str, Any] = {}

    def log(self, name: str, value: Any) -> None:
        """Adds a column to the new row."""
        if not isinstance(name, str) or not name.isprintable() or not name or name in _RESERVED:
            raise InputError(f"progress.log takes a one-line name other than {', '.join(_RESERVED)}, not {name!r}.")
        number = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(number, numbers.Real):
            raise InputError(f"progress.log takes one number for {name}, not {value!r}.")
        self.metrics[name] = float(number)

    def stop(self) -> None:
        """Ends the run on all ranks, after a checkpoint."""
        self.stopped = True

    def set_task(self, **values: Any) -> None:
        """Sets attributes of every copy of the task, on all ranks. A resume sets them again."""
        try:
            self.task_values |= json.loads(json.dumps(values))
        except TypeError as error:
            raise InputError(
                f"progress.set_task takes numbers, text, lists and dicts, to save them: {error}."
            ) from error


Callback = Callable[[Progress], object]
