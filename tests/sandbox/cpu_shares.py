"""Who gets the CPU when the sandbox has too little. Only root can choose."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

_AGENTS = (b"ray/dashboard/agent.py", b"runtime_env/agent/main.py")


def favour_pods():
    """Linux weighs all pods together as one session, and each local Ray node as another."""
    _cgroup("k8s.io", weight=4)


def favour_rays_agents():
    """A raylet gives its agents a fixed 15 s to start, and dies if one is late."""
    if cgroup := _cgroup("rayinfra-agents", weight=100):
        threading.Thread(target=_gather_agents, args=(cgroup,), daemon=True).start()


def _gather_agents(cgroup):
    before = earlier = set()
    while True:
        pids = set(filter(str.isdecimal, os.listdir("/proc")))
        # Each is looked at twice, as at first it may still be a copy of its parent.
        for pid in pids - earlier:
            with suppress(OSError):
                words = Path("/proc", pid, "cmdline").read_bytes().split(b"\0")
                if any(word.endswith(_AGENTS) for word in words):
                    (cgroup / "cgroup.procs").write_text(pid)
        before, earlier = pids, before
        time.sleep(0.5)


def _cgroup(name, weight):
    """One with this many times the default weight, in either version of cgroups, or None."""
    for root, setting, default in (("cpu", "cpu.shares", 1024), ("", "cpu.weight", 100)):
        folder = Path("/sys/fs/cgroup", root, name)
        with suppress(OSError):
            if (folder.parent / "cgroup.procs").exists():
                folder.mkdir(exist_ok=True)
                (folder / setting).write_text(str(weight * default))
                return folder
    return None
