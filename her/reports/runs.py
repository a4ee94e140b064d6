"""Finds runs, and groups them by task and recipe. Runs share a recipe if they differ only in their seed."""

import collections
import contextlib
import functools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from her import config_file, limits, plugins, storage
from her.agents.hindsight.recipe import MEASURED
from her.engine.comm import Communicator
from her.errors import InputError
from her.run.config import CHANGEABLE, FACTORY, RunSettings, resolve
from her.run.metrics import FILE_NAME, Row
from her.run.metrics_reader import read_metrics
from her.run.outputs import read_about
from her.settings import as_table

FINAL_FILE = "final.json"
BUDGET = frozenset({"steps", "stop_at_success", "stop_at_return"})

Groups = dict[str, dict[str, list["Record"]]]  # by task, then by recipe


@dataclass(frozen=True)
class Record:
    folder: Path
    settings: dict[str, Any]
    rows: list[Row]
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
    def finished(self) -> bool:
        settings = self.settings
        latest = self.rows[-int(settings["stop_streak"]) :]
        stops = {"success_rate": settings["stop_at_success"], "mean_return": settings["stop_at_return"]}
        return (self.rows[-1]["steps"] or 0) >= float(settings["steps"]) or any(
            threshold != "off"
            and len(latest) == settings["stop_streak"]
            and all((value := row[name]) is not None and value >= threshold for row in latest)
            for name, threshold in stops.items()
        )


def read_run(folder: Path) -> Record:
    settings = config_file.read_config(folder / config_file.FILE_NAME)
    final = {}
    with contextlib.suppress(OSError, ValueError, RecursionError):
        final = json.loads(storage.read_bytes(folder / FINAL_FILE, limits.CONFIG_BYTES, "final evaluation"))
    # An older run lacks the settings added since.
    settings = _defaults(str(settings.get("algo", RunSettings.algo))) | settings
    return Record(folder, settings, read_metrics(folder), read_about(folder), final)


def find_runs(folders: Iterable[Any]) -> list[Record]:
    """The runs in these folders, at any depth. What `her.train` returns serves as a folder."""
    found: dict[Path, Record] = {}
    for given in folders:
        folder = Path(given if isinstance(given, str | os.PathLike) else given.out).expanduser()
        runs = [run for path in sorted(folder.rglob(FILE_NAME)) if (run := read_run(path.parent)).rows]
        if not runs:
            raise InputError(f"{folder} holds no run with an evaluation. Name run folders, or folders of them.")
        found |= {run.folder.resolve(): run for run in runs}
    if not found:
        raise InputError("No folder was given. Name run folders, or folders of them.")
    return list(found.values())


def group_seeds(runs: Sequence[Record], also: frozenset[str] = frozenset()) -> Groups:
    """`also` names further settings that set recipes apart. A seed that is there twice counts once."""
    by_task = collections.defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    groups: Groups = {}
    for task, own in by_task.items():
        by_name: dict[str, dict[Any, Record]] = collections.defaultdict(dict)
        for run, name in zip(own, _names(_recipes(own, also)), strict=True):
            twin = by_name[name].setdefault(run.settings["seed"], run)
            if twin is not run:
                kept, dropped = (
                    (run, twin) if (run.rows[-1]["steps"] or 0) > (twin.rows[-1]["steps"] or 0) else (twin, run)
                )
                by_name[name][run.settings["seed"]] = kept
                Communicator().note(f"note: {dropped.folder} is left out: {kept.folder} has the same recipe and seed.")
        groups[task] = {name: list(seeds.values()) for name, seeds in by_name.items()}
    return groups


@functools.cache
def _defaults(algo: str) -> dict[str, Any]:
    # A user's algorithm is not imported: a report reads only data.
    table = as_table(RunSettings()) if plugins.is_name(algo) else as_table(*resolve({"algo": algo}, None))
    # A run from before these had no images and no dataset, and so their auto is 0.
    return table | {name: 0 for name in ("image_shift", "data_weight") if name in table}


def _recipes(runs: Sequence[Record], also: frozenset[str]) -> list[dict[str, str]]:
    ignored = (CHANGEABLE | {"seed", "env"}) - also - {"label", "learners"}
    recipes = []
    for run in runs:
        values = {name: value for name, value in run.settings.items() if name not in ignored}
        values["ranks"] = round(run.rows[-1].get("ranks") or 1)
        recipes.append({name: _text(value) for name, value in values.items()})
    # What the probe measures may differ a little between seeds, and that makes no other recipe.
    probed = collections.defaultdict(set)
    for run, recipe in zip(runs, recipes, strict=True):
        for name in recipe.keys() & set(run.about.get("probed", ())) & MEASURED:
            probed[name].add(recipe[name])
    varying = {name: values for name, values in probed.items() if len(values) > 1}
    return [recipe | {name: "auto" for name in varying if recipe.get(name) in varying[name]} for recipe in recipes]


def _names(recipes: list[dict[str, str]]) -> list[str]:
    """A label, or else the algorithm and preset; then the settings that vary among the runs that share that."""
    heads = [recipe["label"] or f"{recipe['algo']} {recipe['preset']}" for recipe in recipes]
    seen: dict[str, dict[str, set[str]]] = collections.defaultdict(lambda: collections.defaultdict(set))
    for head, recipe in zip(heads, recipes, strict=True):
        for name, value in recipe.items():
            seen[head][name].add(value)
    return [
        " ".join([head, *(f"{name}={value}" for name, value in recipe.items() if len(seen[head][name]) > 1)])
        for head, recipe in zip(heads, recipes, strict=True)
    ]


def _text(value: Any) -> str:
    """Equal for equal values, however a file spelled them."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
