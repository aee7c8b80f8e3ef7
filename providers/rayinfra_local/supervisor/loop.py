"""Gives every cluster and job its next step when that is due, and sweeps."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from rayinfra.provider import (
    CLUSTER,
    JOB,
    SERVICE,
    Conflict,
    Gone,
    Journal,
    advance,
    sweep,
    tick_schedules,
)
from rayinfra_local import launcher
from rayinfra_local.database import Database, Mirror, Row
from rayinfra_local.folder import Folder
from rayinfra_local.statuses import ClusterState
from rayinfra_local.store import LocalStore
from rayinfra_local.supervisor import clusters, jobs, nodes
from rayinfra_local.supervisor.services import Services

# Takes one step, and says in how many seconds the next is due; infinity means at the next write.
Step = Callable[[Database, Row], float]

_TICK_SECONDS = 0.025
_SWEEP_SECONDS = 1
_ADVANCE_SECONDS = 0.1
_SECONDS_AFTER_ERROR = 2
_THREADS = 16
_MOST_LOG_BYTES = 8 * 2**20

log = logging.getLogger("rayinfra.supervisor")


class _Controller:
    """Steps the objects of one kind: side by side, but each in one thread at a time."""

    def __init__(self, database: Database, kind: str, step: Step) -> None:
        self.mirror = Mirror(database, kind)
        self._database, self._step = database, step
        self._pool = ThreadPoolExecutor(_THREADS)
        self._due: dict[str, float] = {}
        self._running: dict[str, Future[float]] = {}

    def notice_writes(self) -> None:
        self._due.update((row.uid, 0) for row in self.mirror.refresh()[0])

    def tick(self) -> None:
        now = time.monotonic()
        for uid in [uid for uid, future in self._running.items() if future.done()]:
            delay = self._running.pop(uid).result()
            if delay < math.inf:
                self._due.setdefault(uid, now + delay)
        for uid in [uid for uid, due in self._due.items() if due <= now]:
            if uid not in self._running:
                del self._due[uid]
                self._running[uid] = self._pool.submit(self._take_step, uid)

    def _take_step(self, uid: str) -> float:
        try:
            row = self._database.find(uid)
            return self._step(self._database, row) if row else math.inf
        except (Gone, Conflict):
            return _TICK_SECONDS
        except Exception:  # whatever is wrong with this object, the others go on
            log.exception("error at %s", self.mirror.rows.get(uid, uid))
            return _SECONDS_AFTER_ERROR

    def finish(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def supervise(folder: Folder, lock: int | None) -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ", level=logging.INFO
    )
    store = LocalStore(folder)
    while lock is not None:
        os.ftruncate(lock, 0)
        with suppress(OSError):  # on a full disk, it is needed most
            os.pwrite(lock, f"{os.getpid()}\n".encode(), 0)
        log.info("supervisor %d is on duty", os.getpid())
        _work(store, lock)
        log.info("supervisor %d has nothing left to do", os.getpid())
        os.ftruncate(lock, 0)
        os.close(lock)
        lock = launcher.take_duty(store.database)


def _work(store: LocalStore, lock: int) -> None:
    database, done = store.database, threading.Event()
    of_clusters = _Controller(database, CLUSTER, clusters.step)
    services = Services()
    of_services = _Controller(database, SERVICE, services.step)
    controllers = (of_clusters, of_services, _Controller(database, JOB, jobs.step))
    tasks = (_keep_sweeping, _keep_advancing)
    threads = [threading.Thread(target=task, args=(store, done), daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    seen, known = 0, list[Row]()
    while os.fstat(lock).st_nlink and (revision := database.revision()):
        if revision != seen:
            if not launcher.has_work(database):
                break
            seen = revision
            for controller in controllers:
                controller.notice_writes()
            known = list(of_clusters.mirror.rows.values()) or known
        for controller in controllers:
            controller.tick()
        time.sleep(_TICK_SECONDS)
    else:
        # The folder is probably being removed: see how that ends.
        time.sleep(1)
    done.set()
    for controller in controllers:
        controller.finish()
    services.close()
    for thread in threads:
        thread.join()
    # Nobody could ever find the nodes of a cluster that was removed with the folder.
    lost = [row for row in known if database.find(row.uid) is None]
    if orphans := [node for row in lost for node in ClusterState.of(row).nodes]:
        nodes.end(orphans)


def _keep_sweeping(store: LocalStore, done: threading.Event) -> None:
    journal = Journal(lambda decision: log.info("%s", decision))
    while not done.is_set():
        try:
            journal.add(sweep(store, store.now()))
        except Exception:
            log.exception("the sweep failed")
        _shorten_log(store.folder)
        done.wait(_SWEEP_SECONDS)


def _keep_advancing(store: LocalStore, done: threading.Event) -> None:
    """After every write; and now and then, for what only takes time."""
    journal = Journal(lambda decision: log.info("%s", decision))
    seen, due = 0, 0.0
    while not done.wait(_ADVANCE_SECONDS):
        try:
            revision = store.database.revision()
            if revision != seen or time.monotonic() > due:
                seen, due = revision, time.monotonic() + _SWEEP_SECONDS
                journal.add([*tick_schedules(store, store.now()), *advance(store)])
        except Exception:
            log.exception("waiting runs could not be advanced")
            done.wait(_SECONDS_AFTER_ERROR)


def _shorten_log(folder: Folder) -> None:
    """In place, because the file is this process's standard error."""
    path = folder.supervisor_log
    with suppress(OSError):
        if path.stat().st_size > _MOST_LOG_BYTES:
            path.write_bytes(path.read_bytes()[-_MOST_LOG_BYTES // 2 :].partition(b"\n")[2])
