"""Seeing to it that one supervisor runs for a folder while there is work for it."""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from rayinfra import __version__
from rayinfra.provider import BUNDLE, CLUSTER, JOB, RECORD, SERVICE, WAITING, awaits_sweep
from rayinfra_local import environment, processes, services
from rayinfra_local.database import Database
from rayinfra_local.folder import open_private
from rayinfra_local.live_objects import to_live

_MODULE, _VERSION = "rayinfra_local.supervisor", "RAYINFRA_SUPERVISOR_VERSION"


def has_work(database: Database) -> bool:
    """Whether anything is left to run or to expire."""
    if any(map(services.runs, database.rows(SERVICE))):
        return True
    clusters = [to_live(row) for row in database.rows(CLUSTER)]
    if not all(live.cluster.shape.suspended and live.cluster.ready for live in clusters):
        return True
    jobs, bundles = ([to_live(row) for row in database.rows(kind)] for kind in (JOB, BUNDLE))
    running = any(job.deleting or not job.job.ended_in_ray for job in jobs)
    return (
        running or awaits_sweep(clusters, bundles, jobs) or bool(database.marked(RECORD, WAITING))
    )


def take_duty(database: Database) -> int | None:
    """The locked file of the supervisor, if there is work and nobody else holds it.

    Whoever lets go of the lock looks for work again, since a writer may have found it taken.
    """
    while database.folder.database.exists():
        lock = open_private(database.folder.supervisor_lock, os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if has_work(database):
                return os.dup(lock)
        except BlockingIOError:
            return None
        finally:
            os.close(lock)
        if not has_work(database):
            break
    return None


def was_killed(database: Database) -> bool:
    """By the pid that it left in its lock. To try the lock could keep another from starting."""
    try:
        pid = int(database.folder.supervisor_lock.read_text())
    except (OSError, ValueError):
        return False
    return processes.birth(pid) is None and has_work(database)


def summon(database: Database) -> bool:
    """Start the supervisor if it is needed and does not run. True if it was started."""
    folder = database.folder
    with folder.explaining():
        lock = take_duty(database)
        if lock is None:
            return False
        try:
            os.ftruncate(lock, 0)
            with open(folder.supervisor_log, "ab", opener=open_private) as log:
                # It inherits the lock, so no second one starts while it is loading.
                process = subprocess.Popen(
                    [sys.executable, "-m", _MODULE, folder.path, str(lock)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={
                        **environment.of_machine(environment.capture()["environment"]),
                        _VERSION: __version__,
                    },
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)
    threading.Thread(target=process.wait, daemon=True).start()
    return True


def replace_outdated(database: Database) -> None:
    """A supervisor of version 0.1 knows no waiting runs. Clusters and jobs run on without it."""
    folder = database.folder
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int(folder.supervisor_lock.read_text()))
        if (
            process.cmdline()[2:4] == [_MODULE, str(folder.path)]
            and _VERSION not in process.environ()
        ):
            process.kill()
            process.wait(1)
    summon(database)
