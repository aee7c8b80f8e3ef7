"""What a store raises, and what refuses a declaration or a plan."""

from collections.abc import Iterator
from contextlib import contextmanager


class RayInfraError(Exception):
    """Base of every error that rayinfra raises on purpose. Its text is fit to show to a user."""


class ProviderError(RayInfraError):
    """The target refused a request or could not be reached."""


class Forbidden(ProviderError):
    """The caller lacks a permission. This never means that the object is absent."""


class Unreachable(ProviderError):
    """The target did not answer, even after retries."""


class Conflict(ProviderError):
    """The object exists already, or has changed since it was read."""


class Gone(ProviderError):
    """The object does not exist."""


class NoHead(ProviderError):
    """The cluster has no running head, so Ray cannot be running anything there."""


class Unanswered(ProviderError):
    """The cluster's head runs, but Ray gave no usable answer."""


class DeclarationError(RayInfraError, ValueError):
    """Something that was declared cannot work. Nothing has been written."""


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
