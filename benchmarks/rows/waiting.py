"""The watches and polls of an apply that waits for many jobs."""

import time
from collections import Counter

from benchmarks import fleets, job_status
from benchmarks.audit import Audit
from benchmarks.processes import require
from benchmarks.report import Figure
from tests.support.cli import Running

_WINDOW_SECONDS = 12


def measure(bench):
    count, kubectl = bench.size(200), bench.new_namespace()
    stack = bench.stack_file(fleets.independent_jobs, namespace=kubectl.namespace, count=count)
    whole = Audit()
    with Running("apply", stack, "--auto-approve", f"--parallelism={count}") as apply:
        _until_all_say(apply, count, "submitted as")
        job_status.mark_running(kubectl)
        _until_all_say(apply, count, "running")
        window = Audit()
        time.sleep(_WINDOW_SECONDS)
        polls = [request for request in window.requests() if request.verb != "watch"]
        job_status.mark_succeeded(kubectl)
        apply.until(f"{count} succeeded")
        require(apply.wait() == 0, f"apply failed:\n{apply.output[-2000:]}")
    watches = Counter(request.resource for request in whole.requests() if request.verb == "watch")
    yield Figure(
        f"Watches while waiting on {count} jobs",
        _listing(watches),
        target="one per kind",
        met=set(watches.values()) == {1},
    )
    yield Figure(
        f"Other requests in {_WINDOW_SECONDS} s of that wait",
        _listing(Counter(f"{request.verb} {request.resource}" for request in polls)),
        target="no poll per job",
        met=len(polls) < count,
    )


def _until_all_say(apply, count, text):
    for number in range(count):
        apply.until(f"job.j{number}: {text}")


def _listing(counts):
    return ", ".join(f"{what}: {count}" for what, count in sorted(counts.items())) or "none"
