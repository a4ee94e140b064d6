"""Declares settings as dataclass fields, and checks their values whatever the source."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

from her.errors import InputError, suggestion

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def setting(
    default: Any,
    description: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    unset: str = "auto",
) -> Any:
    """A field with its help text and range. `unset` is the word for None, which TOML lacks."""
    metadata = {"description": description, "low": low, "above": above, "high": high, "unset": unset}
    if isinstance(default, dict | list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def with_default(settings: type, name: str, default: Any) -> Any:
    """An inherited field, with another default."""
    metadata = next(field.metadata for field in dataclasses.fields(settings) if field.name == name)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Spec:
    """What one setting accepts."""

    name: str
    kind: type
    choices: tuple[str, ...]
    optional: bool
    description: str
    unset: str = "auto"
    low: float | None = None
    above: float | None = None
    high: float | None = None
    item: type | None = None  # of a list

    def parse(self, value: Any) -> Any:
        """The checked value, from a flag's text, a TOML value or a Python object."""
        if self.optional and (value is None or (isinstance(value, str) and value.lower() == self.unset)):
            return None
        if self.item:
            words = value.replace(",", " ").split() if isinstance(value, str) and self.item is not str else value
            single = dataclasses.replace(self, kind=self.item, item=None, optional=False)
            return [single.parse(word) for word in (words if isinstance(words, list | tuple) else [words])]
        parsed = self._convert(value)
        if parsed is None or not self._allows(parsed):
            hint = suggestion(str(value), self.choices)
            raise InputError(f"{self.name} must be {self.accepts()}, not {value!r}.{hint}")
        return parsed

    def accepts(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        kinds = {
            int: "a whole number",
            float: "a number",
            bool: "true or false",
            str: "text",
            dict: "a table",
        }
        bounds = (("at least", self.low), ("above", self.above), ("at most", self.high))
        limits = " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)
        words = f"{kinds[self.kind]}, {limits}" if limits else kinds[self.kind]
        return f"{words}, or {self.unset}" if self.optional else words

    def _convert(self, value: Any) -> Any:
        if self.kind is bool:
            return _BOOLEANS.get(str(value).lower())
        if self.kind in (int, float):
            return _number(value, self.kind)
        return value if isinstance(value, self.kind) else None

    def _allows(self, value: Any) -> bool:
        return (
            (not self.choices or value in self.choices)
            and (self.low is None or value >= self.low)
            and (self.above is None or value > self.above)
            and (self.high is None or value <= self.high)
        )


def _number(value: Any, kind: type) -> int | float | None:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        return None
    try:
        exact = Decimal(str(value))  # reads 2e5 and 200_000 without rounding a large seed
    except InvalidOperation:
        return None
    if not exact.is_finite() or not math.isfinite(exact):
        return None
    if kind is float:
        return float(exact)
    return int(exact) if exact == exact.to_integral_value() and abs(exact) < 2**63 else None


def specs(*classes: type) -> dict[str, Spec]:
    """The settings that these dataclasses declare, by name."""
    found = {}
    for cls in classes:
        hints = typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            hint = hints[field.name]
            optional = typing.get_origin(hint) in (types.UnionType, typing.Union)
            hint = typing.get_args(hint)[0] if optional else hint
            choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
            kind = str if choices else typing.get_origin(hint) or hint
            item = typing.get_args(hint)[0] if kind is list else None
            found[field.name] = Spec(field.name, kind, choices, optional, **field.metadata, item=item)
    return found


def parse_all(values: Mapping[str, Any], known: Mapping[str, Spec]) -> dict[str, Any]:
    for name in values:
        if name not in known:
            hint = suggestion(name, known) or " `her train --help` lists the settings."
            raise InputError(f"There is no setting named {name}.{hint}")
    return {name: known[name].parse(value) for name, value in values.items()}


def as_table(*instances: Any) -> dict[str, Any]:
    """The values of settings dataclasses, as TOML can hold them."""
    table = {}
    for instance in instances:
        for field in dataclasses.fields(instance):
            value = getattr(instance, field.name)
            table[field.name] = field.metadata["unset"] if value is None else value
    return table
