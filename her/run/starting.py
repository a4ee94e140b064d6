"""Sets a run up, new or resumed. Everything is checked before anything is written."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from her import algos
from her.agents.cycle import Agent
from her.engine.comm import Communicator
from her.engine.device import thread_limit
from her.engine.signals import StopSignals
from her.errors import InputError
from her.evaluation.trained import warn_of_other_versions
from her.formats import storage
from her.formats.config_file import KEPT_TASK, config_text, kept_task_file
from her.formats.storage import State
from her.policies.loading import stored_observation_spec
from her.policies.observations import ObservationSpec
from her.run import checkpoint, fingerprints, resuming
from her.run.about import read_about, write_about
from her.run.config import Config, is_from_run, known_settings, run_settings_in
from her.run.folder import CONFIG, RunFolder
from her.run.placing import place_ranks
from her.run.resolution import idle_warnings, implied_values, resolve
from her.run.tasks import recorded_period, run_task, with_task_period
from her.run.teachers import open_teachers
from her.settings.fields import as_table
from her.settings.run import RunSettings
from her.tracking import trackers
from her.user_code import plugins, trust


class Started(NamedTuple):
    settings: RunSettings
    algorithm_settings: Any
    agent: Agent
    folder: Path
    record: State  # what the checkpoint notes about the run
    finished: bool  # a resume has nothing left to train


def start(config: Config, world: Communicator, signals: StopSignals, stack: contextlib.ExitStack) -> Started:
    """`stack` closes the task and releases the folder."""

    def read() -> tuple[dict[str, Any], tuple[State, State] | None, ObservationSpec | None]:
        if not config.resume:
            given = _given(config)
            return given, None, _trained_on(given)
        stack.callback(RunFolder.reopen(config.resume).release)
        given, saved = resuming.stored_run(config, config.resume)
        return given, saved, stored_observation_spec(config.resume / checkpoint.FOLDER) if saved else _trained_on(given)

    given, saved, trained_on = world.on_rank_0(read)
    saved_run, saved_agent = saved or (None, None)
    with world.together():
        settings = run_settings_in(given)  # no preset holds what is needed to make the task and place the ranks
        signals.rank_timeout = settings.rank_timeout
        if settings.track and world.rank == 0:
            trackers.require_installed(settings.track)
        stack.enter_context(thread_limit(settings.threads))
    task = run_task(settings, config.factory, trained_on, world, stack, world.broadcast(config.kept_task))
    with world.together():
        if "period" in _chosen(config) and settings.period not in (None, period := recorded_period(settings, task)):
            raise InputError(
                f"period = {settings.period} cannot hold, since this run steps {task.name} every {period} s. "
                "Leave it out, or start a new run that gives the period only once."
            )
    context, device = place_ranks(settings, world, images=bool(task.observation_spec.images))
    with world.together():
        # A run that ended before its first checkpoint starts again, with the probe's episodes.
        resolved = resolve(given, task, context, resumed=saved is not None)
    settings, algorithm_settings, layers, played = resolved
    context = dataclasses.replace(context, budget=settings.steps)  # which may be the preset's
    for warning in idle_warnings(resolved, task, _chosen(config)):
        world.note(warning)
    teachers, taught_by = open_teachers(getattr(algorithm_settings, "teachers", []), task, world, stack)
    with world.together():
        record = resuming.checkpoint_record(settings, algorithm_settings, task, taught_by, saved_run)
    agent = algos.build(settings.algo, algorithm_settings, task, context, saved_agent, played, teachers)
    if config.resume and saved_run:
        warn_of_other_versions(saved_run["versions"], world)
        checkpoint.load_experience(config.resume, world, agent, saved_run)
    values = as_table(settings, algorithm_settings)
    finished = saved_run is not None and resuming.has_finished(values, agent.steps, saved_run)

    def write() -> Path:
        folder = config.resume
        if folder and finished and saved_run:
            resuming.require_same_protocol(folder, values, agent.steps, saved_run)
        inputs = fingerprints.of_code(values, agent.tasks, config.factory)
        inputs |= taught_by | fingerprints.of_data(values, task, resumed=saved is not None)
        if not folder:
            claimed = RunFolder.create(config.out, task.name)
            stack.callback(claimed.release)
            folder = claimed.path
        _record_trust(folder, values, world)
        if task.robot and not kept_task_file(folder):
            task.robot.keep_in(folder / KEPT_TASK)
        about = read_about(folder)
        kept = layers | about.get("layers", {}) | dict.fromkeys(config.given, "user") if about else layers
        storage.write_atomically(folder / CONFIG, config_text(values, kept).encode())
        facts: dict[str, Any] = {"layers": {name: layer for name, layer in kept.items() if name in values}}
        if not about:
            facts["function"] = config.factory and plugins.described(config.factory)
            facts["chosen"] = sorted(_chosen(config))
            facts["probed"] = sorted(name for name, layer in layers.items() if layer == "measured")
        if not saved:
            write_about(folder, **facts, ranks=world.size, inputs=inputs)
        elif not finished:
            resuming.note_changed_inputs(folder, inputs, world)
        return folder

    folder = world.on_rank_0(write)
    ranks = f"{world.size} rank{'s' * (world.size > 1)}" + f" ({context.learners} learning)" * context.split
    verb = f"Resuming at {agent.steps:,} {settings.unit}:" if config.resume else "Training"
    source = f"{'batched' if task.batched else 'stock'} simulator"
    source = f"{sum(map(len, task.recorded)):,} recorded steps" if task.recorded else source
    world.note(f"{verb} {settings.algo} on {task.name} in {folder}: {ranks}, {source}, device {device}")
    with world.together():
        task.set_values(record["task_values"])
    return Started(settings, algorithm_settings, agent, folder, record, finished)


def check_config(config: Config) -> tuple[RunSettings, dict[str, str]]:
    """Refuses what can be refused without training: the settings, the task, and how the two fit.

    Returns the run's settings, and the fingerprints of its code.
    """
    given = _given(config)
    with contextlib.ExitStack() as stack:
        task = run_task(
            run_settings_in(given), config.factory, _trained_on(given), Communicator(), stack, config.kept_task
        )
        settings = resolve(given, task).run
    if settings.track:
        trackers.require_installed(settings.track)
    for name, spec in known_settings(settings.algo).items():
        if spec.part and plugins.is_name(given.get(name)):
            plugins.load(given[name], name)
    return settings, fingerprints.of_code(given, [task], config.factory)


def _given(config: Config) -> dict[str, Any]:
    """The settings of a new run."""
    given = implied_values(config.given) | config.given
    return with_task_period(given) if "period" in _chosen(config) else given


def _trained_on(given: dict[str, Any]) -> ObservationSpec | None:
    """How the policy that a new run starts from, or its first teacher, reads observations."""
    source = given.get("init_from") or next(iter(given.get("teachers", ())), None)
    return stored_observation_spec(source) if source else None


def _record_trust(folder: Path, settings: dict[str, Any], world: Communicator) -> None:
    try:
        trust.record(folder, settings)
    except OSError as error:  # a cluster's nodes may have a read-only home
        world.note(
            f"warning: her cannot record that you trust this run's code ({error}), so opening the run "
            "will ask you to name that code. Set XDG_STATE_HOME to a folder that you can write to."
        )


def _chosen(config: Config) -> set[str]:
    """The settings that the user chose. A run's own file lists all, whether they act or not."""
    return config.typed if is_from_run(config.given) else set(config.given)
