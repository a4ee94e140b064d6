"""Reads the presets in `her/presets`."""

import fnmatch
import tomllib
from importlib import resources
from typing import Any

from her.errors import InputError, suggestion


def preset_values(family: str, preset: str, task_id: str | None) -> dict[str, Any]:
    """`family` names the algorithm's folder. `task_id` selects the preset's tables for that task."""
    folder = resources.files("her") / "presets" / family
    files = {file.name.removesuffix(".toml"): file for file in folder.iterdir()}
    if preset not in files:
        raise InputError(
            f"preset must be one of {', '.join(sorted(files))}, not {preset!r}.{suggestion(preset, files)}"
        )
    values: dict[str, Any] = {}
    for patterns, table in tomllib.loads(files[preset].read_text("utf-8")).items():
        if any(fnmatch.fnmatchcase(task_id or "", pattern) for pattern in patterns.split()):
            values |= table
    return values
