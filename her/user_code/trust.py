"""Whether the code that a stored run names may be imported. Importing a module runs it.

A folder may come from anyone, so what vouches lies outside it: the user's own arguments, their Python path, or the
record that `her train` keeps for them.
"""

import contextlib
import hashlib
import itertools
import json
import shlex
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from her.errors import InputError
from her.formats import config_file
from her.user_code import plugins

FORMAT_VERSION = 1

_RUN_FILES = ("policy.safetensors", "metrics.csv", "about.json", "checkpoint")


def code_names(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """The settings that may name a module, each with all its words. A task may also be `module.name`."""
    found = {}
    for setting, value in settings.items():
        words = [word for word in (value if isinstance(value, list) else [value]) if isinstance(word, str)]
        if setting == "label" or (setting == "env" and config_file.is_task_file(value)):
            continue
        if any(":" in word or (setting == "env" and "." in word) for word in words):
            found[setting] = words
    return found


def is_in_run(config: Path) -> bool:
    """Any other config file is one that the user wrote, and it vouches like their arguments."""
    return config.name == config_file.FILE_NAME and any((config.parent / name).exists() for name in _RUN_FILES)


def require_for_run(folder: Path, stored: Mapping[str, Any], replaced: Container[str], command: str = "") -> None:
    """Refuses a run's settings that name unvouched code, but for those that the user's arguments have `replaced`.

    `command` takes the flags that vouch, where the one in use does not.
    """
    names = {key: own for key, own in code_names(stored).items() if key not in replaced}
    _refuse(folder, {key: own for key, own in names.items() if not _vouched(own, folder)}, command)


def require_for_policy(file: Path, settings: Mapping[str, Any], in_python: str = "") -> None:
    """Refuses settings from a policy file that name unvouched code. Outside its run, it may name none."""
    folder = file.absolute().parent
    if folder.name == "checkpoint" and (folder / "run.safetensors").is_file():
        folder = folder.parent
    stored: dict[str, list[str]] = {}
    with contextlib.suppress(InputError):
        stored = code_names(config_file.read_config(folder / config_file.FILE_NAME))
    names = {key: own for key, own in code_names(settings).items() if not all(map(plugins.is_local, own))}
    unknown = {key: own for key, own in names.items() if stored.get(key) != own or not _vouched(own, folder)}
    _refuse(file, unknown, in_python=in_python)


def record(folder: Path, settings: Mapping[str, Any]) -> None:
    """Notes that this user has trained with the code that these settings name."""
    for name in itertools.chain(*code_names(settings).values()):
        modules = plugins.modules_behind(name)
        for module in modules:
            if module.file and not _is_recorded(module.file, modules, folder):
                path, content = _entry(module.file, modules, folder)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)  # a torn entry vouches for nothing, and is written again


def _vouched(names: list[str], folder: Path) -> bool:
    return all(
        not module.file
        or module.imported
        or (module.on_own_path and not _comes_with(modules, folder))
        or _is_recorded(module.file, modules, folder)
        for modules in map(plugins.modules_behind, names)
        for module in modules
    )


def _is_recorded(file: Path, modules: list[plugins.Module], folder: Path) -> bool:
    with contextlib.suppress(OSError):
        path, content = _entry(file, modules, folder)
        return path.read_bytes() == content
    return False


def _comes_with(modules: list[plugins.Module], folder: Path) -> bool:
    """Whether the name leads through the run's folder or one around it, as theirs.run.task does for theirs/run."""
    places = (folder.resolve(), folder.absolute().parent.resolve())
    return any(place.is_relative_to(own) for module in modules for own in module.folders for place in places)


def _entry(file: Path, modules: list[plugins.Module], folder: Path) -> tuple[Path, bytes]:
    """The record's file for this module, and its content. A file each lets parallel runs write without a lock."""
    import platformdirs  # not above, since a robot may have only NumPy and safetensors

    entry = {"format_version": FORMAT_VERSION, "file": str(file)}
    # Users edit their own files. Code that came with a run holds for that run alone, and only as it is now.
    if _comes_with(modules, folder):
        entry["run"] = str(folder.resolve())
    if file.is_relative_to(folder.resolve()):
        entry["sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
    content = json.dumps(entry).encode() + b"\n"
    return platformdirs.user_state_path("her") / "trusted" / f"{hashlib.sha256(content).hexdigest()}.json", content


def _refuse(source: Path, names: dict[str, list[str]], command: str = "", in_python: str = "") -> None:
    if names:
        words = [word for key, own in names.items() for name in own for word in (f"--{key.replace('_', '-')}", name)]
        # A stored name may hold line breaks or a terminal's control codes.
        flags = shlex.join(word if word.isprintable() else ascii(word) for word in words)
        remedy = f"run `{command} {flags}` once" if command else f"say so with {flags}"
        python = "" if command else f" (in Python, {in_python or ' and '.join(f'{key}=' for key in names)})"
        raise InputError(
            f"{source} names code that is not known to be yours, and opening that would import a module. "
            f"If you trust it, {remedy}{python}."
        )
