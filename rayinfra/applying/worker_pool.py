"""Running a graph of steps in order, several at a time."""

from __future__ import annotations

import heapq
import itertools
import queue
import threading
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from rayinfra.planning.graph import reachable
from rayinfra.planning.order import Phase

if TYPE_CHECKING:
    import networkx as nx


class Ending(Enum):
    DONE = auto()
    FAILED = auto()
    # It goes on without this apply, so its dependents are left for a later one.
    UNFINISHED = auto()
    SKIPPED = auto()
    NOT_STARTED = auto()


class WorkerPool:
    """`priority` is None for a step with nothing to do. Of the others, the lowest goes first."""

    def __init__(
        self,
        steps: nx.DiGraph[Phase],
        perform: Callable[[Phase], Ending],
        priority: Callable[[Phase], int | None],
        parallelism: int,
    ) -> None:
        self._steps, self._perform, self._priority = steps, perform, priority
        self._parallelism = parallelism
        self._waiting_for = dict(steps.in_degree())
        self._ready: list[tuple[int, int, Phase]] = []
        self._arrival = itertools.count()
        self._todo: queue.SimpleQueue[Phase | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[Phase] = queue.SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._endings: dict[Phase, Ending] = {}

    def run(self) -> None:
        """Start steps until none can start. Call `finish` next, even after an interruption."""
        self._release([step for step, count in self._waiting_for.items() if not count])
        running = 0
        while self._ready or running:
            while self._ready and running < self._parallelism:
                running += 1
                if len(self._workers) < running:
                    # Daemons, so that a second Ctrl-C need not wait for them.
                    worker = threading.Thread(target=self._work, daemon=True)
                    worker.start()
                    self._workers.append(worker)
                self._todo.put(heapq.heappop(self._ready)[2])
            step = self._ended.get()
            running -= 1
            if self._endings[step] is Ending.DONE:
                self._release(self._unblocked(step))

    def finish(self) -> dict[Phase, Ending]:
        """Wait for the steps that have started, and say how each step ended."""
        # One more, for a worker that an interruption has kept off the list.
        for _ in range(len(self._workers) + 1):
            self._todo.put(None)
        for worker in self._workers:
            worker.join()
        failed = [step for step, ending in self._endings.items() if ending is Ending.FAILED]
        skipped = reachable(failed, self._steps.successors)
        return {
            step: self._endings.get(step, Ending.SKIPPED if step in skipped else Ending.NOT_STARTED)
            for step in self._steps
        }

    def _work(self) -> None:
        while (step := self._todo.get()) is not None:
            self._endings[step] = Ending.FAILED
            try:
                self._endings[step] = self._perform(step)
            finally:
                self._ended.put(step)

    def _unblocked(self, step: Phase) -> list[Phase]:
        for later in self._steps.successors(step):
            self._waiting_for[later] -= 1
        return [later for later in self._steps.successors(step) if not self._waiting_for[later]]

    def _release(self, steps: list[Phase]) -> None:
        for step in steps:  # grows, in place of a recursion
            priority = self._priority(step)
            if priority is None:
                self._endings[step] = Ending.DONE
                steps += self._unblocked(step)
            else:
                heapq.heappush(self._ready, (priority, next(self._arrival), step))
