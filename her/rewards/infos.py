"""Finds which entries of a step's info a reward reads, and stores them as text."""

import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from her.errors import InputError

EVERY_KEY = "*"


class WatchedInfo(dict[str, Any]):
    """An info that adds to `read` the keys that are looked up in it."""

    def __init__(self, info: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(info)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        self._read.add(EVERY_KEY)
        return super().__iter__()

    def keys(self) -> Any:
        self._read.add(EVERY_KEY)
        return super().keys()

    def values(self) -> Any:
        self._read.add(EVERY_KEY)
        return super().values()

    def items(self) -> Any:
        self._read.add(EVERY_KEY)
        return super().items()

    def pop(self, key: str, *default: Any) -> Any:
        self._read.add(key)
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().setdefault(key, default)


def encode(info: Mapping[str, Any], keys: list[str]) -> str:
    kept = {key: value for key, value in info.items() if key in keys or EVERY_KEY in keys}
    return sys.intern(json.dumps(kept, default=_plain, separators=(",", ":")))  # most steps share a few texts


def decode(text: str) -> dict[str, Any]:
    return _DECODER.decode(text) if text else {}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"__array__": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(
        f"compute_reward reads a {type(value).__name__} from info, which replay cannot store. "
        "Put numbers, text, arrays, lists or dicts there."
    )


_DECODER = json.JSONDecoder(
    object_hook=lambda entry: np.array(entry["__array__"], entry["dtype"]) if "__array__" in entry else entry
)
