"""Answering a misspelt argument with the one that was meant."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, Self

from rayinfra.resources.errors import DeclarationError


class Declared:
    """The base of all that users construct."""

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
