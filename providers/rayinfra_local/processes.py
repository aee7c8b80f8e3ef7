"""Telling processes apart, and ending them. None is ever found by its name."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# In the environment of all that a node starts, with the node's id as its value.
NODE_VARIABLE = "RAYINFRA_NODE"
_STATE, _START_TIME = 0, 19
_KILL_SECONDS = 5


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def birth(pid: int) -> str | None:
    """When a process began; None if it has ended."""
    if sys.platform == "linux":
        # psutil's create_time moves when the clock is set.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[_STATE] == b"Z" else f"{_boot()}/{int(fields[_START_TIME])}"
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return str(process.create_time())
    return None


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def started_by(node_ids: Collection[str]) -> list[psutil.Process]:
    """The processes that carry one of these nodes' ids, whoever their parent is by now."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(NODE_VARIABLE) in node_ids:
                found.append(process)
    return found


def kill_all(find: Callable[[], list[psutil.Process]]) -> bool:
    """Kill what `find` gives until it gives nothing that lives. False if that took too long."""
    deadline = time.monotonic() + _KILL_SECONDS
    while time.monotonic() < deadline:
        killed = False
        for process in find():
            # A process that has become another user's, by sudo, is beyond reach.
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    killed = True
        if not killed:
            return True
        time.sleep(0.02)
    return False
