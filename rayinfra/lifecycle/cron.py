"""When a schedule ticks. Pure: times are passed in."""

from __future__ import annotations

import base64
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cached_property
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# The last cronsim for Python 3.9 reads "5-5/10" as "5/10".
_RANGE_OF_ONE = re.compile(r"\b(\w+)-\1/\d+")


@dataclass(frozen=True)
class Cron:
    expression: str
    zone_name: str = "UTC"
    # The zone's TZif file in base64, since the reaper's image may have none. Empty for UTC.
    zone_data: str = field(default="", compare=False, repr=False)

    @cached_property
    def zone(self) -> tzinfo:
        if not self.zone_data:
            return timezone.utc
        return ZoneInfo.from_file(io.BytesIO(base64.b64decode(self.zone_data)), self.zone_name)

    def format(self, moment: float) -> str:
        """ISO 8601, with the zone's offset."""
        return datetime.fromtimestamp(moment, self.zone).isoformat(timespec="seconds")

    def after(self, moment: float) -> Iterator[int]:
        """The ticks that are later than `moment`, in order."""
        expression = NICKNAMES.get(self.expression.lower(), self.expression)
        expression = _RANGE_OF_ONE.sub(r"\1", expression)
        start = datetime.fromtimestamp(moment, self.zone)
        # Given a zone, cronsim follows elapsed time for a wildcard in the minutes too. So fixed
        # hours are counted on the wall clock, and placed here.
        elapsed = any(hours.startswith("*") for hours in expression.split()[1:2])
        for match in CronSim(expression, start if elapsed else start.replace(tzinfo=None)):
            tick = int(match.timestamp()) if elapsed else self.first_showing(match)
            if tick > moment:
                moment = tick
                yield tick

    def latest(self, count: int, since: float, until: float) -> list[int]:
        """The last `count` ticks in (since, until]. Its cost does not grow with that span."""
        span = 60 * count
        while True:
            start = max(since, until - span)
            ticks = deque(takewhile(lambda tick: tick <= until, self.after(start)), count)
            if len(ticks) == count or start == since:
                return list(ticks)
            span *= 8

    def first_showing(self, wall: datetime) -> int:
        """When the zone's clocks first show this time, or jump past it."""
        while True:
            moment = int(wall.replace(tzinfo=self.zone, fold=0).timestamp())
            if datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None) == wall:
                return moment
            wall = wall.replace(second=0) + timedelta(minutes=1)
