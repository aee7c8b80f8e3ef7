"""Running two actors against one in-memory backend, in every order of their requests.

Orders that differ only in requests that cannot affect each other are run once (sleep sets).
"""

import copy
import threading
from typing import NamedTuple

from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, LOCK, RECORD

PAUSE = "pause"
_CONTESTED = (RECORD, JOB, CLUSTER, BUNDLE)
# Longer than a starter's lease.
_OUTAGE_SECONDS = 31


class Killed(BaseException):
    """Like a signal, it passes every handler."""


class Request(NamedTuple):
    verb: str
    kind: str = ""
    name: str = ""

    def commutes_with(self, other):
        if PAUSE in (self.verb, other.verb):
            return False
        if self.kind != other.kind or {self.verb, other.verb} <= {"get", "list"}:
            return True
        return "list" not in (self.verb, other.verb) and self.name != other.name


class Actor:
    """It stops before each request. After `lifetime` of them, it is killed.

    One that `locks` first plans only to refuse early, so its race begins at the stack's lock.
    """

    def __init__(self, world, act, lifetime=None, locks=False):
        self._racing = not locks
        self.backend = copy.copy(world)
        self.backend.on_request = self._request
        self.next = self.result = None
        self.made, self.killed, self._lifetime = [], False, lifetime
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=(act,), daemon=True).start()
        self._until_stopped()

    def step(self):
        self.made.append(self.next)
        self._go.release()
        self._until_stopped()

    def kill(self):
        if self.next:
            self.killed = True
            self.step()

    def _until_stopped(self):
        assert self._stopped.acquire(timeout=120), "an actor hangs"

    def _run(self, act):
        try:
            self.result = act(self.backend)
        except BaseException as error:
            self.result = error
        self.next = None
        self._stopped.release()

    def _request(self, verb, kind="", name=""):
        self._racing |= kind == LOCK
        if not self._racing or (verb != PAUSE and kind not in _CONTESTED):
            return
        self.killed |= len(self.made) == self._lifetime
        if not self.killed:
            self.next = Request(verb, kind, name)
            self._stopped.release()
            self._go.acquire()
        if self.killed:
            raise Killed


def every_order(begin):
    """`begin()` gives a world and two actors. Yields those once both have ended, for each order."""
    pending = [((), None)]
    while pending:
        prefix, asleep = pending.pop()
        world, actors = begin()
        order, waiting = [], set()
        while alive := [index for index, actor in enumerate(actors) if actor.next]:
            # One that has paused would only see the same again, until the other has written.
            able = [index for index in alive if index not in waiting]
            if not able:
                world.clock.advance(_OUTAGE_SECONDS)
                waiting.clear()
                continue
            if len(order) < len(prefix):
                index = prefix[len(order)]
            else:
                awake = [index for index in able if index != asleep]
                if not awake:
                    break
                index = awake[0]
                if len(awake) == 2:
                    commute = actors[0].next.commutes_with(actors[1].next)
                    pending.append(((*order, 1), 0 if commute else None))
                if asleep is not None and not actors[asleep].next.commutes_with(actors[index].next):
                    asleep = None
            verb = actors[index].next.verb
            actors[index].step()
            order.append(index)
            if verb == PAUSE:
                waiting.add(index)
            elif verb not in ("get", "list"):
                waiting.discard(1 - index)
        else:
            yield world, actors
        for actor in actors:
            actor.kill()
