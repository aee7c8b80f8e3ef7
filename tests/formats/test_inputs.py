"""The digests of a run's inputs, as version 0.2 stored them, still say which key has changed."""

from pathlib import Path

from tests.planning.declare import job
from tests.planning.memory import MemoryBackend

STORED = Path(__file__).parent / "v1" / "inputs.json"


def declared(date):
    return job(env={"DATE": date, "SAME": "1"}, runtime_env={"pip": ["a"]}, triggers={"model": 1})


def test_a_stored_mark_is_read_and_is_what_is_written():
    world = MemoryBackend()
    world.apply(declared("monday"))
    (marks,) = (row.marks for row in world.rows.values() if "inputs" in row.marks)
    assert marks["inputs"] == STORED.read_text().strip()
    assert [field.name for field in world.plan(declared("tuesday")).changes[0].fields] == [
        "env.DATE"
    ]
