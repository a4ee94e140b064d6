"""What one run has written, read as data."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from her.formats import config_file, limits, storage
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.run.about import read_about
from her.run.config import algorithm_settings_in, preset_for, run_settings_in
from her.run.stopping import is_finished
from her.settings.fields import as_table
from her.settings.run import FACTORY, RunSettings
from her.tracking.metrics import FILE_NAME, Row
from her.tracking.metrics_reader import read_metrics
from her.user_code import plugins

FINAL_FILE = "final.json"


@dataclass(frozen=True)
class Record:
    folder: Path
    settings: dict[str, Any]
    rows: list[Row]  # none if it ended before its first evaluation
    about: dict[str, Any]
    final: dict[str, Any]  # a sweep's evaluation of the last policy, if it made one

    @property
    def task(self) -> str:
        env = str(self.settings.get("env") or self.settings.get("dataset"))
        return str(self.about.get("function") or env) if env == FACTORY else env

    @property
    def machines(self) -> set[str]:
        """Empty if the run did not note any."""
        noted = [f"{self.final['processor']}, {self.final.get('cores')} cores"] if "processor" in self.final else []
        return set(map(str, self.about.get("machines", noted)))

    @property
    def steps(self) -> int:
        """At its last evaluation."""
        return int(self.rows[-1].get("steps") or 0) if self.rows else 0

    @property
    def budget(self) -> float:
        """The steps that it was to train. If it has rows beyond config.toml's, a resume lowered that number."""
        budget = float(self.settings.get("steps", math.inf))
        return self.steps if any((row.get("steps") or 0) >= budget for row in self.rows[:-1]) else budget

    @property
    def ranks(self) -> int | None:
        return round(self.rows[-1].get("ranks") or 1) if self.rows else self.about.get("ranks")

    @property
    def inputs(self) -> dict[str, str]:
        """Checksums of the code and data that its settings name. Older runs have none."""
        return dict(self.about.get("inputs", {}))

    @property
    def evaluations(self) -> list[Row]:
        """The rows that have a score. A run on a dataset without a task has none."""
        return [row for row in self.rows if row["success_rate"] is not None or row["mean_return"] is not None]

    @property
    def finished(self) -> bool:
        return is_finished(self.steps, self.rows, self.settings | {"steps": self.budget})


def main_metric(runs: Sequence[Record]) -> str:
    """Success, unless a run that was evaluated has no success rate."""
    evaluated = [rows for run in runs if (rows := run.evaluations)]
    flagged = all(any(row["success_rate"] is not None for row in rows) for rows in evaluated)
    return "success_rate" if flagged else "mean_return"


def read_run(folder: Path) -> Record:
    settings = config_file.read_config(folder / config_file.FILE_NAME)
    final = {}
    with contextlib.suppress(OSError, ValueError, RecursionError):
        final = json.loads(storage.read_bytes(folder / FINAL_FILE, limits.CONFIG_BYTES, "final evaluation"))
    # An older run lacks the settings added since.
    settings = _defaults(str(settings.get("algo", RunSettings.algo))) | settings
    # A run that has a policy has had metrics too, so their loss is an error.
    evaluated = any(os.path.lexists(folder / name) for name in (FILE_NAME, POLICY_FILE))
    return Record(folder, settings, read_metrics(folder) if evaluated else [], read_about(folder), final)


@functools.cache
def _defaults(algo: str) -> dict[str, Any]:
    # A user's algorithm is not imported: a report reads only data.
    if plugins.is_name(algo):
        return as_table(RunSettings())
    values = preset_for({"algo": algo}, None) | {"algo": algo}
    return as_table(run_settings_in(values), algorithm_settings_in(values))
