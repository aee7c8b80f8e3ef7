"""Quantities and durations."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from decimal import Decimal
from typing import overload

from rayinfra.lifecycle.clock import UNIT_SECONDS
from rayinfra.lifecycle.quantities import parse_quantity

Quantity = str | int | float
Duration = str | int | float | timedelta

_DURATION = re.compile("".join(rf"(?:(\d+(?:\.\d+)?){unit})?" for unit in UNIT_SECONDS))
# KubeRay keeps delays in 32 bits.
_MOST_SECONDS = 2**31 - 1


def amount(quantity: Quantity) -> Decimal:
    """The number that a Kubernetes quantity stands for."""
    return parse_quantity(str(quantity))


@overload
def seconds(duration: Duration) -> int: ...
@overload
def seconds(duration: None) -> None: ...
def seconds(duration: Duration | None) -> int | None:
    """A duration in whole seconds, rounded up."""
    if duration is None:
        return None
    total = math.nan
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        total = duration
    elif isinstance(duration, str) and duration.isdecimal():
        total = int(duration)
    elif isinstance(duration, str) and duration and (match := _DURATION.fullmatch(duration)):
        counts = zip(match.groups("0"), UNIT_SECONDS.values(), strict=True)
        total = sum(float(count) * size for count, size in counts)
    if not 0 <= total <= _MOST_SECONDS:
        raise ValueError(
            f'{duration!r} is not a duration. Write it like "90s", "1h30m" or "7d", '
            "or give a timedelta or seconds."
        )
    return math.ceil(total)
