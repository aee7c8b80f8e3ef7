"""The order of an apply: creation follows the dependencies, and deletion reverses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rayinfra.lifecycle.live import JOB
from rayinfra.planning.changes import REAPER, Action, Change, work_of

if TYPE_CHECKING:
    import networkx as nx


class Step(NamedTuple):
    """One half of `changes[position]`. A replacement has both."""

    position: int
    tears_down: bool


def _tears_down(change: Change) -> bool:
    if change.action is Action.REPLACE and work_of(change).kind == JOB:
        # A finished run stays, with its log, until the next one is about to start.
        return any(not run.job.state.finished for run in work_of(change).doomed)
    return change.action in (Action.REPLACE, Action.DELETE, Action.RELEASE)


def order(changes: Sequence[Change], needs: Mapping[str, Sequence[str]]) -> nx.DiGraph[Step]:
    """An edge leads from a step to one that waits for it. `needs` has the declared dependencies."""
    import networkx as nx

    steps: nx.DiGraph[Step] = nx.DiGraph()
    builds: dict[str, Step] = {}
    teardowns: dict[str, list[Step]] = defaultdict(list)
    for index, change in enumerate(changes):
        if change.action not in (Action.DELETE, Action.RELEASE):
            builds[change.address] = Step(index, False)
            steps.add_node(Step(index, False))
        if _tears_down(change):
            teardowns[change.address].append(Step(index, True))
            steps.add_node(Step(index, True))

    for own in teardowns.values():
        for step in own:
            needed = work_of(changes[step.position]).needed
            steps.add_edges_from((step, later) for n in needed for later in teardowns.get(n, ()))
    # Stamps of different ages, left by an interrupted apply, can contradict each other.
    while not nx.is_directed_acyclic_graph(steps):
        steps.remove_edge(*nx.find_cycle(steps)[0][:2])

    reaper = next((s for s in builds.values() if work_of(changes[s.position]).kind == REAPER), None)
    for address, step in builds.items():
        steps.add_edges_from((builds[need], step) for need in needs.get(address, ()))
        steps.add_edges_from((earlier, step) for earlier in teardowns.get(address, ()))
        if reaper and work_of(changes[step.position]).swept:
            steps.add_edge(reaper, step)

    # What is pruned goes only after its former dependents have stopped using it.
    for step in builds.values():
        change = changes[step.position]
        for need in work_of(change).needed if change.action is Action.UPDATE else ():
            for pruned in teardowns.get(need, ()) if need not in builds else ():
                if work_of(change).kind != JOB and not nx.has_path(steps, pruned, step):
                    steps.add_edge(step, pruned)
    return steps
