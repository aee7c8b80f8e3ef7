"""The stored intent of an apply, and the record of a job that was renamed."""

import json
from pathlib import Path

from rayinfra.applying.intent import intent_name
from rayinfra.lifecycle.live import DATA, LOCK, RECORD
from rayinfra.lifecycle.records import record_name
from tests.planning.declare import job
from tests.planning.memory import MemoryBackend

STORED = json.loads((Path(__file__).parent / "v1" / "intent_and_rename.json").read_text())


def test_an_apply_under_way_on_another_machine_stays_on_record():
    world = MemoryBackend()
    world.create_record(LOCK, intent_name("demo"), STORED["intent"])
    world.apply(job("new", moved_from="old"))
    left, stored = world.get(LOCK, intent_name("demo")).marks[DATA], STORED["intent"][DATA]
    assert json.loads(left)["applies"] == json.loads(stored)["applies"]
    assert json.loads(left)["wishes"].keys() == {"job.new"}


def test_a_renamed_run_stands():
    world = MemoryBackend()
    world.create_record(RECORD, record_name("demo", "job.new"), STORED["renamed_record"])
    assert not world.plan(job("new")).has_changes
    assert world.plan(job("new", "edited")).changes[0].reason == "its entrypoint changed"
