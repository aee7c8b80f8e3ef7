"""Each write reads its object again, and refuses what the plan did not show."""

from dataclasses import replace

import pytest

from rayinfra import ApplyError, EventKind
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, STAMP
from tests.planning.declare import cluster, config, job

MAP = "v1/ConfigMap"


def fails(world, resources, meanwhile, said, **options):
    """`meanwhile` runs between the plan and its first step."""

    def on_event(event):
        if event.kind is EventKind.PLANNED:
            world.clock.advance(1)
            meanwhile()

    with pytest.raises(ApplyError, match=f"{said} after the plan was made"):
        world.stack(*resources).apply(on_event=on_event, **options)


def restamp(world, kind, name, **changes):
    live = world.get(kind, name)
    world.annotate(live, {STAMP: replace(live.stamp, **changes).encode()})


def test_someone_else_creates_it(world):
    fails(world, [config()], world.stack(config(), name="other").apply, "someone else created it")
    assert world.get(MAP, "settings").stamp.stack == "other"


@pytest.mark.parametrize(
    ("meanwhile", "said"),
    [
        (lambda world: world.delete(world.get(MAP, "settings")), "it was deleted"),
        (lambda world: restamp(world, MAP, "settings", ttl=1), "another apply changed it"),
        (lambda world: world.body(MAP, "settings")["data"].update(key="hand"), "it was edited"),
    ],
)
def test_what_is_to_be_updated_changes(world, meanwhile, said):
    world.apply(config())
    fails(world, [config(data={"key": "new"})], lambda: meanwhile(world), said)
    assert "new" not in str(world.get(MAP, "settings") and world.body(MAP, "settings"))


@pytest.mark.parametrize(
    ("changes", "said"),
    [({"stack": "other"}, "it was given up"), ({"prevent_destroy": True}, "it was protected")],
)
def test_what_is_to_be_deleted_changes(world, changes, said):
    world.apply(config(), config("kept"))
    fails(world, [config("kept")], lambda: restamp(world, MAP, "settings", **changes), said)
    assert world.get(MAP, "settings")


def test_a_jobs_cluster_goes(world):
    world.apply(cluster())
    gone = "cluster.c expired or was deleted"
    fails(world, [job(on=cluster())], lambda: world.delete(world.get(CLUSTER, "c")), gone)
    assert world.names(JOB) == []


@pytest.mark.parametrize("said", ["another apply destroyed it", "another apply submitted it"])
def test_a_jobs_record_moves_on(world, said):
    world.apply(job())
    (record,) = world.list(RECORD)

    def meanwhile():
        if "destroyed" in said:
            world.delete(record)
        else:
            restamp(world, RECORD, record.name, run=replace(record.stamp.run, serial=5))

    before = world.names(JOB)
    fails(world, [job(entrypoint="new")], meanwhile, said)
    assert world.names(JOB) == before
