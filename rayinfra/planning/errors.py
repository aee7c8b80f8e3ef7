from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.resources.errors import DeclarationError


class PlanError(RayInfraError):
    """What is declared conflicts with what is live. Nothing has been written."""


class BusyError(PlanError):
    """The plan would end running work, or empty the stack, and `force` was not given."""


class StalePlanError(PlanError):
    """Something that the plan relied on has changed since it was made."""


@contextmanager
def about(address: str) -> Iterator[None]:
    """Name the resource in errors that were raised without knowing it."""
    try:
        yield
    except DeclarationError as error:
        raise DeclarationError(f"{address}: {error}") from None
