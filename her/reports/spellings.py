"""Gives a file one name in all runs, whether they called it reach.toml, ./reach.toml or by its absolute path."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from her.reports.record import Record


def with_one_spelling(runs: Sequence[Record]) -> list[Record]:
    """Two paths name one file if they end in the same name and have the same checksum.

    The paths alone cannot tell, since the runs may have been started in different folders.
    """
    paths = collections.defaultdict(set)
    checksums = collections.defaultdict(set)
    for run in runs:
        for spelling, checksum in run.inputs.items():
            path = PurePath(spelling)
            paths[path.name, checksum].add(str(path))
            checksums[str(path)].add(checksum)

    def best(spelling: str, checksum: str) -> str:
        # A path that also names another file comes last.
        return min(paths[PurePath(spelling).name, checksum], key=lambda one: (len(checksums[one]) > 1, len(one), one))

    respelt = []
    for run in runs:
        names = {spelling: best(spelling, checksum) for spelling, checksum in run.inputs.items()}
        inputs = {"inputs": {names[spelling]: checksum for spelling, checksum in run.inputs.items()}} if names else {}
        respelt.append(dataclasses.replace(run, settings=_renamed(run.settings, names), about=run.about | inputs))
    return respelt


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(one, names) for key, one in value.items()}
    if isinstance(value, list):
        return [_renamed(one, names) for one in value]
    return names.get(value, value) if isinstance(value, str) else value
