"""Schedules."""

from __future__ import annotations

import base64
import difflib
import pkgutil
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from attrs import field, frozen
from cronsim import CronSim, CronSimError

from rayinfra.lifecycle.cron import NICKNAMES, Cron
from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, address_of, check_resource
from rayinfra.resources.jobs import Job
from rayinfra.resources.units import Duration

MOST_KEPT = 500
_LONGEST_CRON = 500
_HOW = 'Give minute, hour, day of month, month and day of week, like "0 2 * * *", or "@daily".'


def _cron(value: Any) -> str:
    fields = checks.text(value).split()
    text = " ".join(fields)
    if len(text) > _LONGEST_CRON:
        raise ValueError(f"it is longer than {_LONGEST_CRON} characters. {_HOW}")
    if re.match(r"(CRON_)?TZ=", text):
        raise ValueError(f"{text!r} names a zone. Give that as timezone= instead.")
    if text.lower() in NICKNAMES:
        return text
    if len(fields) != 5:
        raise ValueError(f"{text!r} does not have five fields. {_HOW}")
    if problem := _unreadable([*fields[:3], "*", fields[4]]) or _unreadable(
        ["*", "*", "*", fields[3], "*"]
    ):
        raise ValueError(f"{text!r} has a {problem}. {_HOW}")
    # Each field is sound, so the month is too short for the day. The calendar repeats in 28 years.
    if _unreadable(fields) or next(CronSim(text, datetime(2001, 1, 1, tzinfo=UTC)), None) is None:
        raise ValueError(f"{text!r} never fires: there is no such date. Correct its day or month.")
    return text


def _unreadable(fields: Sequence[str]) -> str:
    try:
        CronSim(" ".join(fields), datetime.min)
    except CronSimError as error:
        return f"{error} field".lower()
    except (AssertionError, TypeError):  # a step after L or #
        return "bad day-of-week field"
    return ""


def _tzdata(file: str) -> bytes:
    return pkgutil.get_data("tzdata", file) or b""


def _timezone(value: Any) -> str:
    known = _tzdata("zones").decode().split()
    if checks.text(value) in known:
        return str(value)
    # Places only: an abbreviation that looks alike can be hours away.
    places = [zone for zone in known if "/" in zone and not zone.startswith("Etc/")] + ["UTC"]
    spellings = {part.lower(): zone for zone in places for part in (zone.split("/")[-1], zone)}
    close = difflib.get_close_matches(value[:100].lower().replace(" ", "_"), spellings, 1, 0.85)
    hint = f'Did you mean "{spellings[close[0]]}"?' if close else 'Give one like "Europe/Berlin".'
    raise ValueError(f"{value[:100]!r} is not the name of a time zone. {hint}")


def _jobs(value: Any) -> tuple[Job, ...]:
    jobs: tuple[Job, ...] = checks.sequence(checks.instance(Job))(value)
    if not jobs:
        raise ValueError("it has none. List the jobs to run at each tick.")
    return jobs


def _keep(value: Any) -> int:
    if checks.count(1)(value) > MOST_KEPT:
        raise ValueError(f"at most {MOST_KEPT} ticks can be kept, but got {value}.")
    return int(value)


_SCHEDULE_CHECKS: dict[str, checks.Check] = {
    "name": checks.name(63),
    "cron": _cron,
    "jobs": _jobs,
    "timezone": _timezone,
    "overlap": checks.matching("skip|allow", '"skip" or "allow"'),
    "catch_up": checks.duration,
    "paused": checks.flag,
    "keep": _keep,
}


@frozen(kw_only=True)
class Schedule(Resource):
    """At each tick, runs `jobs` and the jobs that they depend on, short of its own `depends_on`."""

    name: str = field(kw_only=False)
    cron: str = field(kw_only=False)
    jobs: Sequence[Job] = field(kw_only=False)
    timezone: str = "UTC"
    overlap: Literal["skip", "allow"] = "skip"
    catch_up: Duration = "1h"
    paused: bool = False
    keep: int = 30

    def __attrs_post_init__(self) -> None:
        check_resource(self, **_SCHEDULE_CHECKS)
        if both := {job.address for job in self.jobs} & set(map(address_of, self.depends_on)):
            raise DeclarationError(
                f"{self.address}: {min(both)} is in jobs, which run at each tick, and in "
                "depends_on, which run only at apply. Keep it in one."
            )

    @property
    def address(self) -> str:
        return f"schedule.{self.name}"


def cron_of(schedule: Schedule) -> Cron:
    if schedule.timezone == "UTC":
        return Cron(schedule.cron)
    zone = _tzdata(f"zoneinfo/{schedule.timezone}")
    return Cron(schedule.cron, schedule.timezone, base64.b64encode(zone).decode())
