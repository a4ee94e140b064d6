"""The objects inside a policy, which are ours or a user's. A file holds each as its class's name and its fields."""

import copy
import dataclasses
from typing import Any, ClassVar

import numpy as np

from her.formats.storage import State
from her.user_code import plugins

_CLASSES: dict[str, type] = {}


class UnknownClass(LookupError):
    """No class of that name has been defined in this process."""


class Portable:
    """Its attributes are its constructor's arguments: numbers, text, arrays, portable objects, and lists of those."""

    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str = "") -> None:
        """her's own classes give a name, which stays the same wherever their code moves."""
        cls.stored_as = stored_as or f"{cls.__module__}:{cls.__qualname__}"
        _CLASSES[cls.stored_as] = _CLASSES[f"__main__:{cls.__qualname__}"] = cls  # a script may become a module

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_another_rank, (self.stored_as, vars(self))


def _on_another_rank(name: str, fields: dict[str, Any]) -> Any:
    if name not in _CLASSES:
        plugins.import_user_module(name.partition(":")[0])
    return _CLASSES[name](**fields)


def packed(value: Any, state: State, key: str) -> Any:
    """The value as JSON. Its arrays go into `state`, under names that begin with the key."""
    if isinstance(value, Portable):
        fields = {name: packed(own, state, f"{key}.{name}") for name, own in vars(value).items()}
        return {"class": value.stored_as, "fields": fields}
    if isinstance(value, np.ndarray):
        state[key] = value
        return {"array": key}
    if isinstance(value, list | tuple | range):
        return [packed(own, state, f"{key}.{index}") for index, own in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def unpacked(value: Any, state: State) -> Any:
    """Undoes `packed`. It imports nothing, since the file may come from anyone."""
    if not isinstance(value, dict):
        return [unpacked(own, state) for own in value] if isinstance(value, list) else value
    if "array" in value:
        return state[value["array"]]
    if value["class"] not in _CLASSES:
        raise UnknownClass(value["class"])
    return _CLASSES[value["class"]](**{name: unpacked(own, state) for name, own in value["fields"].items()})


def with_tensors(value: Any, device: Any = "cpu") -> Any:
    """A copy of an object or a list, whose arrays are tensors. Floats become float32."""
    import torch

    if isinstance(value, np.ndarray):
        return torch.tensor(value, device=device, dtype={"f": torch.float32, "i": torch.int32}.get(value.dtype.kind))
    if type(value) in (list, tuple):
        return [with_tensors(own, device) for own in value]
    if isinstance(value, Portable) or dataclasses.is_dataclass(value):
        value = copy.copy(value)
        vars(value).update({name: with_tensors(own, device) for name, own in vars(value).items()})
    return value
