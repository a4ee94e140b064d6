"""Declares settings as dataclass fields. Pydantic checks their values, whatever the source."""

import dataclasses
import functools
import re
import types
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

import pydantic

from her.errors import InputError, suggestion
from her.formats.migrations import SUCCESSORS
from her.user_code import plugins

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")  # as 100.000: a hundred, or a hundred thousand
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a table"}


def setting(default: Any, description: str, **metadata: Any) -> Any:
    """A field with its help text. The other keywords are fields of `Spec`."""
    metadata["description"] = description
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
    choices: tuple[str, ...] = ()
    optional: bool = False
    description: str = ""
    unset: str = "auto"  # the word for None, which TOML lacks
    low: float | None = None
    above: float | None = None
    high: float | None = None
    part: bool = False  # it may be a user's class or function, or its `module:Name`
    words: str = ""  # text that matches this pattern is taken as it is
    measured: bool = False  # its value may rest on the probe, and so differ between seeds
    kept: bool = False  # a run that starts from a policy must have that policy's value
    needs: tuple[Any, ...] = ()  # of the task and of other settings
    several: bool = False  # a list of this kind

    def parse(self, value: Any) -> Any:
        """The checked value, from a flag's text, a TOML value or a Python object."""
        if self.optional and (value is None or (isinstance(value, str) and value.lower() == self.unset)):
            return None
        if self.words and isinstance(value, str) and re.fullmatch(self.words, value):
            return value
        if not self.several:
            return self._parse_one(value)
        if isinstance(value, str) and self.kind is not str:
            value = value.replace(",", " ").split()
        return [self._parse_one(one) for one in (value if isinstance(value, list | tuple) else [value])]

    def accepts(self) -> str:
        words = "one of " + ", ".join(self.choices) if self.choices else _KINDS.get(self.kind, self.kind.__name__)
        if self.part:
            words = f"{words}, or module:Name" if self.choices else "module:Name"
        bounds = (("at least", self.low), ("above", self.above), ("at most", self.high))
        if limits := " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None):
            words += f", {limits}"
        return f"{words}, or {self.unset}" if self.optional else words

    def _parse_one(self, value: Any) -> Any:
        if self.part and not isinstance(value, str | int | float | list | dict | None):
            return plugins.name_of(value)
        if self.part and plugins.is_name(value):
            return value
        if self.kind is int and _GROUPED.fullmatch(str(value).strip()):
            whole = str(value).partition(".")[0]
            thousands = str(value).replace(".", "")
            raise InputError(
                f"{self.name} = {value} is ambiguous: a point may mark decimals or thousands. "
                f"Write {whole} or {thousands}, without it."
            )
        try:
            if self.part and not self.choices:
                raise ValueError
            return _validator(self.kind, self.choices, self.low, self.above, self.high).validate_python(value)
        except ValueError:
            hint = suggestion(str(value), self.choices)
            raise InputError(f"{self.name} must be {self.accepts()}, not {value!r:.200}.{hint}") from None


@functools.cache
def _validator(kind: type, choices: tuple[str, ...], low: Any, above: Any, high: Any) -> pydantic.TypeAdapter[Any]:
    hint: Any = Literal[choices] if choices else kind
    if kind in (int, float):
        limits = pydantic.Field(ge=low, gt=above, le=high, allow_inf_nan=False if kind is float else None)
        hint = Annotated[kind, limits, pydantic.BeforeValidator(functools.partial(_exact, kind))]
    return pydantic.TypeAdapter(hint)


def _exact(kind: type, value: Any) -> Decimal:
    """Reads 2e5 and 200_000 without rounding a large seed, and takes True for no number."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise ValueError from None
    if not number.is_finite() or (kind is int and number.copy_abs() >= 2**63):
        raise ValueError
    return number


@functools.cache
def specs(cls: type) -> dict[str, Spec]:
    """The settings that a dataclass declares, by name."""
    found = {}
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        optional = typing.get_origin(hint) in (types.UnionType, typing.Union)
        hint = typing.get_args(hint)[0] if optional else hint
        several = typing.get_origin(hint) is list
        hint = typing.get_args(hint)[0] if several else hint
        choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
        kind = str if choices else typing.get_origin(hint) or hint
        found[field.name] = Spec(field.name, kind, choices, optional, several=several, **field.metadata)
    return found


def hint_for(unknown: str, known: Iterable[str]) -> str:
    if unknown in SUCCESSORS:
        return f" It has been removed. {SUCCESSORS[unknown]}"
    return suggestion(unknown, known) or " `her train --help` lists the settings."


def parse_all(values: Mapping[str, Any], known: Mapping[str, Spec]) -> dict[str, Any]:
    for name in values:
        if name not in known:
            raise InputError(f"There is no setting named {name}.{hint_for(name, known)}")
    return {name: known[name].parse(value) for name, value in values.items()}


def as_table(*instances: Any) -> dict[str, Any]:
    """The values of settings dataclasses, as TOML can hold them."""
    table = {}
    for instance in instances:
        for field in dataclasses.fields(instance):
            value = getattr(instance, field.name)
            table[field.name] = field.metadata.get("unset", "auto") if value is None else value
    return table
