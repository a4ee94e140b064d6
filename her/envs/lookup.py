"""From an id to an environment, or to a message that names the id to use."""

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import pettingzoo
from pettingzoo import ParallelEnv

import her.tasks  # noqa: F401
from her.envs import atari
from her.envs.batch import OLD_GYM, VECTOR_ENV
from her.envs.rendering import has_display, offscreen_backend, select_backend
from her.errors import InputError, suggestion
from her.formats.config_file import is_task_file
from her.robots import upstream
from her.robots.camera import Camera
from her.robots.ids import looks_like_robot, needs_mujoco_py, robot_in
from her.user_code.plugins import import_user_module

# These tasks need nothing of gymnasium-robotics, which would import MuJoCo.
_WITHOUT_ROBOTICS = ("gymnasium.envs.", "her.tasks", "ale_py")


def make_env(env_id: str | os.PathLike[str], **kwargs: Any) -> Any:
    """`gymnasium.make`, with gymnasium-robotics registered and mended, and the working directory importable.

    It also takes a task file. For a PettingZoo module, it returns
    the parallel environment. A Fetch or Hand task, or a task file, also takes `camera=SIZE`.
    """
    env_id = os.fspath(env_id)
    is_robot = is_task_file(env_id) or looks_like_robot(env_id.rpartition(":")[2])
    size = kwargs.pop("camera", None) if is_robot else None
    if is_robot and kwargs.get("render_mode") and not has_display() and "mujoco" not in sys.modules:
        select_backend(window=False)  # MuJoCo's own choice needs a display
    env = make_limited(env_id, None, kwargs)
    return with_camera(env, size, env_id) if size else env


def with_camera(env: Any, size: int, name: str) -> Camera:
    robot = robot_in(env)
    if not robot:
        raise InputError(
            f"camera is for the Fetch and Hand tasks and for task files, and {name} is none. Put an image of bytes in "
            "its observation."
        )
    if env.observation_space != env.unwrapped.observation_space:
        raise InputError(f"A wrapper changes {name}'s observation before the camera. Give it with --wrapper instead.")
    return Camera(env, robot, size, offscreen_backend())


def make_limited(env_id: str, max_episode_steps: int | None, kwargs: dict[str, Any]) -> Any:
    """PettingZoo tasks take no time limit; rollouts cut their episodes."""
    if is_task_file(env_id):
        from her.arms.task.env import make_arm  # this imports MuJoCo

        return make_arm(env_id, max_episode_steps, kwargs)
    game = _parallel_game(env_id) or _registered_game(env_id)
    name = env_id if game else registered_name(env_id)
    if not game and gym.registry[name].entry_point is None:
        raise InputError(f"{env_id} is registered with a vector_entry_point alone. {VECTOR_ENV}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            if game:
                return game(**kwargs)
            make: Any = atari.make_game if atari.is_game(name, kwargs) else gym.make
            limit = {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
            return make(name, **{"disable_env_checker": True} | kwargs | limit)
    except TypeError as error:
        if "gymnasium.Env" in str(error):
            raise InputError(
                f"{env_id} is not a gymnasium.Env. {VECTOR_ENV if _is_vector(error) else OLD_GYM}"
            ) from error
        if "argument" not in str(error):
            raise
        raise InputError(f"{env_id} cannot be made: {error}. Correct --env-kwargs.") from error
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f"{env_id} needs a package that is not installed: {error}") from error


def registered_name(env_id: str) -> str:
    """The id's name in Gymnasium's registry, after importing its module if it names one."""
    module, _, name = env_id.rpartition(":")
    if module or not str(getattr(gym.registry.get(name), "entry_point", "")).startswith(_WITHOUT_ROBOTICS):
        upstream.load_robotics()
    if module:
        import_user_module(module)
    atari.register_if_named(name)
    if name in gym.registry and not needs_mujoco_py(name):
        return name
    # Later versions overwrite earlier ones.
    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    newest = {_stem(spec.id): spec.id for spec in specs if not needs_mujoco_py(spec.id)}
    prefix = f"{module}:" if module else ""
    if _stem(name) in newest:
        cause = "needs the retired mujoco-py" if name in gym.registry else "is not a registered id"
        raise InputError(f"{name} {cause}. Use {prefix}{newest[_stem(name)]}.")
    if name.startswith("simple_") and not module:
        raise InputError(f"No task is registered as {name}. For MPE2's task of that name, write mpe2:{name}.")
    version = "" if re.search(r"-v\d+$", name) else "-v0"
    # Only a slip of the finger earns a suggestion: PandaReach is another robot, not a misspelt HandReach.
    near = [known for stem, known in newest.items() if stem[:2] == _stem(name)[:2]]
    raise InputError(
        f"No task is registered as {name}.{suggestion(name + version, near, cutoff=0.8)} If a package or a file of "
        f"yours registers it, write module:Id, as in my_package:{name}. `her tasks` lists the robot tasks."
    )


def names_module(env_id: str) -> bool:
    """Whether opening this id imports a module that it names."""
    return not is_task_file(env_id) and (":" in env_id or ("." in env_id and env_id not in gym.registry))


def _parallel_game(env_id: str) -> Callable[..., Any] | None:
    """What makes the PettingZoo task `module:name` or `module.name`: a class, or a module's parallel_env."""
    module, _, name = env_id.replace(":", ".").rpartition(".")
    if not (names_module(env_id) and module and name.isidentifier()):
        return None
    upstream.load_robotics()
    package = import_user_module(module)
    if env_id.rpartition(":")[2] in gym.registry:
        return None
    found = getattr(package, name, None)
    if found is None and hasattr(package, "__path__") and importlib.util.find_spec(f"{module}.{name}"):
        found = import_user_module(f"{module}.{name}")
    if found is None and re.search(r"_v\d+$", name):  # PettingZoo's spelling of a version
        games = [game.name for game in pkgutil.iter_modules(getattr(package, "__path__", []))]
        raise InputError(f"{module} has no task {name}.{suggestion(name, games)}")
    # Never just any function: a stored config would then choose what is called, and with what.
    if isinstance(found, type) and issubclass(found, ParallelEnv):
        return found
    if name in ("env", "raw_env") and hasattr(package, "parallel_env"):
        raise InputError(f"{env_id} takes turns. Name {module}, whose parallel_env lets all agents act at once.")
    return found if name == "parallel_env" else getattr(found, "parallel_env", None)


def _registered_game(env_id: str) -> Callable[..., Any] | None:
    """The same for an id in PettingZoo's registry, which its older versions lack."""
    module, _, name = env_id.rpartition(":")
    if module:
        upstream.load_robotics()
        import_user_module(module)
    if name in gym.registry or name not in getattr(pettingzoo, "parallel_registry", ()):
        return None

    def make(**kwargs: Any) -> Any:
        try:
            return pettingzoo.make("parallel", name, **kwargs)
        except Exception as error:
            if isinstance(error.__cause__, ImportError):
                raise InputError(f"{env_id} needs a package that is not installed: {error}") from error
            raise

    return make


def _is_vector(refusal: TypeError) -> bool:
    """Gymnasium's refusal names the class that an entry point gave."""
    kinds: list[type] = [gym.vector.VectorEnv]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return any(str(kind) in str(refusal) for kind in kinds)


def _stem(env_id: str) -> str:
    return re.sub(r"[-_]?v\d+$|[-_ ]", "", env_id.lower())
