"""What the user asks for: flags or keywords, over a config file."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from her import algos
from her.errors import InputError
from her.formats import config_file, limits
from her.formats.config_file import read_config
from her.run.about import read_about
from her.settings.fields import Spec, parse_all, specs
from her.settings.presets import preset_values
from her.settings.run import FACTORY, RunSettings
from her.user_code import trust

_UPDATES = Spec("updates", int, low=1)


def known_settings(algo: Any = None, aid: Any = None) -> dict[str, Spec]:
    own = specs(RunSettings)
    name = own["algo"].parse(algo or RunSettings.algo)
    spec = specs(algos.settings_class(name)).get("aid")
    return own | specs(algos.settings_class(name, spec.parse(aid) if spec and aid else ()))


def measured_settings() -> set[str]:
    """Those that rest on the probe, and so may differ between seeds."""
    return {name for name, spec in known_settings().items() if spec.measured}


def every_setting() -> dict[str, Spec]:
    """Of all built-in algorithms. Where several have a name, the earliest describes it."""
    found: dict[str, Spec] = {}
    for algo in specs(RunSettings)["algo"].choices:
        found |= {name: spec for name, spec in known_settings(algo).items() if name not in found}
    return found


def parse_for(algo: Any, values: dict[str, Any], aid: Any = None) -> dict[str, Any]:
    known = known_settings(algo, values.get("aid", aid))
    for name in sorted(values.keys() - known.keys()):
        if name in every_setting():
            raise InputError(
                f"{name} is not a setting of {algo or RunSettings.algo}. Choose another --algo, or leave it out."
            )
    parsed = parse_all(values, known)
    try:
        json.dumps(parsed, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError as error:
        raise InputError("A setting holds text that this terminal's locale cannot read. Set LC_ALL=C.UTF-8.") from error
    return {name: _as_stored(name, value) if isinstance(value, dict) else value for name, value in parsed.items()}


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
        if config is not None and trust.is_in_run(file := Path(config).expanduser()):
            trust.require_for_run(file.parent, values, [*settings, *["env"] * (env is not None)])
        named = values.pop("out", None)
        out = out if out is not None or resume is not None else named
        self.out = None if out is None else Path(str(out)).expanduser()
        self.resume = None if resume is None else Path(resume).expanduser()
        # A run's file holds the delay that went with its own start, not with this one.
        if settings.get("init_from") and values.get("init_from") == "off" and values.get("actor_delay") == 0:
            del values["actor_delay"]
        typed = settings | ({} if env is None else {"env": FACTORY if self.factory else env})
        if config is not None and not self.resume:
            values = _without_stale_measurements(values, typed, Path(config).expanduser().parent)
        values |= typed
        values = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
        if "updates" in values:
            if "steps" in settings and "updates" in settings:
                raise InputError("On a dataset, updates and steps both give the budget. Keep updates.")
            if not (self.resume or values.get("dataset", "off") != "off"):
                raise InputError("updates is the budget of a run on a dataset. Add --dataset, or give --steps.")
            updates = _UPDATES.parse(values.pop("updates"))
            values["steps"] = settings.get("steps", updates)
        if self.resume:  # the algorithm is not known until the folder is read, so its settings are checked then
            own = {name: values.pop(name) for name in values.keys() & specs(RunSettings).keys()}
            self.given = parse_all(own, specs(RunSettings)) | values
        else:
            self.given = parse_for(values.get("algo"), values)
        # A run's own copy of its task file holds, whatever has become of the original.
        run = self.resume or (Path(config).expanduser().parent if config is not None and env is None else None)
        self.kept_task = config_file.kept_task_file(run) if run and (self.resume or is_from_run(values)) else None
        self.typed = settings.keys() & self.given.keys()  # as against those that the file gave
        has_task = self.given.get("env") or self.given.get("dataset") or self.given.get("algo") == "distil"
        if self.resume is None and not has_task:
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


def is_from_run(values: dict[str, Any]) -> bool:
    """Whether a run wrote these. Its file lists every setting, and not only those that were chosen."""
    return {"simulator", "progress", "threads"} <= values.keys()


def _without_stale_measurements(values: dict[str, Any], typed: dict[str, Any], folder: Path) -> dict[str, Any]:
    """What the probe measured on a run's task does not hold for another one."""
    known = specs(RunSettings)
    changed = any(
        known[name].parse(typed[name]) != known[name].parse(values[name])
        for name in typed.keys() & values.keys() & {"env", "env_kwargs", "wrapper", "max_episode_steps"}
    )
    if not (changed and is_from_run(values) and values.get("probe")):
        return values
    about = read_about(folder)
    of_own_aids = set(about.get("probed", ())) - every_setting().keys()
    stale = (measured_settings() | of_own_aids).difference(about.get("chosen", ()))
    return {name: value for name, value in values.items() if name not in stale}


def preset_for(given: dict[str, Any], task_id: str | None) -> dict[str, Any]:
    """The values of the preset that the user has chosen. `task_id` selects its tables for that task."""
    algo = given.get("algo", RunSettings.algo)
    values = preset_values(algos.presets(algo), given.get("preset", RunSettings.preset), task_id)
    return parse_all(values, known_settings(algo))


def run_settings_in(values: dict[str, Any]) -> RunSettings:
    return RunSettings(**{name: value for name, value in values.items() if name in specs(RunSettings)})


def algorithm_settings_in(values: dict[str, Any]) -> Any:
    own = {name: value for name, value in values.items() if name not in specs(RunSettings)}
    return algos.settings_class(values.get("algo", RunSettings.algo), values.get("aid", ()))(**own)


def _as_stored(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments as a resume or an evaluation will read them back."""
    if limits.too_deep([kwargs]):
        raise InputError(f"{name} nests deeper than the limit of {limits.NESTING} levels. Flatten it.")
    try:
        text = tomli_w.dumps(kwargs)
        stored = json.loads(json.dumps(tomllib.loads(text)))
    except TypeError as error:
        raise InputError(
            f"{name} must hold only numbers, text, booleans, lists and tables, so that they can be saved "
            f"({error}). Set other values in your own code, as in a factory."
        ) from error
    if len(text) > limits.CONFIG_BYTES / 2:
        raise InputError(f"{name} is too large for a config file of {limits.CONFIG_BYTES:,} bytes. Pass a file's path.")
    return stored
