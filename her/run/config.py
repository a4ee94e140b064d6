"""A run's settings, from flags, a config file and a preset, in that order of rank."""

import dataclasses
import fnmatch
import json
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import tomli_w

from her import algos, plugins, storage
from her.errors import InputError, suggestion
from her.settings import Spec, as_table, parse_all, setting, specs

FORMAT_VERSION = 2
FACTORY = "<factory>"  # stands for a Python callable, which no file can hold


@dataclass(frozen=True)
class RunSettings:
    env: str = setting("", "a Gymnasium id, module:Id for your own task, or a PettingZoo module")
    env_kwargs: dict[str, Any] = setting({}, "keyword arguments for the task")
    wrapper: list[str] = setting([], "module:Name of a wrapper for the task; repeat it for several, innermost first")
    max_episode_steps: int | None = setting(None, "time limit; auto is the task's own", low=1)
    algo: Literal["ddpg-her", "td3", "sac", "tqc", "ppo", "reinforce", "ddpg", "dqn", "hdqn", "maddpg"] = setting(
        "ddpg-her", "the algorithm"
    )
    preset: str = setting("default", "the recipe: default or paper")
    steps: int = setting(200_000, "training steps in all, summed over ranks", low=1)
    seed: int = setting(0, "fixes every random stream of the run", low=0)
    eval_every: int = setting(10_000, "steps between evaluations", low=1)
    eval_episodes: int = setting(100, "episodes an evaluation", low=1, high=1_000_000)
    stop_at_success: float | None = setting(
        None, "stop once evaluations in a row reach this rate", low=0, high=1, unset="off"
    )
    stop_at_return: float | None = setting(None, "stop once evaluations in a row reach this mean return", unset="off")
    stop_streak: int = setting(2, "how many evaluations in a row a stop needs", low=1)
    best_by: Literal["mean", "mean-minus-std"] = setting("mean", "the return that picks the best policy, after success")
    checkpoint_every: int | None = setting(None, "steps between checkpoints; auto is every few minutes", low=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where the learner runs")
    cuda_graphs: bool = setting(False, "capture the update as CUDA graphs (unverified on a GPU)")
    learners: int | None = setting(None, "ranks that learn, while the others roll out", low=1, unset="all")
    threads: int = setting(1, "torch threads on each rank", low=1, high=1024)
    simulator: Literal["auto", "stock"] = setting("auto", "auto batches Fetch and Hand")
    copies: int | None = setting(None, "instances of the task on each rank; auto tests what it bears", low=1, high=1024)
    progress: Literal["auto", "bar", "plain"] = setting("auto", "auto is a bar on a terminal")


# These leave stored weights and experience valid, so a resume may change them.
CHANGEABLE = frozenset(
    {"steps", "eval_every", "eval_episodes", "stop_at_success", "stop_at_return", "stop_streak", "checkpoint_every"}
    | {"device", "cuda_graphs", "learners", "threads", "simulator", "copies", "progress"}
)


def known_settings(algo: Any = None) -> dict[str, Spec]:
    own = specs(RunSettings)
    return own | specs(algos.module(own["algo"].parse(algo or RunSettings.algo)).Settings)


def every_setting() -> dict[str, Spec]:
    """Of all algorithms. Where several have a name, the earliest describes it."""
    found: dict[str, Spec] = {}
    for algo in specs(RunSettings)["algo"].choices:
        found |= {name: spec for name, spec in known_settings(algo).items() if name not in found}
    return found


def parse_for(algo: Any, values: dict[str, Any]) -> dict[str, Any]:
    known = known_settings(algo)
    for name in sorted(values.keys() - known.keys()):
        if name in every_setting():
            raise InputError(
                f"{name} is not a setting of {algo or RunSettings.algo}. Choose another --algo, or leave it out."
            )
    return parse_all(values, known)


class Config:
    """What to train. Any setting is a keyword; those left out come from `config`, then from the preset.

    `env` is a task id or a function that returns a new environment. `resume` names a run folder to continue.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | None = None,
        out: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        resume: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.factory = env if callable(env) else None
        values = {} if config is None else read_config(Path(config).expanduser())
        named = values.pop("out", None)
        out = out if out is not None or resume is not None else named
        self.out = None if out is None else Path(str(out)).expanduser()
        self.resume = None if resume is None else Path(resume).expanduser()
        values |= settings | ({} if env is None else {"env": FACTORY if self.factory else env})
        values = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
        if "wrapper" in values:
            values["wrapper"] = plugins.names_of(values["wrapper"])
        if self.resume:  # the algorithm is not known until the folder is read, so its settings are checked then
            later = {
                name: values.pop(name) for name in values.keys() & every_setting().keys() - specs(RunSettings).keys()
            }
            self.given = parse_all(values, every_setting()) | later
        else:
            self.given = parse_for(values.get("algo"), values)
        if "env_kwargs" in self.given:
            self.given["env_kwargs"] = _as_stored(self.given["env_kwargs"])
        if self.resume is None and not self.given.get("env"):
            raise InputError("No task was given. Pass --env (`her tasks` lists ids), or --resume a run folder.")
        if self.resume and self.out and self.out.resolve() != self.resume.resolve():
            raise InputError("A resumed run stays in its folder. Leave out --out, or copy the folder first.")

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("given", ()):
            raise AttributeError(f"{name} was not set on this Config; a run's config.toml has the resolved value")
        return self.given[name]

    def __repr__(self) -> str:
        values = self.given | {name: str(path) for name in ("out", "resume") if (path := getattr(self, name))}
        return f"Config({', '.join(f'{name}={value!r}' for name, value in values.items())})"


def stated_values(given: dict[str, Any], task_id: str | None) -> dict[str, Any]:
    """The user's values over the preset's. `task_id` selects the preset's tables for that task."""
    algo, preset = given.get("algo", RunSettings.algo), given.get("preset", RunSettings.preset)
    values = preset_values(algo, preset, task_id)
    if "effector" in given:  # the two spell one thing
        values.pop("gripper_index", None)
    return parse_all(values | given, known_settings(algo))


def split(values: dict[str, Any]) -> tuple[RunSettings, Any]:
    """The run's and the algorithm's settings."""
    names = {field.name for field in dataclasses.fields(RunSettings)}
    run = RunSettings(**{name: value for name, value in values.items() if name in names})
    return run, algos.module(run.algo).Settings(**{name: value for name, value in values.items() if name not in names})


def resolve(given: dict[str, Any], task_id: str | None) -> tuple[RunSettings, Any]:
    return split(stated_values(given, task_id))


def preset_values(algo: str, preset: str, task_id: str | None) -> dict[str, Any]:
    files = {
        file.name.removesuffix(".toml"): file
        for file in (resources.files("her") / "presets" / algos.module(algo).PRESETS).iterdir()
    }
    if preset not in files:
        raise InputError(
            f"preset must be one of {', '.join(sorted(files))}, not {preset!r}.{suggestion(preset, files)}"
        )
    values: dict[str, Any] = {}
    for pattern, table in tomllib.loads(files[preset].read_text("utf-8")).items():
        if fnmatch.fnmatchcase(task_id or "", pattern):
            values |= table
    return values


def read_config(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        table = tomllib.loads(raw.decode(json.detect_encoding(raw)))  # UTF-8, -16 or -32, with a BOM or without
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text ({error.reason}). Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write lines such as gamma = 0.98, with text in quotes "
            "(single ones around a Windows path)."
        ) from error
    version = table.pop("format_version", FORMAT_VERSION)
    storage.check_version(path, version, FORMAT_VERSION)
    # A version 1 run wrote out all its settings, and had no probe to add others.
    if str(version) == "1" and {"gripper_index", "min_std", "reach_distance"} <= table.keys():
        table = {"probe": False, "average_share": 0} | table
    return {name.replace("-", "_"): value for name, value in table.items()}


def config_text(run: RunSettings, algorithm: Any) -> str:
    # The folder's own path is left out, so the file stays true when the folder moves.
    return tomli_w.dumps({"format_version": FORMAT_VERSION} | as_table(run, algorithm))


def _as_stored(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments as a resume or an evaluation will read them back."""
    try:
        return json.loads(json.dumps(tomllib.loads(tomli_w.dumps(kwargs))))
    except TypeError as error:
        raise InputError(
            f"env_kwargs must hold only numbers, text, booleans, lists and tables, so that they can be saved "
            f"({error}). Set other values where the task is registered, or in a factory."
        ) from error
