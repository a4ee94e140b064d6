"""Opens a saved policy together with a task that fits it."""

import contextlib
import os
import re
from typing import Any

import gymnasium as gym

from her.engine.comm import Communicator
from her.envs import fit
from her.envs.lookup import names_module
from her.envs.source import Factory, Source
from her.envs.task import Task
from her.errors import InputError
from her.formats import storage
from her.formats.config_file import is_task_file, kept_task_file
from her.policies.loading import load_policy
from her.policies.policy import Policy
from her.robots.ids import robot_in
from her.settings.fields import specs
from her.settings.run import FACTORY, RunSettings
from her.user_code import plugins, trust


def open_trained(
    path: Policy | str | os.PathLike[str],
    env: str | Factory | gym.Env | None,
    kwargs: dict[str, Any] | None,
    ranks: Communicator,
    wrapper: Any = None,
    actor: Any = None,
) -> tuple[Policy, Task]:
    """The task is one stock instance, so that an episode follows from its seed whatever the rank count."""
    folder = getattr(path, "out", None)
    found: Any = None
    path = getattr(path, "policy", path)  # what `her.train` returns stands for its last policy
    built = hasattr(env, "step") and not isinstance(env, type)
    with ranks.together():
        if not isinstance(path, Policy | str | os.PathLike):
            raise InputError(f"The policy must be a path, or what her.load_policy returns, not {type(path).__name__}.")
        if ranks.rank == 0:  # the other hosts may not see the file
            found = path if isinstance(path, Policy) else load_policy(path, actor=actor)
            _require_trust(found, own_task=env is None, own_wrappers=wrapper is None and not built)
    policy = ranks.broadcast(found)
    origin = policy.origin
    with ranks.together():
        if built and kwargs:
            raise InputError("env_kwargs cannot reach an environment that is already built. Leave them out.")
        source = _lent(env) if built else _own_task(policy) if env is None else env
        if not (isinstance(source, str) or callable(source)):
            raise InputError(f"env must be an id, an environment or a function, not {type(source).__name__}.")
        # The saved arguments belong to the saved task, in any of its versions.
        same = _family(source if isinstance(source, str) else FACTORY) == _family(origin.get("env", ""))
        kwargs = (origin.get("env_kwargs", {}) if same and not built else {}) | (kwargs or {})
        if wrapper is not None:
            wrappers = specs(RunSettings)["wrapper"].parse(wrapper)
        else:  # a built environment is taken as it is
            wrappers = [] if built else _own_wrappers(policy)
        limit = origin.get("max_episode_steps") if same else None
        images = bool(policy.observation_spec.images)
        folder = folder or (policy.file and policy.file.parent)
        kept = kept_task_file(folder) if folder and env is None else None
        if env is None and is_task_file(source) and not kept:
            _require_unedited(origin, ranks)
        made = Source(source, kwargs, limit, wrappers, _camera(policy), kept, built)
        task = Task(made, stock=True, copies=1, images=images, trained_on=policy.observation_spec)
        fit.require_fit(task, policy)
    if isinstance(source, str) and origin.get("env") not in (source, FACTORY, ""):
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


def _require_unedited(origin: dict[str, Any], ranks: Communicator) -> None:
    """A policy outside its run's folder has no copy of its task file, and the original may have been edited."""
    file = origin["env"]
    remedy = f"Name the run's folder, which keeps the task as it was, or give --env {file} to use the file as it is."
    if "task_checksum" not in origin:
        ranks.note(f"warning: this policy is too old to tell whether {file} has changed since its training. {remedy}")
        return
    with contextlib.closing(Source(file, origin.get("env_kwargs", {})).make()) as env:
        robot = robot_in(env)
        if not robot or robot.checksum() != origin["task_checksum"]:
            raise InputError(f"{file} or its model has changed since this policy was trained. {remedy}")


def _camera(policy: Policy) -> int | None:
    size = policy.origin.get("camera")
    return None if size is None else specs(RunSettings)["camera"].parse(size)


def _family(env_id: str) -> str:
    return re.sub(r"^.*:|-v\d+$", "", env_id)


def _lent(env: Any) -> Factory:
    def environment() -> Any:
        return env

    return environment


def _require_trust(policy: Policy, own_task: bool, own_wrappers: bool) -> None:
    """For the stored names that the user's arguments do not replace."""
    env = str(policy.origin.get("env", FACTORY))
    names = {"env": env if own_task and names_module(env) else None}
    if policy.file:
        trust.require_for_policy(policy.file, names | {"wrapper": _own_wrappers(policy) if own_wrappers else None})


def _own_task(policy: Policy) -> str | Factory:
    env = str(policy.origin.get("env", FACTORY))
    if not env:
        raise InputError("This policy was learnt from a dataset alone. Name the task to play with --env.")
    if env == FACTORY and policy.function:
        return plugins.load(policy.function, "env")
    if env == FACTORY:
        raise InputError(
            "This policy was trained on an environment factory, which a file cannot hold. "
            "Name the task with --env module:Id, or pass the factory as env= in Python."
        )
    return env


def _own_wrappers(policy: Policy) -> list[str]:
    return list(map(str, policy.origin.get("wrapper", [])))
