"""Reading a log file that may still be growing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_TAIL_BYTES = 16384


def tail(path: Path, lines: int = 50) -> str:
    """The last lines of a file; empty if there is none."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            found = file.read(_TAIL_BYTES).splitlines()
    except OSError:
        return ""
    whole = found[1:] if start and len(found) > 1 else found
    return b"\n".join(whole[-lines:]).decode(errors="replace")


def read(path: Path, may_grow: Callable[[], bool]) -> Iterator[str]:
    """A file's lines, without their ends. At its end, `may_grow` waits, or says not to."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return
    with file:
        begun, last_pass = b"", False
        while True:
            for piece in file:
                begun += piece
                if begun.endswith(b"\n"):
                    yield begun.decode(errors="replace").rstrip("\r\n")
                    begun = b""
            if last_pass:
                break
            last_pass = not may_grow()
            if os.fstat(file.fileno()).st_size < file.tell():  # it was cut, for lack of room
                begun = b""
                file.seek(0)
        if begun:
            yield begun.decode(errors="replace")
