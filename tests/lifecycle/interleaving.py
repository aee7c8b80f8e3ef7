"""Running two actors against one in-memory backend, in every order of their requests.

Orders that differ only in requests that cannot affect each other are run once: this is dynamic
partial-order reduction, with sleep sets.
"""

import copy
import threading
from typing import NamedTuple

from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, LOCK, RECORD

PAUSE = "pause"
_CONTESTED = (RECORD, JOB, CLUSTER, BUNDLE)
# Longer than a starter's lease.
_OUTAGE_SECONDS = 31


class Killed(Exception):
    """Every later request raises it too, so no handler can write anything."""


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
        except Exception as error:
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
    # By the order so far: the second actor could go next, and who would then sleep.
    forks = {}
    pending = [((), None)]
    while pending:
        world, actors = begin()
        steps = _run(world, actors, *pending.pop(), forks)
        if not any(actor.next for actor in actors):
            yield world, actors
        order = tuple(index for index, _ in steps)
        seconds = [actors[1].next] if actors[1].next else []
        found = []
        for place, (index, request) in reversed(list(enumerate(steps))):
            if index == 1:
                seconds.append(request)
            elif order[:place] in forks and not all(map(request.commutes_with, seconds)):
                found.append(((*order[:place], 1), forks.pop(order[:place])))
        pending += reversed(found)
        for actor in actors:
            actor.kill()


def _run(world, actors, prefix, asleep, forks):
    """Follow `prefix`, and then prefer the first actor. It ends early if only a sleeper is left."""
    steps, paused = [], set()
    while alive := [index for index, actor in enumerate(actors) if actor.next]:
        # One that has paused would only see the same again, until the other has written.
        able = [index for index in alive if index not in paused]
        if not able:
            world.clock.advance(_OUTAGE_SECONDS)
            paused.clear()
            continue
        if len(steps) < len(prefix):
            index = prefix[len(steps)]
        elif able == [asleep]:
            break
        else:
            index = 1 if asleep == 0 else able[0]
            commute = len(alive) == 2 and actors[0].next.commutes_with(actors[1].next)
            if index == 0 and len(able) == 2:
                forks[tuple(each for each, _ in steps)] = 0 if commute else None
            asleep = asleep if commute else None
        request = actors[index].next
        actors[index].step()
        steps.append((index, request))
        if request.verb == PAUSE:
            paused.add(index)
        elif request.verb not in ("get", "list"):
            paused.discard(1 - index)
    return steps
