"""What the server made of a write stays understood: to forget it would replace the cluster."""

import json
from pathlib import Path

from rayinfra.planning.admitted import ADMITTED
from tests.planning.declare import actions, cluster, fixed
from tests.planning.memory import MemoryBackend, Row

STORED = Path(__file__).parent / "v1" / "admitted_cluster.json"


def test_format_1_excuses_an_added_container_and_a_mirrored_image():
    stored, world = json.loads(STORED.read_text()), MemoryBackend()
    world.rows["cluster", "c"] = Row("uid", stored["body"], stored["marks"], generation=5)
    assert actions(world.plan(cluster(fixed()))) == {}
    stored["marks"][ADMITTED] = stored["marks"][ADMITTED].replace('"format":1', '"format":2')
    assert actions(world.plan(cluster(fixed()))) == {"cluster.c": "replace"}
