"""Promise 7: claiming against reaping, with their steps forced into every order.

Both run their real code on the real store. Only their clock is moved on, past the idle TTL.
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from rayinfra import Job, SharedCluster
from rayinfra.applying.step import Settings, Step
from rayinfra.kinds.job import submitting
from rayinfra.lifecycle.live import CLUSTER, JOB
from rayinfra.lifecycle.sweep import sweep
from rayinfra.planning.plan import basis_of
from rayinfra.planning.secrets import Secrets

CLAIMER_STEPS = [("get", CLUSTER), ("annotate", CLUSTER), ("create", JOB), ("annotate", CLUSTER)]
REAPER_STEPS = [("list", CLUSTER), ("list", JOB), ("delete", CLUSTER)]
LATER = 7200


class Turns:
    """Lets each side take its next step only when `order` says so, or the other has finished."""

    def __init__(self, order):
        self.order, self.changed = list(order), threading.Condition()

    def wait(self, side):
        with self.changed:
            assert self.changed.wait_for(
                lambda: side not in self.order or self.order[0] == side, 60
            )

    def taken(self, side, finished=False):
        with self.changed:
            while side in self.order:
                self.order.remove(side)
                if not finished:
                    break
            self.changed.notify_all()


class Stepping:
    """The backend, as one side sees it."""

    reaper = None

    def __init__(self, backend, side, steps, turns):
        self._backend, self._side, self._steps, self._turns = backend, side, list(steps), turns

    def now(self):
        return self._backend.now() + LATER

    def __getattr__(self, name):
        attribute = getattr(self._backend, name)
        if name not in ("get", "list", "annotate", "create", "delete"):
            return attribute

        def call(subject, *arguments):
            if self._steps[:1] != [(name, getattr(subject, "kind", subject))]:
                return attribute(subject, *arguments)
            self._steps.pop(0)
            self._turns.wait(self._side)
            try:
                return attribute(subject, *arguments)
            finally:
                self._turns.taken(self._side)

        return call

    def list(self, kind, stack=None):
        """Each race has a cluster of its own, and its sweep sees only that."""
        return [live for live in self.__getattr__("list")(kind) if self.sees(live)]

    def watch(self, *arguments):
        self._turns.taken(self._side, finished=True)  # it is waiting out a dying cluster
        return self._backend.watch(*arguments)


def race(target, number, order):
    pool = SharedCluster("pool", target.never_starting_spec(), idle_ttl="1h", scope=str(number))
    name = target.stack(pool).apply(no_wait=True)[pool].name
    target.until_quiet(name)
    first = target.cluster(name)
    stack = target.stack(Job("work", "true", pool, start_timeout=None))
    change = basis_of(stack.plan()).changes[-1]
    turns = Turns(order)
    claimer = Stepping(target.backend, "claimer", CLAIMER_STEPS, turns)
    reaper = Stepping(target.backend, "reaper", REAPER_STEPS, turns)
    claimer.sees = reaper.sees = lambda live: (
        name in (live.name, live.job_status and live.job.cluster)
    )

    def claim():
        with Step.open(claimer, stack.name, Settings(unlocked=True), Secrets([])) as step:
            try:
                return submitting.submit(step.at(change.address), change, change.stamp, [])
            finally:
                turns.taken("claimer", finished=True)

    def reap():
        try:
            return sweep(reaper, reaper.now())
        finally:
            turns.taken("reaper", finished=True)

    with ThreadPoolExecutor(2) as threads:
        job, decisions = threads.submit(claim), threads.submit(reap)
    assert not any(decision.failed for decision in decisions.result())
    cluster = target.cluster(job.result().job.cluster)
    assert cluster and not cluster.deleting, f"the job lost its cluster in the order {order}"
    reaped = cluster.uid != first.uid
    assert not reaped or cluster.created_at <= job.result().created_at
    return reaped


def test_promise_7_no_order_of_claiming_and_reaping_costs_a_job_its_cluster(target):
    target.without_reaper()
    length = len(CLAIMER_STEPS) + len(REAPER_STEPS)
    orders = [
        ["reaper" if turn in reapers else "claimer" for turn in range(length)]
        for reapers in itertools.combinations(range(length), len(REAPER_STEPS))
    ]
    with ThreadPoolExecutor(5) as threads:
        reaped = list(threads.map(lambda case: race(target, *case), enumerate(orders)))
    assert len(orders) == 35
    # The reaper wins only if its deletion comes before the claim's write.
    for order, won in zip(orders, reaped, strict=True):
        assert not won or order[:4].count("reaper") == 3, order
    assert any(reaped) and not all(reaped)
