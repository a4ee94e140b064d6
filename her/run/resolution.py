"""Settles a run's settings, once. Nothing changes them afterwards."""

import dataclasses
from typing import Any, NamedTuple

from her import aids, algos
from her.agents.hindsight import measured, needs, scaling
from her.agents.hindsight.warm_start import network_settings
from her.calibrate.probe import Measurements, Probe
from her.diagnosis.probe_report import probe_report
from her.diagnosis.task_faults import task_warnings
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.policies.goal_policy import GoalPolicy
from her.policies.loading import load_policy
from her.robots.ids import looks_like_robot
from her.run import teachers
from her.run.config import algorithm_settings_in, preset_for, run_settings_in
from her.settings.fields import as_table
from her.settings.run import RunSettings

_OFFLINE_BUDGET = {"steps": 20_000, "eval_every": 2_000}  # updates


class Resolved(NamedTuple):
    run: RunSettings
    algorithm: Any
    layers: dict[str, str]  # for each setting, the layer that its value came from
    played: list[list[Episode]]  # this rank's episodes of the probe's cycles


def resolve(user: dict[str, Any], task: Task, context: Context | None = None, resumed: bool = False) -> Resolved:
    """Five layers, each over the one before: defaults, what is measured, the preset, the ranks' share, and the user.

    Without a context it refuses what does not fit, but plays no probe. A resume has all its values in `user`.
    """
    hindsight = algos.is_hindsight(user.get("algo", RunSettings.algo))
    preset: dict[str, Any] = {}
    found: dict[str, Any] = {}
    if not resumed:
        # Offline, a task only evaluates, so its preset does not apply.
        preset = preset_for(user, None) | _OFFLINE_BUDGET if task.recorded else preset_for(user, _preset_id(task))
    if hindsight:
        fit.require(task, "Hindsight", actions="continuous", goals=True)
    else:
        algorithm_settings_in(preset | user).for_task(task)
    if context:
        _try_task(task, context)
    played: list[list[Episode]] = []
    if hindsight and not resumed:
        found, played = _measured_layer(preset, user, task, context)
    algorithm = algorithm_settings_in(found | preset | user).for_task(task)
    fitted: dict[str, Any] = {}
    if hindsight and context and not (resumed or task.recorded):
        fitted = scaling.for_ranks(algorithm, context, user)
        algorithm = dataclasses.replace(algorithm, **fitted)

    run = run_settings_in(preset | user)
    # What a layer left at auto, `for_task` has worked out from the task.
    before = as_table(run, algorithm_settings_in(found | preset | user))
    layers = dict.fromkeys(before, "default")
    for layer, names in (("measured", found), ("preset", preset), ("user", user)):
        layers |= dict.fromkeys(names, layer)
    layers |= {name: "measured" for name, value in as_table(algorithm).items() if before[name] == "auto" != value}
    return Resolved(run, algorithm, layers | dict.fromkeys(fitted, "ranks"), played)


def _measured_layer(
    preset: dict[str, Any], user: dict[str, Any], task: Task, context: Context | None
) -> tuple[dict[str, Any], list[list[Episode]]]:
    """Its values, with which every setting has what it needs, and the probe's episodes.

    A setting that lacks something is refused if it is the user's. Any other is turned off, and leaves `preset`.
    """
    known = measured.from_task(task)
    for aid in aids.available(user.get("aid", ())):
        known |= aid.from_task(task)
    settings = algorithm_settings_in(known | preset | user)
    probe = measurements = None
    if context and settings.probe and not needs.lacking(settings, task, ["probe"]):
        cycle = settings.for_task(task)
        cycle = dataclasses.replace(cycle, **scaling.for_ranks(cycle, context, user))
        probe = Probe(task, context, cycle.episodes_per_cycle)
        measurements = probe.run(known | preset | user)
    while True:  # turning one setting off may change what is measured for another
        found = (_from_probe(measurements, known | preset | user) if measurements else {}) | known
        settings = algorithm_settings_in(found | preset | user)
        doubted = needs.lacking(settings, task, preset.keys() - user.keys(), "to-presets")
        if not (lacking := doubted | needs.lacking(settings, task, vars(settings))):
            break
        for name, (_, reason, _, instead) in lacking.items():
            if name in user:
                raise InputError(f"{name} = {user[name]} cannot work on {task.name}, since {reason}. Leave it out.")
            if preset.pop(name, instead) != instead and context:
                context.world.note(f"note: the preset's {name} is off, since {reason}.")
            known[name] = instead
    if not (context and probe and measurements):
        return found, []
    for line in probe_report(measurements, settings.for_task(task)):
        context.world.note(line)
    return found, probe.played(settings.action_range)


def _from_probe(measurements: Measurements, given: dict[str, Any]) -> dict[str, Any]:
    values = measured.from_probe(measurements)
    for aid in aids.available(given.get("aid", ())):
        values |= aid.from_probe(measurements)
    turned_on = aids.turned_on(algorithm_settings_in(values | given))
    for aid in turned_on:
        values |= aid.recipe(measurements)
    on_trial = (aid for aid in turned_on if aid.RIVAL and aid.RIVAL[0][0] not in given)
    if without := dict(pair for aid in on_trial for pair in aid.RIVAL):
        other = _from_probe(measurements, without | given) | without
        ours, theirs = (as_table(algorithm_settings_in(own | given)) for own in (values, other))
        values["rival"] = {name: value for name, value in theirs.items() if value != ours[name]}
    return values


def implied_values(given: dict[str, Any]) -> dict[str, Any]:
    """What the user implies by naming a policy to start from, or teachers."""
    if given.get("algo") == "distil":
        return teachers.task_values(given.get("teachers", []))
    if not given.get("init_from"):
        return {}
    policy = load_policy(given["init_from"], actor=given.get("actor"))
    values = {name: policy.origin[name] for name in ("camera",) if name in policy.origin}
    if isinstance(policy, GoalPolicy) and algos.is_hindsight(given.get("algo", RunSettings.algo)):
        values |= network_settings(policy)
    return values


def idle_warnings(resolved: Resolved, task: Task, given: set[str]) -> list[str]:
    """For each of the given settings that is not at its default, though it cannot act."""
    run, algorithm, *_ = resolved
    idle = {name: need.reason for name, need in needs.lacking(algorithm, task, given, "to-warn").items()}
    idle |= algorithm.idle()
    if run.stop_at_success is None and run.stop_at_return is None:
        idle["stop_streak"] = "there is neither stop_at_success nor stop_at_return"
    if run.device == "cpu":
        idle |= dict.fromkeys(("cuda_graphs", "cuda_aware_mpi"), "the device is cpu")
    values = as_table(run, algorithm)
    defaults = as_table(RunSettings(), type(algorithm)())
    changed = [name for name in idle if name in given and values[name] != defaults[name]]
    return [f"warning: {name} has no effect, since {idle[name]}." for name in changed]


def _try_task(task: Task, context: Context) -> None:
    """Plays a few steps, once the task is known to fit the algorithm."""
    if task.playable:
        task.test_copies()
    for note in task.notes + (task_warnings(task) if task.playable else []):
        context.world.note(note)


def _preset_id(task: Task) -> str | None:
    """A built-in robot keeps its preset however it is named or wrapped. A task only named like one gets none."""
    if task.robot:
        return task.robot.id
    return task.name if task.source.is_named and not looks_like_robot(task.name) else None
