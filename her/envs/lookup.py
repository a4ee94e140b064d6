"""From an id to an environment, or to a message that names the id to use."""

import importlib
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym

from her.envs import upstream
from her.errors import InputError, suggestion

_ROBOT_PACKAGES = ("gymnasium_robotics.envs.fetch.", "gymnasium_robotics.envs.shadow_dexterous_hand.")


def robot_ids() -> list[str]:
    """Every current Fetch and Shadow Hand id."""
    upstream.load_robotics()
    return sorted(
        env_id
        for env_id, spec in gym.registry.items()
        if re.match("Fetch|Hand", env_id)
        and str(spec.entry_point).startswith(_ROBOT_PACKAGES)
        and not _needs_mujoco_py(env_id)
    )


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    """`gymnasium.make`, with gymnasium-robotics registered and mended, and the working directory importable."""
    name = registered_name(env_id)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            return gym.make(name, **{"disable_env_checker": True} | kwargs)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise InputError(f"{env_id} cannot be made: {error}. Correct --env-kwargs.") from error
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f"{env_id} needs a package that is not installed: {error}") from error


def registered_name(env_id: str) -> str:
    """The id's name in Gymnasium's registry, after importing its module if it names one."""
    upstream.load_robotics()
    module, _, name = env_id.rpartition(":")
    if module:
        _import(module)
    if name in gym.registry and not _needs_mujoco_py(name):
        return name
    # Later versions overwrite earlier ones.
    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    newest = {_stem(spec.id): spec.id for spec in specs if not _needs_mujoco_py(spec.id)}
    prefix = f"{module}:" if module else ""
    if _stem(name) in newest:
        cause = "needs the retired mujoco-py" if name in gym.registry else "is not a registered id"
        raise InputError(f"{name} {cause}. Use {prefix}{newest[_stem(name)]}.")
    version = "" if re.search(r"-v\d+$", name) else "-v0"
    raise InputError(
        f"No task is registered as {name}.{suggestion(name + version, newest.values())} "
        "`her tasks` lists the robot tasks; name your own as module:Id, where the module registers Id."
    )


def _stem(env_id: str) -> str:
    return re.sub(r"[-_]?v\d+$|[-_ ]", "", env_id.lower())


def _needs_mujoco_py(env_id: str) -> bool:
    return "MujocoPy" in str(gym.registry[env_id].entry_point)


def _import(module: str) -> None:
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise InputError(f"{module} is not a module name. For the file tasks/arm.py, write tasks.arm:Id.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {module}: {error}. Install what is missing, or run from the folder that holds it."
        ) from error
