"""From a run's settings to its task."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from her import algos
from her.engine.comm import Communicator
from her.envs.source import Factory, Source
from her.envs.task import Task
from her.errors import InputError
from her.formats.config_file import is_task_file
from her.policies.observations import ObservationSpec
from her.run.offline import recorded_task
from her.settings.run import FACTORY, RunSettings

TASK_SETTINGS = ("env", "env_kwargs", "wrapper", "max_episode_steps", "simulator", "copies", "period")


def with_task_period(given: dict[str, Any]) -> dict[str, Any]:
    """A task file can step at any period, so the run's `period` goes over the file's."""
    if not (given.get("period") and is_task_file(given.get("env")) and not given.get("wrapper")):
        return given
    return given | {"env_kwargs": {"period": given["period"]} | given.get("env_kwargs", {})}


def recorded_period(settings: RunSettings, task: Task) -> float | None:
    """For the policy. On a task file it is the simulation's, since the arm's speeds hold only at that one."""
    return task.period if is_task_file(settings.env) and not settings.wrapper else settings.period or task.period


def open_task(
    settings: RunSettings, factory: Factory | None, trained_on: ObservationSpec | None, kept_file: Path | None = None
) -> Task:
    if settings.env == FACTORY and factory is None:
        raise InputError("This config comes from a run on an environment factory. Name the task with --env.")
    source = Source(
        factory or settings.env,
        settings.env_kwargs,
        settings.max_episode_steps,
        settings.wrapper,
        settings.camera,
        kept_file,
    )
    task = Task(source, settings.simulator == "stock", settings.copies, algos.is_hindsight(settings.algo), trained_on)
    if settings.stop_at_success is not None and np.isnan(task.random_episodes(1, task.horizon)[0].success).all():
        raise InputError(
            f"stop_at_success needs a success flag, and {task.name} reports none. "
            "Put is_success in the info of its steps, or leave the setting out."
        )
    return task


def run_task(
    settings: RunSettings,
    factory: Factory | None,
    trained_on: ObservationSpec | None,
    world: Communicator,
    stack: contextlib.ExitStack,
    kept_file: Path | None = None,
) -> Task:
    """With the episodes of its dataset, if it has one. `stack` closes it."""
    with world.together():
        if settings.dataset:
            _require_offline(settings, world)
        task = (
            stack.enter_context(contextlib.closing(open_task(settings, factory, trained_on, kept_file)))
            if settings.env
            else None
        )
    if settings.dataset:
        return recorded_task(settings.dataset, task, algos.is_hindsight(settings.algo), trained_on, world)
    assert task
    return task


def _require_offline(settings: RunSettings, world: Communicator) -> None:
    if not (algos.is_hindsight(settings.algo) or settings.algo in ("ddpg", "dqn")):
        raise InputError(f"{settings.algo} cannot learn from a dataset. Use ddpg-her, td3, sac, tqc, ddpg or dqn.")
    if (settings.learners or world.size) < world.size:
        raise InputError("A run on a dataset plays no episodes, so every rank learns. Leave out --learners.")
    for name in ("env_kwargs", "wrapper", "max_episode_steps", "camera", "stop_at_success", "stop_at_return"):
        if not settings.env and getattr(settings, name) not in (None, [], {}):
            raise InputError(f"{name} needs a task to evaluate on. Name one with --env, or leave the setting out.")
