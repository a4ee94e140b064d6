"""Settles a run's settings, once. Nothing changes them afterwards."""

from typing import Any, NamedTuple

from her import algos
from her.agents.hindsight import conflicts, measured
from her.agents.hindsight.warm_start import network_settings
from her.calibrate.probe import Probe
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
    """Four layers, each over the one before: the defaults, what is measured on the task, the preset, and the user.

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
        found = {} if resumed else measured.from_task(task)
        needs = conflicts.conflicts(algorithm_settings_in(found | preset | user), task)
        for name, (needed, reason, certain) in needs.items():
            if certain and user.get(name, needed) != needed:
                raise InputError(f"{name} = {user[name]} cannot work on {task.name}, since {reason}. Leave it out.")
            if preset.pop(name, needed) != needed and name not in user:
                task.notes.append(f"note: the preset's {name} is off, since {reason}.")
            found[name] = needed
    algorithm = algorithm_settings_in(found | preset | user).for_task(task)

    played = []
    if context:
        _try_task(task, context)
    if context and hindsight and algorithm.probe and not resumed:
        given = found | preset | user
        probe = Probe(task, context, algorithm.episodes_per_cycle)
        measurements = probe.run(algorithm.goal_parts if "goal_parts" in given else None)
        found = measured.from_probe(measurements, task, given) | found
        algorithm = algorithm_settings_in(found | preset | user).for_task(task)
        played = probe.played(algorithm.action_range)
        for line in probe_report(measurements, algorithm):
            context.world.note(line)

    run = run_settings_in(preset | user)
    # What a layer left at auto, `for_task` has worked out from the task.
    before = as_table(run, algorithm_settings_in(found | preset | user))
    layers = dict.fromkeys(before, "default")
    for layer, names in (("measured", found), ("preset", preset), ("user", user)):
        layers |= dict.fromkeys(names, layer)
    layers |= {name: "measured" for name, value in as_table(algorithm).items() if before[name] == "auto" != value}
    return Resolved(run, algorithm, layers, played)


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
    idle = algorithm.idle() | (conflicts.idle(algorithm, task) if algos.is_hindsight(run.algo) else {})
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
