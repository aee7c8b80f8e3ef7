"""Who is applying, or holds a lock or an intent, and whether that command has ended."""

import getpass
import os
import socket
import uuid
from collections.abc import Mapping
from typing import Any

from rayinfra.protocols import Backend

# Of this process's applies that have ended, but could not give back what they held.
_abandoned_tokens: set[str] = set()


def this_command() -> dict[str, Any]:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    who = f"{user}@{socket.gethostname()}"
    return {"token": uuid.uuid4().hex, "holder": who, "pid": os.getpid(), "pid_space": _pid_space()}


def abandon(holder: Mapping[str, Any]) -> None:
    _abandoned_tokens.add(holder["token"])


def _pid_space() -> str:
    """Equal only where a process id means the same process. Empty if that cannot be told."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def is_dead(holder: Mapping[str, Any]) -> bool:
    if holder.get("token") in _abandoned_tokens:
        return True
    if not holder.get("pid_space") or holder["pid_space"] != _pid_space():
        return False
    import psutil  # only here, to keep it out of every command's start

    try:
        os.kill(holder["pid"], 0)
        return bool(psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE)
    except ProcessLookupError:
        return True
    except (OSError, psutil.Error):
        return False


def author(backend: Backend) -> str:
    """The target's `user`, if it has one. It is for people to read: any editor can write it."""
    try:
        return getattr(backend, "user", "") or f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return socket.gethostname()
