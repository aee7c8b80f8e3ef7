"""A stored schedule goes on ticking, and its history stays readable."""

import json
from pathlib import Path

import pytest

from rayinfra import RayInfraError
from rayinfra.lifecycle.live import SCHEDULE
from rayinfra.lifecycle.ticking import tick_schedules
from tests.planning.memory import MemoryBackend, Row

STORED = Path(__file__).parent / "v1" / "schedule.json"


def restored():
    world = MemoryBackend(local=True)
    for uid, (kind, name, marks) in enumerate(json.loads(STORED.read_text())):
        world.rows[kind, name] = Row(f"stored-{uid}", {}, marks)
    return world


def test_format_1_keeps_its_zone_its_ticks_and_a_jobs_runs():
    world = restored()
    world.clock.advance(10 * 86400)
    tick_schedules(world, world.now())
    ticks = [(run.scheduled_at, run.state) for run in world.stack().history("nightly")]
    assert ticks[0] == ("2027-01-25T02:00:00+01:00", "missed")
    assert ticks[-1] == ("2027-01-16T02:00:00+01:00", "succeeded")
    runs = world.stack().history("train")
    assert [run.why for run in runs] == ["its entrypoint changed", "its first run"]


def test_a_newer_format_is_reported_and_not_ticked():
    world = restored()
    marks = world.rows[SCHEDULE, world.names(SCHEDULE)[0]].marks
    marks["data"] = marks["data"].replace('"format":1', '"format":2')
    [decision] = tick_schedules(world, world.now() + 86400)
    assert decision.failed and not world.writes
    with pytest.raises(RayInfraError, match="Upgrade rayinfra"):
        world.stack().plan()
