"""A start against each rival, in every order of their requests, and killed after each of them."""

import copy
import re
from functools import partial

import pytest

from rayinfra import BusyError, DeleteJob, Deletion, SharedCluster
from rayinfra.applying.waiting import Tracker
from rayinfra.lifecycle import sweep as sweeping
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.launching import LEASE_SECONDS
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, RECORD, JobState
from tests.lifecycle.driving import unfinished
from tests.lifecycle.interleaving import PAUSE, Actor, every_order
from tests.planning.declare import cluster, job, spec
from tests.planning.memory import MemoryBackend

RACES = [
    ("second_starter", "shared"),
    ("sweep", "shared"),
    ("sweep", "named"),
    ("cancel", "own"),
    ("edit", "own"),
    ("destroy", "own"),
    ("forced_destroy", "own"),
]
PLACES = {
    "own": spec(),
    "shared": SharedCluster("pool", spec(), idle_ttl="1m"),
    "named": cluster(idle_ttl="1m"),
}


@pytest.fixture(autouse=True)
def one_request_at_a_time(monkeypatch):
    monkeypatch.setattr(sweeping, "_THREADS", 1)
    monkeypatch.setattr(Tracker, "pause", lambda self, *_: self._backend.on_request(PAUSE, "", ""))


class Race:
    """One job waits, with nothing before it. Its code and its cluster are overdue but for that."""

    def __init__(self, place, root):
        (root / "run.py").write_text("pass")
        self.place, self.root = PLACES[place], root
        self._first = first = MemoryBackend(local=True, outcome=JobState.PENDING)
        if place != "own":
            first.stack(self.place).apply()
        self.stack(first).apply(detach=True)
        first.clock.advance(3600)

    def stack(self, backend, entrypoint="old"):
        gone = Deletion(on_success=[DeleteJob()])
        declared = job("j", entrypoint, self.place, working_dir=".", deletion=gone)
        return backend.stack(declared, root=self.root)

    def world(self):
        world = copy.copy(self._first)
        world.rows, world.clock = copy.deepcopy((world.rows, world.clock))
        world.writes = []
        return world

    def second_starter(self, backend):
        return advance(backend)

    def sweep(self, backend):
        return sweeping.sweep(backend, backend.now())

    def cancel(self, backend):
        return self.stack(backend).cancel("j")

    def edit(self, backend):
        return self.stack(backend, "new").apply(detach=True, parallelism=1)

    def destroy(self, backend):
        return self.stack(backend).destroy(parallelism=1)

    def forced_destroy(self, backend):
        return self.stack(backend).destroy(parallelism=1, force=True)


def started(world):
    """The entrypoint of each job that was ever created."""
    made = (live for verb, live in world.writes if (verb, live.kind) == ("create", JOB))
    return [live.body["entrypoint"] for live in made]


def go_on(world):
    """The reaper comes back, and whatever it starts succeeds and is deleted."""
    for _ in range(3):
        world.clock.advance(LEASE_SECONDS + 1)
        assert not [decision for decision in advance(world) if decision.failed]
        world.sweep()
        for live in world.list(JOB):
            if not live.job.state.finished:
                assert world.get(BUNDLE, live.body["bundle"]), "it has lost its code"
                world.run(live.name)
                assert world.get(CLUSTER, live.job.cluster), "it has lost its cluster"
                world.finish(live.name)
        world.sweep()
    assert world.waiting() == []


def judge(race, rival, world, result):
    refused = isinstance(result, BusyError)
    assert refused or not isinstance(result, BaseException), result
    before = started(world)
    if "destroy" in rival and not refused:
        assert world.names(JOB) == world.names(RECORD) == []
    go_on(world)
    runs = started(world)
    if refused:
        assert rival in ("edit", "destroy") and runs == ["old"]
    elif rival == "edit":
        assert runs == ["new"]
    elif "destroy" in rival:
        assert runs == before and len(runs) <= (rival == "forced_destroy")
        return
    elif rival == "cancel":
        assert runs == before and len(runs) <= 1
        assert [
            each.state for each in race.stack(world).status().resources if each.address == "job.j"
        ] == ["stopped"]
        return
    else:
        assert runs == ["old"]
    after = race.stack(world, runs[0]).plan()
    assert not [change for change in after.changes if change.address == "job.j"], "it was lost"


def state_of(world):
    rows = ((key, row.state, row.deleting, row.marks) for key, row in sorted(world.rows.items()))
    return re.sub(r"uid-\d+", "", repr([*rows, started(world)]))


def rival_of(race, rival, world, lifetime=None):
    return Actor(world, getattr(race, rival), lifetime, locks=rival == "edit" or "destroy" in rival)


def after_each_write(actor):
    """The lifetimes that matter: to be killed after a read is to be killed before it."""
    while actor.next:
        actor.step()
    return [count for count, made in enumerate(actor.made, 1) if made.verb not in ("get", "list")]


@pytest.mark.parametrize(
    ("rival", "place"),
    RACES,
)
def test_a_start_and_a_rival_in_every_order_and_killed_after_each_step(rival, place, tmp_path):
    race, judged, orders = Race(place, tmp_path), set(), 0

    def begin(lifetime):
        world = race.world()
        return world, [Actor(world, advance, lifetime), rival_of(race, rival, world)]

    for lifetime in (None, *after_each_write(Actor(race.world(), advance))):
        for world, (starter, other) in every_order(partial(begin, lifetime)):
            orders += 1
            assert starter.killed or not [each for each in starter.result if each.failed]
            if (ending := (state_of(world), type(other.result))) not in judged:
                judged.add(ending)
                judge(race, rival, world, other.result)
    assert orders > len(judged) > 1


@pytest.mark.parametrize("rival", ["cancel", "edit", "destroy"])
def test_a_rival_that_is_killed_after_each_step_is_finished_by_the_next(rival, tmp_path):
    race = Race("shared", tmp_path)
    for lifetime in after_each_write(rival_of(race, rival, race.world())):
        world = race.world()
        after_each_write(rival_of(race, rival, world, lifetime))
        advance(world)
        again = rival_of(race, rival, world)
        after_each_write(again)
        judge(race, rival, world, again.result)


@pytest.mark.parametrize("rival", ["second_starter", "cancel", "forced_destroy"])
def test_a_starter_that_stalls_past_its_lease_leaves_no_job_that_is_unwanted(rival, tmp_path):
    race = Race("shared", tmp_path)
    for steps in range(after_each_write(Actor(race.world(), advance))[-1]):
        world = race.world()
        starter = Actor(world, advance)
        for _ in range(steps):
            starter.step()
        in_flight = starter.next[:2] == ("create", JOB)
        world.clock.advance(LEASE_SECONDS + 1)
        getattr(race, rival)(world)
        go_on(world)
        before = started(world)
        after_each_write(starter)
        # Only a request that was already on its way can still land, and its job goes at once.
        assert started(world) == before + ["old"] * in_flight
        assert unfinished(world) == []
