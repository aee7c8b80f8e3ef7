"""Checking declared arguments. A `Check` returns the value to keep, or raises ValueError.

Messages quote no value that could be a secret.
"""

from __future__ import annotations

import difflib
import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, Self

from attrs import NOTHING, fields

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources.units import amount, seconds

Check = Callable[[Any], Any]

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
RESERVED_PREFIX = "rayinfra.io/"


def check(value: Any, who: str, **checks: Check) -> None:
    """Run each named argument through its check, and keep the result: a copy, if mutable."""
    defaults = _defaults(value.__class__)
    for argument, rule in checks.items():
        given = getattr(value, argument)
        if given is defaults.get(argument, NOTHING):
            continue
        try:
            object.__setattr__(value, argument, rule(given))
        except ValueError as error:
            raise DeclarationError(f"{who}: {argument}: {error}") from None


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


def _a(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


def optional(rule: Check) -> Check:
    return lambda value: None if value is None else rule(value)


def instance(*types: type) -> Check:
    def rule(value: Any) -> Any:
        if not isinstance(value, types):
            names = " or ".join(kind.__name__ for kind in types)
            raise ValueError(f"expected {names}, but got {_a(value)}.")
        return value

    return rule


flag = instance(bool)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, but got {_a(value)}.")
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character.")
    return value


def matching(pattern: str | re.Pattern[str], expected: str) -> Check:
    compiled = re.compile(pattern)

    def rule(value: Any) -> str:
        if not compiled.fullmatch(text(value)):
            raise ValueError(f"{value!r} is not valid. Use {expected}.")
        return str(value)

    return rule


def one_of(*words: str) -> Check:
    return matching("|".join(words), f"one of {', '.join(words)}")


def name(limit: int) -> Check:
    return matching(
        rf"(?=.{{1,{limit}}}\Z)[a-z]([-a-z0-9]*[a-z0-9])?",
        f"at most {limit} lower-case letters, digits and '-', starting with a letter and not "
        "ending with '-'",
    )


word = matching(r"\S+", "text with no spaces")
subdomain = matching(_SUBDOMAIN, "at most 253 lower-case letters, digits, '-' and '.'")
label_value = matching(
    _LABEL_VALUE, "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
)


def qualified_name(value: Any) -> str:
    prefix, slash, rest = text(value).rpartition("/")
    if not (rest and _LABEL_VALUE.fullmatch(rest) and (not slash or _SUBDOMAIN.fullmatch(prefix))):
        raise ValueError(
            f'{value!r} is not a valid key. Write it like "team" or "example.com/team".'
        )
    return str(value)


def metadata_key(value: Any) -> str:
    if qualified_name(value).startswith(RESERVED_PREFIX):
        raise ValueError(f"keys under {RESERVED_PREFIX} are rayinfra's own. Use another prefix.")
    return str(value)


def count(least: int = 0) -> Check:
    def rule(value: Any) -> int:
        if type(value) is not int or not least <= value < 2**31:
            raise ValueError(f"expected a whole number of at least {least}, but got {value!r}.")
        return value

    return rule


def quantity(value: Any) -> Any:
    amount(instance(str, int, float)(value))
    return value


def duration(value: Any) -> Any:
    if seconds(value) is None:
        raise ValueError("expected a duration, but got None.")
    return value


def positive_duration(value: Any) -> Any:
    if not seconds(value):
        raise ValueError("it must be longer than zero. Use None for no limit.")
    return value


def mapping(keys: Check, values: Check) -> Check:
    def rule(value: Any) -> dict[Any, Any]:
        if type(value) is not dict and not isinstance(value, Mapping):
            raise ValueError(f"expected a dict, but got {_a(value)}.")
        checked = {}
        for key, item in value.items():
            keys(key)
            try:
                checked[key] = values(item)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return checked

    return rule


def sequence(items: Check) -> Check:
    def rule(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise ValueError(f"expected a list, but got {_a(value)}. Put it in [brackets].")
        return tuple(items(item) for item in value)

    return rule


def data(value: Any) -> Any:
    """Plain JSON data, copied."""
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, Mapping):
        return document(value)
    if isinstance(value, list | tuple):
        return [data(item) for item in value]
    raise ValueError(f"expected text, a number, a list or a dict, but got {_a(value)}.")


document = mapping(text, data)
label_map = mapping(metadata_key, label_value)
annotation_map = mapping(metadata_key, text)


class Declared:
    """The base of all that users construct. It answers a misspelt argument with the one meant."""

    __slots__ = ()

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        known = _parameters(cls.__init__)
        if known is not None and (unknown := [name for name in arguments if name not in known]):
            raise DeclarationError(
                f"{cls.__name__} has no argument {unknown[0]}. {_advice(unknown[0], known)}"
            )
        return super().__new__(cls)


@cache
def _parameters(constructor: Callable[..., None]) -> Collection[str] | None:
    """None if it takes any, as a user's subclass may."""
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return dict.fromkeys(parameter.name for parameter in parameters)


def _advice(unknown: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(unknown, known, n=1, cutoff=0.7)
    close = close or [name for name in known if name in unknown]
    return f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(known)}."
