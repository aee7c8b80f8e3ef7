"""Values that come from outside the stack file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, overload

from attrs import field, frozen

from rayinfra.resources.errors import DeclarationError

T = TypeVar("T")

_REQUIRED: Any = object()
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@frozen
class Source:
    """The stack file that is being run, its `--var` values, and the flags for its provider."""

    path: Path
    given: Mapping[str, str] = field(repr=False)
    flags: Mapping[str, str] = field(factory=dict)
    read: set[str] = field(factory=set)


_source: ContextVar[Source | None] = ContextVar("source", default=None)


def current_source() -> Source | None:
    return _source.get()


@contextmanager
def running(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


@overload
def var(name: str) -> str: ...
@overload
def var(name: str, default: None) -> str | None: ...
@overload
def var(name: str, default: T) -> T: ...
def var(name: str, default: Any = _REQUIRED) -> Any:
    """The value of `--var name=value`, else of RAYINFRA_VAR_name, else the default.

    If the default is a bool, an int or a float, the value is read as one.
    """
    source = _source.get()
    value = os.environ.get(f"RAYINFRA_VAR_{name}")
    if source:
        source.read.add(name)
        value = source.given.get(name, value)
    if value is None and default is _REQUIRED:
        raise DeclarationError(
            f"variable {name} has no value. Pass --var {name}=VALUE, or set RAYINFRA_VAR_{name}."
        )
    if value is None:
        return default
    try:
        if isinstance(default, bool):
            return _BOOLEANS[value.lower()]
        return type(default)(value) if isinstance(default, int | float) else value
    except (KeyError, ValueError):
        raise DeclarationError(
            f"variable {name}: expected a value like its default, {default!r}."
        ) from None
