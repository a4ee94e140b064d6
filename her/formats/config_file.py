"""Reads and writes config files."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from her.errors import InputError
from her.formats import limits, migrations, storage

FILE_NAME = "config.toml"
FORMAT_VERSION = 4
KEPT_TASK = "task/task.toml"
LAYERS = {
    "user": "Given",
    "ranks": "Fitted to the number of ranks",
    "preset": "From the preset",
    "measured": "Measured on the task",
    "default": "Defaults",
}

_LONG_DOTTED_KEY = re.compile(rf"""(\.[ \t]*[\w"'-]+[ \t]*){{{limits.NESTING + 1}}}""")  # quadratic to parse


class _Written(float):
    """Remembers its spelling, so that a whole-number setting can question 100.000."""

    text: str

    def __str__(self) -> str:
        return self.text


def is_task_file(env: object) -> bool:
    return isinstance(env, str) and env.lower().endswith(".toml")


def kept_task_file(folder: Path) -> Path | None:
    """The copy of its task file that a run keeps, if it has one. `folder` may be the run's checkpoint."""
    file = (folder.parent if folder.name == "checkpoint" else folder) / KEPT_TASK
    return file if file.is_file() else None


def keeping_run(file: Path) -> dict[str, Any] | None:
    """The settings of the run that keeps this copy of its task file, if it is such a copy."""
    file = file.absolute()
    run = file.parent.parent
    # A user's own folder may hold a task file and a config under these names too, but it has no about.json.
    is_kept = file.match(KEPT_TASK) and all((run / name).is_file() for name in (FILE_NAME, "about.json"))
    return read_config(run / FILE_NAME) if is_kept else None


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    too_deep = InputError(f"{path} nests deeper than the limit of {limits.NESTING} levels. Flatten it.")
    try:
        raw = storage.read_bytes(path, limits.CONFIG_BYTES, kind)
        text = raw.decode(json.detect_encoding(raw))  # UTF-8, -16 or -32, with a BOM or without
        if _LONG_DOTTED_KEY.search(text):
            raise too_deep
        written = tomllib.loads(text, parse_float=_number)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text ({error.reason}). Save it as UTF-8.") from error
    except RecursionError:
        raise too_deep from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write lines such as gamma = 0.98, with text in straight quotes "
            "(single ones around a Windows path)."
        ) from error
    if limits.too_deep(written):
        raise too_deep
    return written


def read_config(path: Path) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for spelling, value in read_toml(path, "config file").items():
        if (name := spelling.replace("-", "_")) in table:
            raise InputError(f"{path} is ambiguous: it sets both {name} and {name.replace('_', '-')}. Keep one.")
        table[name] = value
    version = table.pop("format_version", FORMAT_VERSION)
    storage.check_version(path, version, FORMAT_VERSION)
    return migrations.config(table, int(version))


def config_text(table: dict[str, Any], layers: dict[str, str]) -> str:
    """The settings, under a comment that names the layer that they came from. TOML wants tables last."""
    import tomli_w  # not above, since a robot that only loads a policy may lack it

    sections: dict[tuple[bool, int], dict[str, Any]] = {}
    for name, value in table.items():
        sections.setdefault((isinstance(value, dict), list(LAYERS).index(layers[name])), {})[name] = value
    headings = list(LAYERS.values())
    texts = [f"# {headings[layer]}\n{tomli_w.dumps(values)}" for (_, layer), values in sorted(sections.items())]
    return "\n".join([f"format_version = {FORMAT_VERSION}\n", *texts])


def _number(text: str) -> float:
    if not re.fullmatch(r"[-+]?\d+\.\d{3}", text):
        return float(text)
    number = _Written(text)
    number.text = text
    return number
