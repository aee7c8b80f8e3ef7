"""A job's log can fill the disk, and ending that job takes writes to the store."""

from __future__ import annotations

import shutil
from contextlib import suppress

from rayinfra_local.folder import Folder

_MIB = 2**20
# Below the first, a writer may take all that is left at any moment. Below the second, it is full.
_SHORT_BYTES, _FULL_BYTES = 64 * _MIB, 4 * _MIB
_KEPT_BYTES = _MIB // 4
GAP = b"[rayinfra: the disk was full, so the log up to here was dropped]\n"


def is_short(folder: Folder) -> bool:
    return shutil.disk_usage(folder.path).free < _SHORT_BYTES


def is_full(folder: Folder) -> bool:
    return shutil.disk_usage(folder.path).free < _FULL_BYTES


def make_room(folder: Folder) -> None:
    """Cut the largest log down to its end. In place, because its job may still be writing."""
    with suppress(OSError):
        sizes = {log: log.stat().st_size for log in folder.job_log("").parent.iterdir()}
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if largest is None or sizes[largest] < 4 * _KEPT_BYTES:
            return
        with largest.open("r+b", buffering=0) as log:
            log.seek(sizes[largest] - _KEPT_BYTES)
            kept = GAP + log.read(_KEPT_BYTES).split(b"\n", 1)[-1]
            log.seek(0)
            log.write(kept)
            log.truncate()
