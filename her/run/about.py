"""about.json: what a run notes beside its settings."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from her.engine.device import processor_name
from her.formats import storage
from her.run.commit import UNKNOWN, commit

ABOUT_FILE = "about.json"
ABOUT_VERSION = 1


def read_about(folder: Path) -> dict[str, Any]:
    """What a run noted beside its settings. Older runs have nothing."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        about = json.loads(storage.read_bytes(folder / ABOUT_FILE, 2**20, "run's description"))
        return about if isinstance(about, dict) else {}
    return {}


def write_about(folder: Path, **facts: Any) -> None:
    """Adds facts, this machine and her's commit. A run that is resumed with another of either names both."""
    before = read_about(folder)
    commits = str(before.get("commit", UNKNOWN)).split("+") if before else []
    about: dict[str, Any] = {"format_version": ABOUT_VERSION} | before | facts
    about["commit"] = "+".join(dict.fromkeys([*commits, commit()]))
    machine = f"{processor_name()}, {os.cpu_count()} cores"
    about |= {"machines": sorted({*about.get("machines", []), machine}), "versions": storage.package_versions()}
    storage.write_atomically(folder / ABOUT_FILE, json.dumps(about, indent=1).encode() + b"\n")
