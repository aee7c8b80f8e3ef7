"""The order of an apply: creation follows the dependencies, and deletion reverses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rayinfra.planning.changes import REMOVES, Action, Planned

if TYPE_CHECKING:
    import networkx as nx


class Phase(NamedTuple):
    """One half of `changes[position]`. A replacement has both."""

    position: int
    tears_down: bool


def order(changes: Sequence[Planned], needs: Mapping[str, Sequence[str]]) -> nx.DiGraph[Phase]:
    """An edge leads from a phase to one that waits for it. `needs` are the declared ones."""
    import networkx as nx

    phases: nx.DiGraph[Phase] = nx.DiGraph()
    builds: dict[str, Phase] = {}
    teardowns: dict[str, list[Phase]] = defaultdict(list)
    for index, change in enumerate(changes):
        if change.action not in REMOVES:
            builds[change.address] = Phase(index, False)
            phases.add_node(Phase(index, False))
        if change.tears_down:
            teardowns[change.address].append(Phase(index, True))
            phases.add_node(Phase(index, True))

    for own in teardowns.values():
        for phase in own:
            needed = changes[phase.position].needed
            phases.add_edges_from((phase, later) for n in needed for later in teardowns.get(n, ()))
    # Stamps of different ages, left by an interrupted apply, can contradict each other.
    while not nx.is_directed_acyclic_graph(phases):
        phases.remove_edge(*nx.find_cycle(phases)[0][:2])

    reaper = next((s for s in builds.values() if changes[s.position].sweeps), None)
    for address, phase in builds.items():
        phases.add_edges_from((builds[need], phase) for need in needs.get(address, ()))
        phases.add_edges_from((earlier, phase) for earlier in teardowns.get(address, ()))
        if reaper and changes[phase.position].swept:
            phases.add_edge(reaper, phase)

    # What is pruned goes only after its former dependents have stopped using it.
    for phase in builds.values():
        change = changes[phase.position]
        for need in change.needed if change.action is Action.UPDATE else ():
            for pruned in teardowns.get(need, ()) if need not in builds else ():
                if not change.is_run and not nx.has_path(phases, pruned, phase):
                    phases.add_edge(phase, pruned)
    return phases
