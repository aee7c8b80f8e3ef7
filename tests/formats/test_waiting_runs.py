"""Runs that were handed over in format 1 still start, whatever upgrade has come between."""

import json
import zlib
from pathlib import Path

from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, WAITING, JobState
from rayinfra.lifecycle.stamps import to_json
from tests.lifecycle.driving import created
from tests.planning.memory import MemoryBackend, Row


def stored():
    world = MemoryBackend(local=True, outcome=JobState.PENDING)
    for each in json.loads((Path(__file__).parent / "v1/waiting_runs.json").read_text()):
        data = zlib.compress(to_json(each["content"]).encode()) if "content" in each else b""
        world.rows[each["kind"], each["name"]] = Row(each["name"], {}, each["marks"], data=data)
    return world


def test_they_start_in_order_on_their_shared_cluster_and_pass_on_outputs():
    world = stored()
    advance(world)
    world.finish(*world.names(JOB), outputs={"model": "s3://m"})
    advance(world)
    second = world.list(JOB)[1]
    assert created(world) == ["a", "b"] and [second.job.cluster] == world.names(CLUSTER)
    assert second.body["runtime_env"]["env_vars"]["MODEL"] == "s3://m"


def test_a_newer_format_is_reported_and_not_guessed_at():
    world = stored()
    for name in world.names(RECORD):
        marks = world.rows[RECORD, name].marks
        marks[WAITING] = marks[WAITING].replace('"format":1', '"format":2')
    assert ["newer rayinfra" in decision.reason for decision in advance(world)] == [True, True]
    assert world.writes == []
