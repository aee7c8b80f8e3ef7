"""Over generated stacks and edits, apply does what the plan showed, in order, and nothing else."""

from collections import defaultdict

import pytest

from rayinfra import SharedCluster
from rayinfra.lifecycle.claims import Claims
from rayinfra.planning.graph import Graph
from tests.planning.generating import Generator
from tests.planning.memory import MemoryBackend

EDITS = 5
# What each action may do to the resource's own objects. Holds and records are annotations.
VERBS = {
    "create": {"create", "annotate"},
    "update": {"update", "annotate", "stop_workers"},
    "replace": {"delete", "create", "annotate"},
    "delete": {"delete"},
}


def own_writes(backend):
    """(position, verb, object) by address, without the lock, the inventory and shared clusters."""
    found = defaultdict(list)
    for position, (verb, live) in enumerate(backend.writes):
        if live.stamp.address not in ("lock", "stack", "shared"):
            found[live.stamp.address].append((position, verb, live))
    return found


def check_writes_are_planned(backend, plan, graph):
    planned = {change.address: change for change in plan.changes}
    submitted = [
        graph.resources[address]
        for address, change in planned.items()
        if address.startswith("job.") and change.action in ("create", "replace")
    ]
    held = {getattr(job.cluster, "address", None) for job in submitted}
    writes = own_writes(backend)
    for address, entries in writes.items():
        verbs = {verb for _, verb, _ in entries}
        allowed = VERBS[planned[address].action] if address in planned else set()
        assert verbs <= allowed | ({"annotate"} if address in held else set()), address
        made = [live.name for _, verb, live in entries if verb == "create" and live.body]
        creates = address in planned and planned[address].action in ("create", "replace")
        assert made == ([planned[address].name] if creates else []), address
    shared = {c.name for c in plan.changes if c.address.startswith("shared_cluster.")}
    touched = [write for write in backend.writes if write.live.stamp.address == "shared"]
    assert {write.live.name for write in touched} == shared
    assert {write.verb for write in touched} <= {"create", "annotate"}
    assert {a for a in planned if not a.startswith("shared_cluster.")} <= set(writes)


def check_creation_order(backend, graph):
    built = {
        address: [position for position, verb, live in entries if verb in ("create", "update")]
        for address, entries in own_writes(backend).items()
    }
    for position, (_, live) in enumerate(backend.writes):
        if live.kind == "job" and position in built[live.stamp.address]:
            shared = graph.resources[live.stamp.address].cluster
            if isinstance(shared, SharedCluster) and live.version == "1":
                earlier = [w.live for w in backend.writes[:position] if w.live.kind == "cluster"]
                latest = [each for each in earlier if each.name == live.job.cluster][-1]
                assert Claims.of(latest).find("demo", shared.address)
    for address in graph.resources:
        for need in graph.with_dependencies([address]) - {address}:
            if built.get(address) and built.get(need):
                assert max(built[need]) < min(built[address]), f"{address} before {need}"


def check_deletion_order(backend, plan, graph):
    """`graph` is what was declared before. A rerun's finished run goes when the next one starts."""
    reruns = {c.address for c in plan.changes if c.action == "replace" and "job." in c.address}
    deleted = {
        address: [position for position, verb, _ in entries if verb == "delete"]
        for address, entries in own_writes(backend).items()
        if address not in reruns
    }
    for address, needs in graph.needs.items():
        for need in needs:
            if deleted.get(address) and deleted.get(need):
                assert max(deleted[address]) < min(deleted[need]), f"{need} before {address}"


@pytest.mark.parametrize("seed", range(45))
def test_promise_2_apply_does_what_was_planned_in_order_and_converges(seed):
    backend, generator, before = MemoryBackend(local=seed % 3 == 2), Generator(seed), Graph([])
    for destroy in [False] * (1 + EDITS) + [True]:
        resources = [] if destroy else generator.resources()
        stack, graph = backend.stack(*resources), Graph(resources)
        backend.writes.clear()
        plan = stack.plan(destroy=destroy)
        assert backend.writes == []
        stack.apply(plan, parallelism=1 + seed % 4)
        after = stack.plan(destroy=destroy)
        assert not after.has_changes, f"{plan}\n\nleft:\n{after}"
        check_writes_are_planned(backend, plan, graph)
        check_creation_order(backend, graph)
        check_deletion_order(backend, plan, before)
        before = graph
        generator.edit()
    assert [name for _, name in backend.rows if not name.startswith("shared-")] == []
