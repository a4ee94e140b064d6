"""Opens a saved policy together with a task that fits it."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from her import storage
from her.engine.comm import Communicator
from her.envs import fit
from her.envs.lookup import names_module
from her.envs.task import Factory, Task
from her.errors import InputError
from her.nets.loading import load_policy, policy_file
from her.nets.policy import Policy
from her.run.config import FACTORY, read_config
from her.run.folder import CONFIG


def open_trained(
    path: str | os.PathLike[str],
    env: str | Factory | None,
    kwargs: dict[str, Any] | None,
    ranks: Communicator,
) -> tuple[Policy, Task]:
    found: Any = None
    with ranks.together():
        if ranks.rank == 0:  # the other hosts may not see the file
            policy = load_policy(path)
            found = policy, None if env else _own_task(policy, policy_file(path))
    policy, own = ranks.broadcast(found)
    source, origin = env or own, policy.origin
    # The saved arguments belong to the saved task, in any of its versions.
    same = _family(source if isinstance(source, str) else FACTORY) == _family(origin.get("env", ""))
    kwargs = (origin.get("env_kwargs", {}) if same else {}) | (kwargs or {})
    with ranks.together():
        task = Task(source, kwargs, origin.get("max_episode_steps") if same else None)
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


def _own_task(policy: Policy, file: Path) -> str:
    env = str(policy.origin.get("env", FACTORY))
    if env == FACTORY:
        raise InputError(
            "This policy was trained on an environment factory, which a file cannot hold. "
            "Name the task with --env module:Id, or pass the factory to her.evaluate."
        )
    # Importing a module runs it. A run folder's config may ask for that; a policy file alone may not.
    for folder in file.absolute().parents[:2]:
        with contextlib.suppress(InputError):
            if read_config(folder / CONFIG).get("env") == env:
                return env
    if names_module(env):
        raise InputError(
            f"This policy names the task {env}, and opening that would import a module. "
            f"If you trust it, say so with --env {env}."
        )
    return env
