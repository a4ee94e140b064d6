"""Finds runs, and groups them by task and recipe."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from her.engine.comm import Communicator
from her.errors import InputError
from her.formats import config_file
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.reports.recipes import recipe_names
from her.reports.record import FINAL_FILE, Record, read_run
from her.reports.spellings import with_one_spelling
from her.tracking.metrics import FILE_NAME
from her.tracking.metrics_reader import read_metrics

Groups = dict[str, dict[str, list[Record]]]  # by task, then by recipe

_SEED_LOG = re.compile(r"seed-(\d+)\.log")  # as a sweep names it


def find_runs(folders: Iterable[Any]) -> list[Record]:
    """The runs in these folders, at any depth and behind links. What `her.train` returns serves as a folder."""
    found: dict[Path, Record] = {}
    for given in folders:
        folder = Path(given if isinstance(given, str | os.PathLike) else given.out).expanduser()
        runs = sorted(_runs_in(folder), key=lambda run: run.folder)
        if not runs:
            raise InputError(f"{folder} holds no run. Name run folders, or folders of them.")
        found |= {run.folder.resolve(): run for run in runs}
    if not found:
        raise InputError("No folder was given. Name run folders, or folders of them.")
    return list(found.values())


def group_seeds(runs: Sequence[Record]) -> Groups:
    """If a recipe has two runs with one seed, only the longer one counts."""
    by_task = collections.defaultdict(list)
    for run in with_one_spelling(runs):
        by_task[run.task].append(run)
    groups: Groups = {}
    for task, own in by_task.items():
        by_name: dict[str, dict[Any, Record]] = collections.defaultdict(dict)
        for run, name in zip(own, recipe_names(own), strict=True):
            twin = by_name[name].setdefault(run.settings["seed"], run)
            if twin is not run:
                kept, dropped = (run, twin) if run.steps > twin.steps else (twin, run)
                by_name[name][run.settings["seed"]] = kept
                _left_out(dropped.folder, f"{kept.folder} has the same recipe and seed")
        groups[task] = {name: list(seeds.values()) for name, seeds in by_name.items()}
    return groups


def _runs_in(top: Path) -> Iterator[Record]:
    if not top.is_dir():
        return
    # Links to folders already seen are skipped, or the walk would loop. A link to a parent would bring in other runs.
    seen = {top.resolve(), *top.resolve().parents}
    runs: dict[Path, Record] = {}
    logs = []
    for place, children, files in os.walk(
        top, followlinks=True, onerror=lambda error: _left_out(error.filename, error.strerror)
    ):
        folder = Path(place)
        children.sort()
        for name in list(children):
            if (target := (folder / name).resolve()) in seen:
                children.remove(name)
            seen.add(target)
        if {FILE_NAME, config_file.FILE_NAME}.intersection(files) and _is_run(folder):
            runs[folder] = read_run(folder)
        elif FILE_NAME in files:
            _left_out(folder / FILE_NAME, "it is not part of a run of her")
        elif not runs.keys() & folder.parents:  # a tracker keeps links of its own inside a run
            logs += [folder / name for name in sorted(files) if _SEED_LOG.fullmatch(name)]
            for link in (folder / name for name in files if not (folder / name).exists()):
                _left_out(link, "it is a link to nothing")
    yield from runs.values()
    yield from _failed_starts(logs, list(runs.values()))


def _is_run(folder: Path) -> bool:
    """Other tools use these file names too, so two files must fit. A run with one damaged file still counts."""
    settings: dict[str, Any] = {}
    metrics = False
    with contextlib.suppress(InputError):
        settings = config_file.read_config(folder / config_file.FILE_NAME)
    with contextlib.suppress(InputError):
        metrics = read_metrics(folder) is not None
    names_task = any(isinstance(settings.get(name), str) for name in ("env", "dataset"))
    resolved = {"simulator", "progress", "threads"} <= settings.keys()
    others = sum((folder / name).exists() for name in ("about.json", POLICY_FILE, FINAL_FILE))
    config = (folder / config_file.FILE_NAME).exists()
    return (names_task and (resolved or others > 0)) or (metrics and (config or others > 0))


def _failed_starts(logs: list[Path], runs: list[Record]) -> Iterator[Record]:
    """A sweep's seed that failed before it wrote its settings has only a log. Those beside it have its recipe."""
    for log in logs:
        folder = log.with_suffix("")
        if (folder / config_file.FILE_NAME).exists():
            continue
        if sibling := next((run for run in runs if run.folder.parent == log.parent), None):
            about = sibling.about | {"ranks": sibling.ranks}
            yield Record(folder, sibling.settings | {"seed": int(folder.name.removeprefix("seed-"))}, [], about, {})
        else:
            _left_out(folder, f"no run of its recipe has started, as {log.name} may explain")


def _left_out(path: object, reason: object) -> None:
    Communicator().note(f"note: {path} is left out: {reason}.")
