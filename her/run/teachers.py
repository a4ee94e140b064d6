"""Opens finished runs, with their critics and replay, for `her distil` to learn from."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from her import algos
from her.agents.teaching import Teacher
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs import fit
from her.envs.task import Task
from her.errors import InputError
from her.formats.config_file import kept_task_file
from her.run import checkpoint, fingerprints
from her.run.config import algorithm_settings_in, run_settings_in
from her.run.folder import CONFIG, RunFolder
from her.run.resuming import stored_settings
from her.run.tasks import TASK_SETTINGS, open_task
from her.settings.run import FACTORY


class _Quiet(Communicator):
    """A teacher's notes were given when it trained."""

    def note(self, message: str) -> None:
        pass


def task_values(folders: Sequence[str]) -> dict[str, Any]:
    """The student's own task is its first teacher's."""
    if len(folders) < 2:
        raise InputError("Distilling takes two or more finished runs: her distil RUN RUN... --out DIR.")
    stored = _stored(Path(folders[0]).expanduser())
    return {name: stored[name] for name in TASK_SETTINGS if name in stored}


def open_teachers(
    folders: Sequence[str], task: Task, world: Communicator, stack: contextlib.ExitStack
) -> tuple[list[Teacher], dict[str, str]]:
    """Every rank gets each one whole, and their checksums by folder. `stack` closes their tasks."""
    found = world.on_rank_0(lambda: [(_stored(Path(name)), *_checkpoint(Path(name))) for name in folders])
    teachers: list[Teacher] = []
    checksums = {}
    for name, (stored, saved_run, saved) in zip(folders, found, strict=True):
        with world.together():
            own = stack.enter_context(
                contextlib.closing(
                    open_task(run_settings_in(stored), None, task.observation_spec, kept_task_file(Path(name)))
                )
            )
            if differences := fit.misfits(task, own.observation_spec, own.action_specs):
                raise InputError(
                    f"{name} has other spaces than {folders[0]}: {', '.join(differences)}. Name runs of one task."
                )
            if own.observation_spec.images or own.observation_spec.form == "image":
                raise InputError(f"{name} learnt from images, and a student takes state vectors. Leave it out.")
            task.horizon = max(task.horizon, own.horizon)  # the student's replay must hold any teacher's episode
            context = Context(_Quiet(), 1, torch.device("cpu"), stored["seed"])
            agent = algos.build(stored["algo"], algorithm_settings_in(stored).for_task(own), own, context, saved)
        checkpoint.load_experience(Path(name), world, agent, saved_run)
        assert isinstance(agent, Teacher)
        teachers.append(agent)
        physics = [stored.get(setting) for setting in ("env", "env_kwargs", "wrapper", "max_episode_steps")]
        checksums[name] = fingerprints.of_state(saved, physics)
    return teachers, checksums


def _stored(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is no run folder, so it has no replay. Name the folder that `her train` wrote.")
    # Teachers differ in their code, so the student's flags cannot name it.
    stored = stored_settings(folder, {}, f"her train --resume {shlex.quote(str(folder))}")
    if not (algos.is_hindsight(stored["algo"]) or hasattr(algos.find(stored["algo"]), "actions_and_values")):
        raise InputError(
            f"{folder} is a run of {stored['algo']}, which keeps no replay with a Q to ask. "
            "Name runs of ddpg-her, td3, sac, tqc, ddpg or dqn."
        )
    if stored.get("dataset"):
        raise InputError(f"{folder} learnt from a dataset, and has no replay. Continue it online with --init-from.")
    if stored["env"] == FACTORY:
        raise InputError(
            f"{folder} trained on a function, which cannot be opened again. Train it with --env module:Id."
        )
    return stored


def _checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if RunFolder.in_use(folder):
        raise InputError(f"{folder} is still training. Wait for it to finish.")
    saved = checkpoint.load(folder)
    if saved is None or not checkpoint.has_replay(folder, saved[0]):
        raise InputError(f"{folder} has no replay: its checkpoint folder is missing or not whole. Train it again.")
    return saved
