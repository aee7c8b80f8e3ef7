"""Seeing to it that one supervisor runs for a folder while there is work for it."""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
import threading

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    JOB,
    JOB_ITSELF,
    SETTLED,
    Live,
    RayInfraError,
    bundles_in_use,
    expiry,
)
from rayinfra_local import environment
from rayinfra_local.database import Database
from rayinfra_local.folder import open_private
from rayinfra_local.live_objects import to_live


def has_work(database: Database) -> bool:
    """Whether anything is left to run or to expire."""
    if not all(_cluster_rests(to_live(row)) for row in database.rows(CLUSTER)):
        return True
    jobs = [to_live(row) for row in database.rows(JOB)]
    used = bundles_in_use(jobs)
    bundles = map(to_live, database.rows(BUNDLE))
    return not all(map(_job_rests, jobs)) or any(b.stamp and b.name not in used for b in bundles)


def _cluster_rests(cluster: Live) -> bool:
    if not (cluster.cluster.shape.suspended and cluster.cluster.ready):
        return False
    try:
        return not cluster.stamp or (cluster.stamp.ttl is None and expiry.idle_ttl(cluster) is None)
    except RayInfraError:
        return True


def _job_rests(job: Live) -> bool:
    if job.deleting or not job.job.ended_in_ray:
        return False
    expires = any(stage.target == JOB_ITSELF for _, stage in expiry.stages(job))
    return job.stamp is None or (SETTLED in job.marks and not expires)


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


def summon(database: Database) -> bool:
    """Start the supervisor if it is needed and does not run. True if it was started."""
    folder = database.folder
    with folder.explaining():
        lock = take_duty(database)
        if lock is None:
            return False
        try:
            with open(folder.supervisor_log, "ab", opener=open_private) as log:
                # It inherits the lock, so no second one starts while it is loading.
                process = subprocess.Popen(
                    [sys.executable, "-m", "rayinfra_local.supervisor", folder.path, str(lock)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=environment.of_machine(environment.capture()["environment"]),
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)
    threading.Thread(target=process.wait, daemon=True).start()
    return True
