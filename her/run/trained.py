"""Opens a saved policy together with a task that fits it."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import Any

from her import plugins, storage
from her.engine.comm import Communicator
from her.envs import fit
from her.envs.lookup import names_module
from her.envs.task import Factory, Task
from her.errors import InputError
from her.policies.loading import load_policy, policy_file
from her.policies.policy import Policy
from her.run import checkpoint
from her.run.config import FACTORY, read_config
from her.run.folder import CONFIG


def open_trained(
    path: str | os.PathLike[str],
    env: str | Factory | None,
    kwargs: dict[str, Any] | None,
    ranks: Communicator,
    wrapper: Any = None,
) -> tuple[Policy, Task]:
    """The task is one stock instance, so that an episode follows from its seed whatever the rank count."""
    named = None if wrapper is None else plugins.names_of(wrapper)
    found: Any = None
    with ranks.together():
        if ranks.rank == 0:  # the other hosts may not see the file
            policy = load_policy(path)
            found = policy, _run_settings(policy_file(path))
    policy, run = ranks.broadcast(found)
    origin = policy.origin
    with ranks.together():
        source = env or _own_task(origin, run)
        # The saved arguments belong to the saved task, in any of its versions.
        same = _family(source if isinstance(source, str) else FACTORY) == _family(origin.get("env", ""))
        kwargs = (origin.get("env_kwargs", {}) if same else {}) | (kwargs or {})
        wrappers = _own_wrappers(origin, run) if named is None else named
        task = Task(source, kwargs, origin.get("max_episode_steps") if same else None, True, wrappers, copies=1)
        fit.require_fit(task, policy)
    if isinstance(source, str) and origin.get("env") not in (source, FACTORY):
        ranks.note(f"warning: this policy was trained on {origin.get('env')} and now runs on {source}.")
    warn_of_other_versions(origin.get("versions", {}), ranks)
    return policy, task


def warn_of_other_versions(saved: dict[str, str], ranks: Communicator) -> None:
    installed = storage.package_versions()
    for package in ("mujoco", "gymnasium-robotics"):
        if package in saved and saved[package] != installed.get(package):
            ranks.note(
                f"warning: trained with {package} {saved[package]}, but {installed.get(package)} is installed. "
                "The physics may differ, and the success rate with it."
            )


def _family(env_id: str) -> str:
    return re.sub(r"^.*:|-v\d+$", "", env_id)


def _run_settings(file: Path) -> dict[str, Any]:
    """The config of the run that this policy file is part of, if any.

    Importing a module runs it. A run folder's config may ask for that; a policy file alone may not.
    """
    folder = file.absolute().parent
    if folder.name == checkpoint.FOLDER and (folder / checkpoint.RUN_FILE).is_file():
        folder = folder.parent
    with contextlib.suppress(InputError):
        return read_config(folder / CONFIG)
    return {}


def _own_task(origin: dict[str, Any], run: dict[str, Any]) -> str:
    env = str(origin.get("env", FACTORY))
    if env == FACTORY:
        raise InputError(
            "This policy was trained on an environment factory, which a file cannot hold. "
            "Name the task with --env module:Id, or pass the factory to her.evaluate."
        )
    if names_module(env) and run.get("env") != env:
        raise InputError(
            f"This policy names the task {env}, and opening that would import a module. "
            f"If you trust it, say so with --env {env}."
        )
    return env


def _own_wrappers(origin: dict[str, Any], run: dict[str, Any]) -> list[str]:
    names = list(map(str, origin.get("wrapper", [])))
    if run.get("wrapper") != names and not all(map(plugins.is_local, names)):
        flags = " ".join(f"--wrapper {shlex.quote(name)}" for name in names)
        raise InputError(
            f"This policy was trained with wrappers, and opening them would import a module. "
            f"If you trust them, say so with {flags}."
        )
    return names
