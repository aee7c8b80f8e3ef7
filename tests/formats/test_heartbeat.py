import json
from pathlib import Path

from rayinfra_kuberay.reaper.heartbeat import Heartbeat


def test_a_heartbeat_of_format_1_keeps_opening_and_a_damaged_one_says_nothing():
    stored = json.loads((Path(__file__).parent / "v1" / "heartbeat.json").read_text())
    beat = Heartbeat.of(stored)
    assert beat == Heartbeat(1800000000.5, "error at cluster c: cannot ask Ray")
    assert beat.patch() == stored
    damaged = {"metadata": {"annotations": {"rayinfra.io/heartbeat": "[]"}}}
    assert Heartbeat.of(damaged) == Heartbeat.of(None) == Heartbeat()
