"""What import refuses, and how it says where."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rayinfra.provider import DeclarationError


@contextmanager
def about(place: str) -> Iterator[None]:
    """Begin any refusal inside the block with this file, object or field."""
    try:
        yield
    except DeclarationError as error:
        # The user wrote an object, and no Manifest.
        cause = str(error).removeprefix("Manifest: body: ")
        raise DeclarationError(f"{place}: {cause}") from None
