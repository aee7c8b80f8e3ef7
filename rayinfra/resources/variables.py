"""Values that come from outside the stack file."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, overload

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError

T = TypeVar("T")

_REQUIRED: Any = object()
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@frozen
class Source:
    """The stack file that is being run, what it is given, and what it has done so far."""

    path: Path
    given: Mapping[str, str] = field(repr=False)
    # For its provider.
    flags: Mapping[str, str] = field(factory=dict)
    # The names of the variables that it has read, and the values of the secret ones.
    read: set[str] = field(factory=set)
    secrets: dict[str, str] = field(factory=dict, repr=False)
    # The addresses of the resources that it has built, and of those that its stacks hold.
    built: set[str] = field(factory=set, repr=False)
    held: set[str] = field(factory=set, repr=False)


_source: ContextVar[Source | None] = ContextVar("source", default=None)
_secrets_of_program: dict[str, str] = {}
# The names of the modules that read a variable while they were imported.
modules_with_values: set[str] = set()


def current_source() -> Source | None:
    return _source.get()


def secrets_of(source: Source | None) -> dict[str, str]:
    """The secret variables of a stack file, or else of the program that builds its own stacks."""
    return source.secrets if source else _secrets_of_program


@contextmanager
def running(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def from_environment(name: str) -> str | None:
    return os.environ.get(f"RAYINFRA_VAR_{name}", os.environ.get(_in_upper_case(name)))


def _in_upper_case(name: str) -> str:
    return "RAYINFRA_VAR_" + re.sub(r"\W", "_", name).upper()


@overload
def var(name: str, *, secret: bool = False) -> str: ...
@overload
def var(name: str, default: None, *, secret: bool = False) -> str | None: ...
@overload
def var(name: str, default: T, *, secret: bool = False) -> T: ...
def var(name: str, default: Any = _REQUIRED, *, secret: bool = False) -> Any:
    """The value of `--var`, else of `--var-file`, else of RAYINFRA_VAR_NAME, else the default.

    If the default is a bool, an int or a float, the value is read as one. A `secret` value is
    never shown or saved, wherever it is put.
    """
    source, value = _source.get(), from_environment(name)
    modules_with_values.update(_modules_being_imported())
    if source:
        source.read.add(name)
        value = source.given.get(name, value)
    if value is None and default is _REQUIRED:
        raise DeclarationError(
            f"variable {name} has no value. Pass --var {name}=VALUE, or set {_in_upper_case(name)}."
        )
    if secret and (value is not None or default is not None):
        secrets_of(source)[name] = str(default if value is None else value).strip()
    if value is None:
        return default
    try:
        if isinstance(default, bool):
            return _BOOLEANS[value.lower()]
        return type(default)(value) if isinstance(default, int | float) else value
    except (KeyError, ValueError):
        like = f"of type {type(default).__name__}" if secret else f"like its default, {default!r}"
        raise DeclarationError(f"variable {name}: expected a value {like}.") from None


def _modules_being_imported() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") not in ("__main__", "__rayinfra__"):
        if frame.f_code.co_name == "<module>":
            yield frame.f_globals.get("__name__", "")
        frame = frame.f_back
