"""What a resume reads from its run, and what it may not change."""

from pathlib import Path
from typing import Any

from her.engine.comm import Communicator
from her.envs.task import Task
from her.errors import InputError
from her.formats import storage
from her.formats.config_file import read_config
from her.formats.migrations import SUCCESSORS
from her.formats.storage import State
from her.run import checkpoint
from her.run.about import read_about, write_about
from her.run.config import Config, every_setting, parse_for
from her.run.folder import CONFIG
from her.run.offline import checksum, resume_on_same_data
from her.run.stopping import PROTOCOL, is_finished
from her.settings.fields import as_table
from her.settings.run import CHANGEABLE, FACTORY, RunSettings
from her.tracking.metrics import FILE_NAME as METRICS
from her.tracking.metrics_reader import read_metrics
from her.user_code import plugins, trust


def stored_run(config: Config, folder: Path) -> tuple[dict[str, Any], tuple[State, State] | None]:
    stored = stored_settings(folder, config.given)
    given = parse_for(stored.get("algo"), config.given, stored.get("aid"))
    if stored["env"] == FACTORY and config.factory is None:
        raise InputError(
            f"This run was started with an environment factory, so resume it from Python: "
            f"her.train(her.Config(env=your_factory, resume={str(folder)!r}))."
        )
    saved = checkpoint.load(folder)
    # The first evaluation is followed by a checkpoint, so this one was removed. Starting over would erase results.
    if saved is None and (folder / METRICS).exists() and len(read_metrics(folder)) > 1:
        raise InputError(
            f"{folder} has results but no checkpoint folder, so it cannot be resumed. "
            f"To repeat the run, pass --config {folder / CONFIG} and a new --out."
        )
    return stored | given, saved


def stored_settings(folder: Path, given: dict[str, Any], command: str = "") -> dict[str, Any]:
    """A run's settings. Those that are `given` vouch for the code that they name, so they must be the run's own.

    `command` takes the flags that vouch, where the one in use does not.
    """
    written = read_config(folder / CONFIG)
    # An algorithm or an aid from a script has to be passed again before its settings can be read.
    algo = {"algo": given["algo"]} if "algo" in given else {}
    algo |= {"aid": every_setting()["aid"].parse(given["aid"])} if "aid" in given.keys() & written.keys() else {}
    require_unchanged(algo, written)
    trust.require_for_run(folder, written, given, command)
    values = {name: value for name, value in written.items() if name not in SUCCESSORS} | algo
    stored = parse_for(values.get("algo"), values)
    require_unchanged(parse_for(stored.get("algo"), given, stored.get("aid")), stored)
    return stored


def require_unchanged(new: dict[str, Any], old: dict[str, Any]) -> None:
    for name in sorted((new.keys() & old.keys()) - CHANGEABLE):
        if plugins.without_local_names(new[name]) != plugins.without_local_names(old[name]):
            raise InputError(
                f"This run has {name} = {old[name]!r}, and a resume cannot make it {new[name]!r}. "
                f"Start a new run for that. A resume may change: {', '.join(sorted(CHANGEABLE))}."
            )


def checkpoint_record(
    settings: RunSettings, algorithm_settings: Any, task: Task, teachers: dict[str, str], saved: State | None
) -> State:
    """What a checkpoint notes about the run, checked against the checkpoint being resumed."""
    fixed = as_table(settings, algorithm_settings)
    shapes = {key: list(shape) for key, shape in (task.shapes | {"action": task.env.action_space.shape}).items()}
    fixed |= {"the task's shapes": shapes, "the task's horizon": task.horizon}
    if task.recorded:
        resume_on_same_data(task, saved["settings"].get("the dataset's checksum") if saved else None)
        fixed["the dataset's checksum"] = checksum(task.recorded)
    if saved:
        require_unchanged(fixed, saved["settings"])
        if changed := [name for name, now in teachers.items() if saved.get("teachers", {}).get(name, now) != now]:
            raise InputError(
                f"The teacher {changed[0]} has changed since this run started. Restore it, or distil into a new --out."
            )
    fresh = {"rows": [], "seconds": 0.0, "task_values": {}}
    progress = {name: (saved or {}).get(name, value) for name, value in fresh.items()}
    return progress | {"settings": fixed, "teachers": teachers, "versions": storage.package_versions()}


def has_finished(settings: dict[str, Any], steps: int, saved: State) -> bool:
    """A new total goes on past an earlier stop at success."""
    extended = settings["steps"] != saved["settings"]["steps"]
    return is_finished(steps, [] if extended else saved["rows"], settings)


def require_same_protocol(folder: Path, settings: dict[str, Any], steps: int, saved: State) -> None:
    """With nothing left to train, a new budget or evaluation would only make config.toml untrue."""
    written = read_config(folder / CONFIG)
    for name in PROTOCOL:
        old = written.get(name, settings[name])
        if settings[name] not in (old, saved["settings"].get(name)):
            raise InputError(
                f"{folder} has reached {steps:,} steps with {name} = {old}. With {name} = {settings[name]} nothing is "
                f"left to train, and its results would not match its settings. Give --steps above {steps:,} to "
                "extend it, or start a new run."
            )


def note_changed_inputs(folder: Path, inputs: dict[str, str], world: Communicator) -> None:
    """A task may need mending before its run can go on. The run then names each version, and merges with no other."""
    before = read_about(folder).get("inputs", {})
    changed = {name: now for name, now in inputs.items() if not before.get(name, now).endswith(now)}
    for name in changed:
        world.note(
            f"warning: {name} has changed since this run last trained. Tables and plots will set the run apart from "
            "those that had one version throughout."
        )
    write_about(folder, inputs=before | {name: f"{before[name]}+{now}" for name, now in changed.items()})
