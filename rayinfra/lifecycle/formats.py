"""Reading a mark that has a format. A newer one is reported, and never guessed at."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import Live


@contextmanager
def reading(
    live: Live, mark: str, newest: int, what: str, remedy: str, plural: bool = False
) -> Iterator[dict[str, Any]]:
    """The mark's data, less its format. What the block cannot make sense of is damaged too."""
    try:
        data = json.loads(live.marks[mark])
        if data.pop("format") > newest:
            raise ValueError(f"{'they come' if plural else 'it comes'} from a newer rayinfra")
        yield data
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise RayInfraError(
            f"{what} cannot be read ({error}). Upgrade rayinfra, or {remedy}."
        ) from error
