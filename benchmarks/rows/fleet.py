"""Planning and creating many clusters, against kubectl with the same objects."""

import functools
import re

from benchmarks import fleets, tofu
from benchmarks.audit import Audit
from benchmarks.processes import interleaved, require, timed
from benchmarks.report import Figure, comparison


def large_empty_plan(bench):
    yield _empty_plan(bench, bench.size(1000), speed_up=10)


def medium_empty_plan(bench):
    yield _empty_plan(bench, bench.size(100), speed_up=2.5)


def small_empty_plan(bench):
    yield _empty_plan(bench, bench.size(10), slowdown=2.5)


def chained_empty_plan(bench):
    yield _empty_plan(bench, bench.size(10), chained=True, slowdown=2.5)


def against_tofu(bench):
    count = bench.size(10)
    _, stack = _applied(bench, count, False)
    other = bench.new_namespace()
    project = tofu.Project(bench.new_path(), _manifests(bench, count), other.namespace)
    _require_clusters(other, count)
    ours, theirs = interleaved(bench.runs, lambda: _plan(stack), project.empty_plan)
    peer = f"`tofu plan` {tofu.VERSION}, with `kubernetes_manifest` {tofu.PROVIDER_VERSION}"
    yield comparison(f"Empty plan, {count} clusters", ours, peer, theirs, speed_up=35)


def _empty_plan(bench, count, chained=False, **target):
    own, stack = _applied(bench, count, chained)
    other, manifests = bench.new_namespace(), _manifests(bench, count)
    _kubectl("apply", other, manifests)
    require(_specs(own) == _specs(other), "kubectl's clusters differ from rayinfra's")
    # Both exit with 0 only if they find no change.
    ours, theirs = interleaved(
        bench.runs, lambda: _plan(stack), lambda: _kubectl("diff", other, manifests)
    )
    work = f"Empty plan, {count:,} clusters" + ", each depending on the last" * chained
    return comparison(work, ours, "`kubectl diff --server-side`", theirs, **target)


def requests(bench):
    few, many = 10, bench.size(1000)
    (at_few, _), (at_many, pages) = (_count_requests(bench, count) for count in (few, many))
    yield Figure(
        f"Requests in the empty plan, {many:,} clusters",
        f"{at_many}, and further pages: {pages}",
        f"{few} clusters: {at_few}",
        target="the same, pages aside",
        met=at_many == at_few,
    )


def _count_requests(bench, count):
    _, stack = _applied(bench, count, False)
    audit = Audit()
    _plan(stack)
    made = audit.requests()
    require(any(r.resource == "rayclusters" for r in made), "the audit log shows no plan")
    pages = sum(request.is_further_page for request in made)
    return len(made) - pages, pages


def create(bench):
    count = bench.size(1000)
    manifests = _manifests(bench, count)

    def with_rayinfra():
        kubectl = bench.new_namespace()
        run = _apply(bench.stack_file(fleets.fleet, namespace=kubectl.namespace, count=count))
        _require_clusters(kubectl, count)
        return run

    def with_kubectl():
        kubectl = bench.new_namespace()
        run = _kubectl("apply", kubectl, manifests)
        _require_clusters(kubectl, count)
        return run

    ours, theirs = interleaved(bench.runs, with_rayinfra, with_kubectl)
    work = f"Creating {count:,} clusters with `--no-wait`"
    yield comparison(work, ours, "`kubectl apply --server-side`", theirs, speed_up=1)


@functools.cache
def _applied(bench, count, chained):
    kubectl = bench.new_namespace()
    stack = bench.stack_file(
        fleets.fleet, namespace=kubectl.namespace, count=count, chained=chained
    )
    _apply(stack)
    _require_clusters(kubectl, count)
    return kubectl, stack


@functools.cache
def _manifests(bench, count):
    """What `rayinfra render` prints, without a namespace, so that it fits any."""
    stack = bench.stack_file(fleets.fleet, namespace="default", count=count)
    path = bench.new_path(".yaml")
    rendered = timed("rayinfra", "render", stack).output
    path.write_text(re.sub(r"(?m)^  namespace: default\n", "", rendered))
    return path


def _plan(stack):
    return timed("rayinfra", "plan", stack, "--detailed-exitcode")


def _apply(stack):
    return timed("rayinfra", "apply", stack, "--auto-approve", "--no-wait")


def _kubectl(verb, kubectl, manifests):
    where = f"--namespace={kubectl.namespace}"
    return timed("kubectl", verb, "--server-side", where, f"--filename={manifests}")


def _specs(kubectl):
    template = '{range .items[*]}{.metadata.name} {.spec}{"\\n"}{end}'
    return kubectl("get", "rayclusters", f"--output=jsonpath={template}")


def _require_clusters(kubectl, count):
    found = len(kubectl("get", "rayclusters", "--no-headers").splitlines())
    require(found == count, f"{found} clusters exist, not {count}")
