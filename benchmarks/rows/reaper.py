"""The peak memory of the reaper's pod, while it keeps many clusters and then deletes them all."""

import re
import time
from pathlib import Path

from benchmarks import stacks
from benchmarks.processes import require, timed
from benchmarks.report import Figure
from benchmarks.traffic import REAPER, reaper_process
from tests.sandbox.waiting import wait_for

_KEEPING_SECONDS = 10


def measure(bench):
    count, kubectl = bench.size(100), bench.new_namespace()

    def apply(idle_ttl):
        stack = bench.stack_file(
            stacks.idle_clusters, namespace=kubectl.namespace, count=count, idle_ttl=idle_ttl
        )
        timed("rayinfra", "apply", stack, "--auto-approve", "--no-wait")

    def until_all(action):
        def logged():
            log = kubectl("logs", REAPER, "--tail=-1", check=False)
            return len(set(re.findall(rf" {action} \S+ (c\d+):", log))) == count

        wait_for(logged, f"the reaper to {action} {count} clusters", timeout=240, interval=1)

    apply("1h")
    until_all("keep")
    process = reaper_process(kubectl)
    time.sleep(_KEEPING_SECONDS)
    keeping = peak_mib(process)
    apply("1s")
    until_all("delete")
    require(process.is_running(), "the reaper was restarted")
    peak = peak_mib(process)
    yield Figure(
        f"The reaper's peak memory, {count} clusters with idle TTLs",
        f"{keeping:.1f} MiB keeping them, {peak:.1f} MiB deleting them",
        target="under 64 MiB",
        met=peak < 64,
    )


def peak_mib(process):
    """The kernel's high-water mark of resident memory, shared libraries included."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024
