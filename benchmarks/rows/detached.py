"""Jobs that the real reaper starts. The benchmark plays the operator, so no job has a pod."""

import json
import statistics
import time
from contextlib import closing, contextmanager

from benchmarks import stacks, traffic
from benchmarks.audit import Audit
from benchmarks.processes import require, timed
from benchmarks.report import Figure
from tests.safety.server import Server
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.waiting import wait_for

_LONGEST_SECONDS = 900


def hand_off(bench):
    count, gaps, ended = 3 if bench.quick else 11, [], None
    with _namespace() as (kubectl, server):
        _detach(
            bench.stack_file(
                stacks.detached, namespace=kubectl.namespace, count=count, chained=True
            )
        )
        for name in _new_jobs(server, count):
            gaps += [time.monotonic() - ended] if ended else []
            time.sleep(1)  # so that the reaper is at rest when the job ends
            ended = time.monotonic()
            server.finish_job(name)
    yield Figure(
        "From a job's end to the creation of its dependent, detached",
        f"{statistics.median(gaps):.2f} s, at most {max(gaps):.2f} s",
        target="under 3 s",
        met=statistics.median(gaps) < 3,
        runs=str(len(gaps)),
    )


def sweep(bench):
    few, many = bench.size(100), bench.size(1000)
    small, large = _sweep(bench, few), _sweep(bench, many)
    requests, size = (more / less for more, less in zip(large, small, strict=True))
    yield Figure(
        f"A detached sweep of {many:,} jobs: apply and the reaper",
        f"{large[0]:,} requests, {large[1] / 1e6:.1f} MB",
        f"{few} jobs: {small[0]:,} requests, {small[1] / 1e6:.1f} MB",
        f"{requests:.1f} and {size:.1f} times as many",
        "at most 12 times",
        max(requests, size) <= 12,
    )


def _sweep(bench, count):
    """The requests and the bytes, until the last outcome is recorded."""
    with _namespace() as (kubectl, server), traffic.metered(bench.new_path()) as meter:
        stack = bench.stack_file(stacks.detached, namespace=kubectl.namespace, count=count)
        audit = Audit()
        _detach(stack, f"--kubeconfig={meter.kubeconfig}")
        for name in _new_jobs(server, count):
            server.finish_job(name)
        waiting = "get", "configmaps", "--selector=rayinfra.io/waiting", "--output=name"
        wait_for(lambda: not kubectl(*waiting), "the last outcome", timeout=120)
        size = meter.bytes + traffic.pod_bytes(traffic.reaper_process(kubectl))
        requests = len(audit.requests())
        timed("rayinfra", "plan", stack, "--detailed-exitcode")  # each has succeeded
        return requests, size


@contextmanager
def _namespace():
    """It is deleted afterwards, so that its reaper adds nothing to the next figure."""
    with Kubectl.in_new_namespace() as kubectl, closing(Server(kubectl.namespace)) as server:
        yield kubectl, server
        kubectl("delete", "deployments", "--all", "--cascade=foreground")


def _detach(stack, *flags):
    timed("rayinfra", "apply", stack, "--auto-approve", "--detach", *flags)


def _new_jobs(server, count):
    """Each job's name, as soon as it is created."""
    seen, deadline = set(), time.monotonic() + _LONGEST_SECONDS
    # With no version, the server waits for word from etcd that an old one does not give.
    path = f"{server.path('rayjobs')}?watch=true&resourceVersion=0&timeoutSeconds=60"
    while time.monotonic() < deadline:  # a server may end a watch at any time
        with closing(server.send("GET", path, stream=True)) as events:
            require(events.status == 200, f"the watch was answered with {events.status}")
            for event in map(json.loads, events):
                name = event["object"]["metadata"].get("name")
                if event["type"] == "ADDED" and name not in seen:
                    seen.add(name)
                    yield name
                    if len(seen) == count:
                        return
    require(False, f"{count - len(seen)} jobs were never started")
