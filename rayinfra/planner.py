"""Making a plan: reading what it needs and no more, and walking the graph. Nothing here writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import evolve

from rayinfra.applying import secret_names
from rayinfra.capacity.fit import NODES
from rayinfra.capacity.room import Room, why_unread
from rayinfra.kinds.nothing_found import why_nothing_is_found
from rayinfra.kinds.table import LAPSING, PLANNING, REVIEWS
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.errors import Gone, ProviderError
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, SCHEDULE, Live
from rayinfra.lifecycle.supervising import as_known
from rayinfra.planning.assessment import Assessment
from rayinfra.planning.changes import CREATES, REMOVES, Action, Planned
from rayinfra.planning.context import Context, Options
from rayinfra.planning.errors import PlanError, about
from rayinfra.planning.graph import Graph
from rayinfra.planning.plan import Basis, Plan
from rayinfra.planning.secrets import SecretVariables
from rayinfra.planning.snapshot import Snapshot, inventory_kinds, inventory_name
from rayinfra.planning.walk import plan_changes
from rayinfra.planning.wishes import wishes
from rayinfra.protocols import Backend, room_of, surveyor_of
from rayinfra.resources.code import Code, CodeReader
from rayinfra.resources.manifests import SECRET_KIND
from rayinfra.resources.variables import Source, secrets_of

_MOST_READ_BY_NAME = 50


def read_code(graph: Graph, options: Options, reader: CodeReader) -> dict[str, Code]:
    """The local folder of each resource that is to be planned, by address."""
    code = {}
    for address in graph.with_deferred(options.wanted(graph)):
        held = graph.contents[address]
        if held.folder is not None or held.modules:
            with about(address):
                code[address] = reader.read(held.folder, held.excludes, held.modules)
    return code


def observe(backend: Backend, stack: str, graph: Graph, planned: Collection[str] = ()) -> Snapshot:
    """One paged list per kind. The server has to know the kind of each `planned` address."""
    # Records come after jobs, because a job's record is written before the job is deleted.
    with ThreadPoolExecutor(1) as meanwhile:
        dialect = meanwhile.submit(lambda: backend.dialect)  # which may ask the target too
        objects = {CLUSTER: _by_name(backend.list(CLUSTER))}
        objects.update({kind: _by_name(backend.list(kind, stack)) for kind in (JOB, RECORD)})
    dialect.result()
    objects[JOB] = {name: as_known(backend, job) for name, job in objects[JOB].items()}
    manifests = {
        address: backend.dialect.render_manifest(manifest)
        for address, held in graph.contents.items()
        for manifest in held.manifests
    }
    declared = {address: rendered.kind for address, rendered in manifests.items()}
    declared |= {address: kind for address, held in graph.contents.items() for kind in held.kinds}
    inventory = objects[RECORD].get(inventory_name(stack))
    unread: dict[tuple[str, str], bool] = {}
    kinds = {*declared.values(), *inventory_kinds(inventory)}
    if not backend.dialect.resolves_secrets_itself:
        kinds.add(SECRET_KIND)
    for kind in sorted(kinds):
        if secret_names.is_read_by_name(backend, kind):
            own = secret_names.written(backend, stack, kind, inventory)
            names = {each.name for each in manifests.values() if each.kind == kind}
            objects[kind], forbidden = secret_names.read(backend, kind, names | (own or set()))
            unread |= {(kind, name): own is None or name in own for name in sorted(forbidden)}
            continue
        try:
            objects[kind] = _by_name(backend.list(kind, stack if kind == SCHEDULE else None))
        except Gone as error:
            for address in declared:
                if declared[address] == kind and address in planned:
                    raise PlanError(f"{address}: {error}") from None
    return Snapshot(backend.now(), objects, unread)


def look(backend: Backend, stack: str, graph: Graph) -> Context:
    """What the stack has now, for commands that plan nothing."""
    snapshot = observe(backend, stack, graph)
    return Context(stack, graph, snapshot, backend.dialect, Options(), {}, backend.target.home)


def _by_name(objects: Iterable[Live]) -> dict[str, Live]:
    return {live.name: live for live in objects}


class Planner:
    """Plans a stack against a backend, as often as one command needs to."""

    def __init__(
        self,
        backend: Backend,
        stack: str,
        graph: Graph,
        options: Options,
        root: Path,
        source: Source | None = None,
        parallelism: int = 10,
    ) -> None:
        self._backend, self._stack, self._graph, self._options = backend, stack, graph, options
        self._root, self._source, self._parallelism = root, source, parallelism
        self._code: dict[str, Code] | None = None
        self._last: tuple[set[tuple[str, str, int]], Plan] | None = None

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
            if not (taken := _namesakes(backend, snapshot, changes)):
                break
            jobs = {**snapshot.objects[JOB], **taken}
            snapshot = evolve(snapshot, objects={**snapshot.objects, JOB: jobs})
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
                backend.dialect,
                options,
                changes,
                graph.order,
                _surveyed(backend, Assessment(context, changes, room, self._parallelism)),
                emptied,
                untidy,
                LAPSING,
                partial(wishes, context, changes),
                remarks=_remarks(backend, context),
                secrets=secrets,
            ),
        )


def _namesakes(backend: Backend, snapshot: Snapshot, changes: Iterable[Planned]) -> dict[str, Live]:
    """A snapshot has only the stack's jobs. One that was forgotten may have a new run's name."""
    names = {c.name for c in changes if c.is_run and c.action in CREATES} - {*snapshot.objects[JOB]}
    if len(names) > _MOST_READ_BY_NAME:
        return _by_name(job for job in backend.list(JOB) if job.name in names)
    with ThreadPoolExecutor(8) as pool:
        return _by_name(filter(None, pool.map(partial(backend.get, JOB), names)))


def _remarks(backend: Backend, context: Context) -> Sequence[str]:
    if context.owned or context.claims:
        return ()
    if context.options.destroy:
        return why_nothing_is_found(backend, context)
    is_bare = not any(context.snapshot.objects[kind] for kind in (CLUSTER, JOB, RECORD))
    return abilities.troubles(backend) if is_bare else ()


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
