"""The lock and holds last while they are renewed, on a clock that is passed in."""

import contextlib
import json
import threading

import pytest

from rayinfra import LockError
from rayinfra.applying.holds import Holds, Ticket
from rayinfra.applying.lock import LEASE_SECONDS, StackLock, lock_name
from rayinfra.lifecycle.claims import HOLD_SECONDS
from rayinfra.lifecycle.live import CLUSTER, DATA, LOCK
from tests.planning.declare import cluster


def lock_of(world):
    lock = StackLock(world, "demo", 0, lambda _: None, threading.Event(), world.clock)
    return contextlib.closing(lock)


def stall(lock):
    """Its thread renews nothing from now on."""
    lock.tend = lambda: None


def owner(world):
    return json.loads(world.get(LOCK, lock_name("demo")).marks[DATA])["token"]


def test_the_lock_is_renewed_for_as_long_as_a_step_writes(world):
    with lock_of(world) as mine, lock_of(world) as other, mine.writing():
        for _ in range(10):
            world.clock.advance(LEASE_SECONDS / 2)
            mine.tend()
            with pytest.raises(LockError, match="is locked by"), other.writing():
                pass
        assert (owner(world), mine.takes) == (mine.holder["token"], 1)


def test_the_lock_is_given_back_once_nothing_writes(world):
    with lock_of(world) as mine:
        with mine.writing():
            pass
        mine.tend()
        assert world.names(LOCK)
        world.clock.advance(1)
        mine.tend()
        assert not world.names(LOCK)


def test_a_stalled_holder_loses_the_lock_and_writes_only_once_it_has_it_back(world):
    with lock_of(world) as mine, lock_of(world) as other:
        stall(mine)
        with mine.writing():
            world.clock.advance(LEASE_SECONDS + 1)
        entered, done = threading.Event(), threading.Event()

        def write():
            with mine.writing():
                entered.set()
            done.set()

        with other.writing():
            assert owner(world) == other.holder["token"]
            reads = threading.Semaphore(0)
            world.on_request = lambda *_: reads.release()
            threading.Thread(target=write).start()
            assert reads.acquire(timeout=60) and reads.acquire(timeout=60)
            assert not entered.is_set()
        other.close()
        assert done.wait(60)
        assert mine.takes > 1


def test_a_stalled_holder_does_not_release_its_successors_lock(world):
    with lock_of(world) as mine, lock_of(world) as other:
        stall(mine)
        with mine.writing():
            world.clock.advance(LEASE_SECONDS + 1)
        with other.writing():
            mine.close()
            assert owner(world) == other.holder["token"]


def test_a_hold_keeps_a_cluster_while_it_is_renewed_and_lapses_after(world):
    world.apply(cluster(idle_ttl=1))
    with contextlib.closing(Holds(world, "demo")) as holds:
        ticket = Ticket("c", "a test")
        holds.take(ticket)
        for _ in range(5):
            assert world.sweep(after=HOLD_SECONDS - 1) == []
            holds.renew()
        assert world.sweep(after=HOLD_SECONDS + 2) == [("delete", "c")]
        holds.renew()
        assert not holds.drop(ticket)
        assert world.names(CLUSTER) == []
