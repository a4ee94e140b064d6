"""Users' wrappers and parts, by the names that a config file can hold.

A name is `module:Name`. An object that no import finds, such as a lambda, gets a name that starts with
`<python>:` and holds only in the process that passed it.
"""

import functools
import importlib
import inspect
import itertools
import re
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from her.errors import InputError, suggestion

_LOCAL = "<python>:"
_passed: dict[str, Any] = {}


def name_of(part: Any) -> str:
    """The name that `load` takes. A name is returned as it is."""
    if isinstance(part, str):
        return part
    module = getattr(part, "__module__", "__main__")
    qualified = getattr(part, "__qualname__", type(part).__qualname__)
    if module != "__main__" and _attribute(sys.modules.get(module), qualified) is part:
        return f"{module}:{qualified}"
    return local_name(part)


def local_name(part: Any) -> str:
    short = described(part)
    names = itertools.chain([f"{_LOCAL}{short}"], (f"{_LOCAL}{short}#{number}" for number in itertools.count(2)))
    return next(name for name in names if _passed.setdefault(name, part) is part)


def described(function: Any) -> str:
    """A name that tells functions apart in reports, also two lambdas or two uses of one closure."""
    if isinstance(function, functools.partial):
        return f"{described(function.func)}({_data([*function.args, function.keywords])})"
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if code is None:
        return name
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    body = f"{code.co_code.hex()} {_data([*code.co_names, *code.co_consts, *captured, function.__defaults__])}"
    return (
        f"{name}#{zlib.crc32(body.encode()):08x}" if captured or name == "<lambda>" or function.__defaults__ else name
    )


def _data(values: list[Any]) -> str:
    """Without the addresses of objects, which differ between runs."""
    return re.sub(r" at 0x[0-9a-f]+", "", ", ".join(map(repr, values)))


def is_name(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def is_local(name: Any) -> bool:
    return isinstance(name, str) and name.startswith(_LOCAL)


def without_local_names(value: Any) -> Any:
    """For comparing settings: an object that is passed again may get another name."""
    if isinstance(value, list):
        return [without_local_names(item) for item in value]
    return _LOCAL if is_local(value) else value


def load(name: str, role: str) -> Any:
    """The class or function of this name. `role` is the setting that named it."""
    if is_local(name):
        if name not in _passed:
            raise InputError(
                f"The {role} {name.removeprefix(_LOCAL)} was passed from Python, and no import finds it. Pass it "
                f"again as {role}=..., or move it into a module and name it as module:Name."
            )
        return _passed[name]
    module, colon, attribute = name.partition(":")
    if not (colon and attribute):
        raise InputError(f"{role} must be module:Name, such as mine:My{role.title()} for mine.py, not {name!r}.")
    home = import_user_module(module)
    found = _attribute(home, attribute)
    if not callable(found):
        hint = suggestion(attribute, dir(home))
        raise InputError(f"{module} has no class or function {attribute} to use as the {role}.{hint}")
    return found


def accepts(part: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(part).bind(**kwargs)
    except TypeError:
        return False
    return True


def require_signature(part: Any, who: str, *arguments: str, **kwargs: Any) -> None:
    """Refuses a class or function that cannot be called with these arguments."""
    try:
        inspect.signature(part).bind(*arguments, **kwargs)
    except TypeError as error:
        raise InputError(
            f"{who} must take ({', '.join([*arguments, *kwargs])}): {error}. Give any others defaults."
        ) from error


def import_user_module(module: str) -> ModuleType:
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise InputError(f"{module} is not a module name. For the file tasks/arm.py, write tasks.arm:Id.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == "mpe2":
            raise InputError("MPE2 is not installed: run `pip install '.[mpe2]'` in the checkout.") from error
        raise InputError(
            f"Cannot import {module}: {error}. Install what is missing, or run from the folder that holds it."
        ) from error


def _attribute(module: ModuleType | None, dotted: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), dotted.split("."), module)
