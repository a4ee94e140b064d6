"""Names the recipes of one task's runs. Runs share a recipe if they differ only in their seed."""

import collections
import json
from collections.abc import Sequence
from typing import Any

from her.evaluation.success import IN_RUN_EPISODES
from her.reports.record import Record
from her.run.config import measured_settings
from her.run.stopping import BUDGET, PROTOCOL
from her.settings.run import CHANGEABLE, RunSettings

Recipe = dict[str, str]

_IGNORED = (CHANGEABLE | {"seed", "env"}) - {*PROTOCOL, "label"}
# A comparison is unfair if these differ, so a difference is always shown in the recipes' names.
_CONDITIONS = frozenset({"env_kwargs", "wrapper", "max_episode_steps", "camera", "dataset", *BUDGET})


def recipe_names(runs: Sequence[Record]) -> list[str]:
    """For each run: its label, or else its algorithm and preset; then what sets it apart from the others."""
    recipes = [_settings(run) for run in runs]
    _join_probed(runs, recipes)
    changed = _add_changed_inputs(runs, recipes)
    _add_ranks(runs, recipes)
    heads = [recipe["label"] or f"{recipe['algo']} {recipe['preset']}" for recipe in recipes]
    conditions = _varying(recipes) & _CONDITIONS | changed
    by_head = collections.defaultdict(list)
    for head, recipe in zip(heads, recipes, strict=True):
        by_head[head].append(recipe)
    varying = {head: _varying(own) for head, own in by_head.items()}
    names = []
    taken: dict[str, list[Recipe]] = collections.defaultdict(list)
    for head, recipe in zip(heads, recipes, strict=True):
        shown = varying[head] | {key for key in conditions if recipe.get(key) != "off"}
        name = " ".join([head, *(f"{key}={value}" for key, value in recipe.items() if key in shown)])
        # Two recipes may still read the same, as when one's file lacks a setting of a user's algorithm.
        if recipe not in taken[name]:
            taken[name].append(recipe)
        number = taken[name].index(recipe) + 1
        names.append(f"{name} #{number}" if number > 1 else name)
    return names


def _settings(run: Record) -> Recipe:
    values = {name: value for name, value in run.settings.items() if name not in _IGNORED} | {"steps": run.budget}
    if values["eval_episodes"] == "auto":
        values["eval_episodes"] = IN_RUN_EPISODES
    if values["stop_at_success"] == values["stop_at_return"] == "off":
        values["stop_streak"] = RunSettings.stop_streak  # it has no effect
    return {name: _text(value) for name, value in values.items()}


def _join_probed(runs: Sequence[Record], recipes: list[Recipe]) -> None:
    """Seeds stay one recipe if they differ only in what the probe measured, and not in what the user chose."""
    probed = collections.defaultdict(set)
    for run, recipe in zip(runs, recipes, strict=True):
        for name in recipe.keys() & set(run.about.get("probed", ())) & measured_settings():
            probed[name].add(recipe[name])
    for run, recipe in zip(runs, recipes, strict=True):
        for name in probed.keys() - set(run.about.get("chosen", ())):
            if len(probed[name]) > 1 and recipe.get(name) in probed[name]:
                recipe[name] = "auto"


def _add_changed_inputs(runs: Sequence[Record], recipes: list[Recipe]) -> set[str]:
    """Returns the names of the files and datasets of which the runs have met several versions."""
    inputs = [run.inputs for run in runs]
    changed = _varying(inputs) | {name for own in inputs for name, versions in own.items() if "+" in versions}
    for run, recipe in zip(runs, recipes, strict=True):
        own = run.inputs if "inputs" in run.about else dict.fromkeys(changed, "unknown")
        recipe |= {f"version({name})": own[name] for name in sorted(changed & own.keys())}
    return {f"version({name})" for name in changed}


def _add_ranks(runs: Sequence[Record], recipes: list[Recipe]) -> None:
    """An older run notes its ranks only at an evaluation. Without one, it joins the seeds that it resembles."""
    keys = [frozenset(recipe.items()) for recipe in recipes]
    known = {key: run.ranks for key, run in zip(keys, runs, strict=True) if run.ranks}
    for key, run, recipe in zip(keys, runs, recipes, strict=True):
        recipe["ranks"] = str(run.ranks or known.get(key, 1))


def _varying(recipes: Sequence[Recipe]) -> set[str]:
    seen = collections.defaultdict(set)
    for recipe in recipes:
        for name, value in recipe.items():
            seen[name].add(value)
    return {name for name, values in seen.items() if len(values) > 1}


def _text(value: Any) -> str:
    """Equal for equal values, however a file spelled them."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
