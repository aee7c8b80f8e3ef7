"""Reading what a plan needs, and no more. Nothing here writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attrs import evolve

from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, Live
from rayinfra.planning.changes import REAPER, Action, Change, Work, work_of
from rayinfra.planning.context import Context, Options
from rayinfra.planning.errors import PlanError, about
from rayinfra.planning.graph import Graph
from rayinfra.planning.plan import Basis, Plan
from rayinfra.planning.planner import plan_changes
from rayinfra.planning.snapshot import Snapshot, inventory_kinds, inventory_name
from rayinfra.protocols import Backend, Reaper
from rayinfra.resources.code import Code, CodeReader
from rayinfra.resources.jobs import Job, local_folder
from rayinfra.resources.manifests import SECRET_KIND, Manifest
from rayinfra.resources.variables import Source

_THREADS = 8


def read_code(graph: Graph, options: Options, reader: CodeReader) -> dict[str, Code]:
    """The local folder of each job that is to be planned, by address."""
    code = {}
    for address in options.wanted(graph):
        job = graph.resources[address]
        if isinstance(job, Job) and (folder := local_folder(job)) is not None:
            with about(f"{address}: working_dir"):
                excludes = [*job.excludes, *(job.runtime_env.get("excludes") or ())]
                code[address] = reader.read(folder, excludes)
    return code


def observe(backend: Backend, stack: str, graph: Graph, planned: Collection[str] = ()) -> Snapshot:
    """One paged list per kind. The server has to know the kind of each `planned` address."""
    # Jobs are read after clusters, as the busy check needs. Records come last, because a job's
    # record is written before the job is deleted.
    with ThreadPoolExecutor(1) as meanwhile:
        dialect = meanwhile.submit(lambda: backend.dialect)  # which may ask the target too
        objects = {kind: _by_name(backend.list(kind)) for kind in (CLUSTER, JOB)}
        objects[RECORD] = _by_name(backend.list(RECORD, stack))
    dialect.result()
    declared = {
        address: backend.dialect.render_manifest(resource).kind
        for address, resource in graph.resources.items()
        if isinstance(resource, Manifest)
    }
    kinds = {*declared.values(), *inventory_kinds(objects[RECORD].get(inventory_name(stack)))}
    if not backend.dialect.resolves_secrets_itself:
        kinds.add(SECRET_KIND)
    for kind in sorted(kinds):
        try:
            objects[kind] = _by_name(backend.list(kind))
        except Gone as error:
            for address in declared:
                if declared[address] == kind and address in planned:
                    raise PlanError(f"{address}: {error}") from None
    return Snapshot(backend.now(), objects)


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
    ) -> None:
        self._backend, self._stack, self._graph, self._options = backend, stack, graph, options
        self._root, self._source = root, source
        self._code: dict[str, Code] | None = None
        self._last: tuple[set[tuple[str, str]], Plan] | None = None

    def plan(self) -> Plan:
        """It always reads what is live. If no object has changed, the last plan still stands."""
        backend, graph, options = self._backend, self._graph, self._options
        snapshot = observe(backend, self._stack, graph, options.wanted(graph))
        if self._code is None:
            reader = CodeReader(self._root, backend.dialect.code_limit)
            self._code = read_code(graph, options, reader)
        versions = {(o.uid, o.version) for kind in snapshot.objects for o in snapshot.all(kind)}
        if self._last is None or self._last[0] != versions:
            self._last = versions, self._plan(snapshot, self._code)
        return self._last[1]

    def _plan(self, snapshot: Snapshot, code: Mapping[str, Code]) -> Plan:
        backend, stack, graph, options = self._backend, self._stack, self._graph, self._options
        context = Context(
            stack, graph, snapshot, backend.dialect, options, code, backend.target.home
        )
        changes = _with_activity(backend, stack, plan_changes(context), list(snapshot.all(JOB)))
        if self._source:
            changes = [_with_stack_file_note(change, self._source) for change in changes]
        if backend.reaper and any(work_of(change).swept for change in changes):
            changes.insert(0, _reaper_change(backend.reaper, changes))
        removes = any(change.action in (Action.DELETE, Action.RELEASE) for change in changes)
        emptied = removes and not (graph.resources or options.destroy or options.target)
        used = {live.kind for objects in context.owned.values() for live in objects}
        untidy = bool(inventory_kinds(snapshot.find(RECORD, inventory_name(stack))) - used)
        return Plan(
            stack,
            Basis(backend.target, backend.dialect, options, changes, graph.needs, emptied, untidy),
        )


def ending_with(changes: Iterable[Change]) -> set[str]:
    """Ray's ids of failed runs that these changes stop. They do not make a cluster busy."""
    runs = [run for change in changes for run in work_of(change).doomed]
    return {run.job.job_id for run in runs if run.job.state.finished}


def _with_activity(
    backend: Backend, stack: str, changes: Sequence[Change], jobs: Sequence[Live]
) -> list[Change]:
    """Ask Ray about the clusters that would be deleted, replaced or shrunk."""
    ending = ending_with(changes)

    def checked(change: Change) -> Change:
        cluster = work_of(change).guards
        assert cluster
        seen = activity(backend, cluster, jobs, stack, ending)
        notes = ("whether Ray is running work there is checked at apply",) if seen.forbidden else ()
        return evolve(change, busy=(*change.busy, *seen.work), notes=(*change.notes, *notes))

    guarded = {i: change for i, change in enumerate(changes) if work_of(change).guards}
    with ThreadPoolExecutor(_THREADS) as pool:
        answers: Mapping[int, Change] = dict(
            zip(guarded, pool.map(checked, guarded.values()), strict=True)
        )
    return [answers.get(index, change) for index, change in enumerate(changes)]


def _with_stack_file_note(change: Change, source: Source) -> Change:
    code = work_of(change).code
    if change.action is Action.NO_OP or code is None or not code.holds(source.path):
        return change
    note = (
        f"{source.path.name} is in its working_dir, so any edit of that runs the job again; "
        f'add excludes=["{source.path.name}"] to avoid this'
    )
    return evolve(change, notes=(*change.notes, note))


def _reaper_change(reaper: Reaper, changes: Collection[Change]) -> Change:
    address, pending = f"{REAPER}.{reaper.name}", reaper.pending()
    swept = [change for change in changes if work_of(change).swept]
    if not pending:
        relied_on = any(change.action is not Action.NO_OP for change in swept)
        return Change(address, Action.NO_OP, reaper.name, Work(REAPER, wait=relied_on))
    return Change(
        address,
        Action.UPDATE if reaper.installed() else Action.CREATE,
        reaper.name,
        Work(REAPER),
        f"{swept[0].address} needs it, and {pending}",
        rules=("one small pod that no stack owns, kept until `rayinfra reap --uninstall`",),
    )
