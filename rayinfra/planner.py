"""Making a plan: reading what it needs and no more, and walking the graph. Nothing here writes."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from attrs import define, evolve, field

from rayinfra.capacity.fit import NODES
from rayinfra.capacity.room import Room, why_unread
from rayinfra.kinds.snapshots import observe, remarks, with_namesakes
from rayinfra.kinds.table import LAPSING, PLANNING, REVIEWS
from rayinfra.lifecycle.errors import ProviderError, about
from rayinfra.lifecycle.live import RECORD
from rayinfra.planning.assessment import Assessment
from rayinfra.planning.changes import REMOVES, Action, Planned
from rayinfra.planning.context import Context, Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.plan import Basis, Plan
from rayinfra.planning.secrets import SecretVariables
from rayinfra.planning.snapshot import Snapshot, inventory_kinds, inventory_name
from rayinfra.planning.walk import plan_changes
from rayinfra.protocols import Backend, room_of, surveyor_of
from rayinfra.resources.code import Code, CodeReader
from rayinfra.resources.variables import Source, secrets_of


def read_code(graph: Graph, options: Options, reader: CodeReader) -> dict[str, Code]:
    """The local folder of each resource that is to be planned, by address."""
    code = {}
    for address in graph.with_deferred(options.wanted(graph)):
        held = graph.contents[address]
        if held.folder is not None or held.modules:
            with about(address):
                code[address] = reader.read(held.folder, held.excludes, held.modules)
    return code


def look(backend: Backend, stack: str, graph: Graph) -> Context:
    """What the stack has now, for commands that plan nothing."""
    snapshot = observe(backend, stack, graph)
    return Context(stack, graph, snapshot, backend.dialect, Options(), {}, backend.target.home)


@define
class Planner:
    """Plans a stack against a backend, as often as one command needs to."""

    _backend: Backend
    _stack: str
    _graph: Graph
    _options: Options
    _root: Path
    _source: Source | None = None
    _parallelism: int = 10
    _code: dict[str, Code] | None = field(default=None, init=False)
    _last: tuple[set[tuple[str, str, int]], Plan] | None = field(default=None, init=False)

    def plan(self) -> Plan:
        """It always reads what is live. If no object has changed, the last plan still stands."""
        backend, graph, options = self._backend, self._graph, self._options
        with ThreadPoolExecutor(1) as meanwhile:
            room = None if self._last else meanwhile.submit(room_of, backend)
            snapshot = observe(backend, self._stack, graph, options.wanted(graph))
        if self._code is None:
            reader = CodeReader(self._root, backend.dialect.code_limit)
            self._code = read_code(graph, options, reader)
        versions = {
            (o.uid, o.version, len(o.marks))
            for kind in snapshot.objects
            for o in snapshot.all(kind)
        }
        if self._last is None or self._last[0] != versions:
            limits = room.result() if room else room_of(backend)
            self._last = versions, self._plan(snapshot, self._code, limits)
        return self._last[1]

    def _plan(self, snapshot: Snapshot, code: Mapping[str, Code], room: Room) -> Plan:
        backend, stack, graph, options = self._backend, self._stack, self._graph, self._options
        while True:
            context = Context(
                stack, graph, snapshot, backend.dialect, options, code, backend.target.home
            )
            changes = plan_changes(context, PLANNING)
            if not (wider := with_namesakes(backend, snapshot, changes)):
                break
            snapshot = wider
        for review in REVIEWS:
            changes = review(backend, context, changes)
        if self._source:
            changes = [_with_stack_file_note(context, c, self._source) for c in changes]
        secrets = SecretVariables(secrets_of(self._source).values())
        changes = [secrets.hide_in(change) for change in changes]
        removes = any(change.action in REMOVES for change in changes)
        emptied = removes and not (graph.resources or options.destroy or options.target)
        used = {live.kind for objects in context.owned.values() for live in objects}
        untidy = bool(inventory_kinds(snapshot.find(RECORD, inventory_name(stack))) - used)
        return Plan(
            stack,
            Basis(
                backend.target,
                options,
                changes,
                graph.order,
                _surveyed(backend, Assessment(context, changes, room, self._parallelism)),
                emptied,
                untidy,
                LAPSING,
                remarks(backend, context),
                secrets,
            ),
        )


def _surveyed(backend: Backend, assessment: Assessment) -> Assessment:
    """With what is worth reading only for some plans."""
    surveyor, room = surveyor_of(backend), assessment.room
    if surveyor is None:
        return assessment
    if assessment.makes_pods:
        try:
            assessment.room = evolve(room, machines=surveyor.machines())
        except ProviderError as error:
            assessment.room = evolve(room, unread={**room.unread, NODES: why_unread(error)})
    with suppress(ProviderError):  # then it is taken to hold all that it asks for
        for cluster in assessment.refused():
            assessment.held[cluster.uid] = surveyor.held(cluster)
    return assessment


def _with_stack_file_note(context: Context, change: Planned, source: Source) -> Planned:
    code = context.code.get(change.address)
    if change.action is Action.NO_OP or code is None or not code.holds(source.path):
        return change
    note = (
        f"{source.path.name} is in its working_dir, so any edit of that runs the job again; "
        f'add excludes=["{source.path.name}"] to avoid this'
    )
    return evolve(change, notes=(*change.notes, note))
