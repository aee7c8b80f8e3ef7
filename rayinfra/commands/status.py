"""Asking each kind what it has."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attrs import evolve

from rayinfra.kinds.reaper import status as reaper
from rayinfra.kinds.snapshots import why_nothing_is_found
from rayinfra.kinds.table import KINDS, PLANNING
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.planner import look, read_code
from rayinfra.planning.changes import REMOVES, Action, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.graph import Graph
from rayinfra.planning.secrets import Secrets
from rayinfra.planning.walk import plan_changes
from rayinfra.protocols import Backend
from rayinfra.resources.code import CodeReader
from rayinfra.status import ResourceStatus, Status, View


def stack_status(
    backend: Backend, stack: str, graph: Graph, secrets: Secrets, root: Path
) -> Status:
    context, warnings = look(backend, stack, graph), list(abilities.troubles(backend))
    if not (context.owned or context.claims or graph.resources or warnings):
        warnings = why_nothing_is_found(backend, context)
    try:
        changes = _changes(context, root) if graph.resources else {}
    except RayInfraError as error:
        changes = {}
        cause = secrets.mask(str(error))
        warnings.append(f"What is outdated is not known, as no plan can be made: {cause}")
    clusters = [cluster for cluster in context.snapshot.all(CLUSTER) if not cluster.controller]
    view = View(backend, context, secrets, changes, abilities.jobs_on(backend, clusters))

    def describe(address: str) -> list[ResourceStatus]:
        statuses = [status for kind in KINDS for status in kind.describe(view, address)]
        marked = [_marked(status, changes.get(address)) for status in statuses]
        return marked or [ResourceStatus(address, "absent")]

    addresses = dict.fromkeys([*graph.resources, *sorted({*context.owned, *context.claims})])
    with ThreadPoolExecutor(8) as pool:
        statuses = [status for found in pool.map(describe, addresses) for status in found]
    if backend.reaper:
        present = {status.address for status in statuses if status.name}
        needed = any(change.swept and address in present for address, change in changes.items())
        statuses += reaper.describe(backend.reaper, needed)
    return Status(stack, backend.target.description, statuses, tuple(warnings))


def _changes(context: Context, root: Path) -> dict[str, Planned]:
    reader = CodeReader(root, context.dialect.code_limit)
    context.code = read_code(context.graph, context.options, reader)
    return {change.address: change for change in plan_changes(context, PLANNING)}


def _marked(status: ResourceStatus, change: Planned | None) -> ResourceStatus:
    """A run says by itself whether it is the one that is declared."""
    if change is None or status.outdated or change.name != status.name:
        return status
    if change.action in REMOVES:
        return evolve(status, outdated=change.reason or "it is no longer declared")
    if change.fields and change.action in (Action.UPDATE, Action.REPLACE, Action.REUSE):
        names = ", ".join(field.name for field in change.fields[:5])
        return evolve(status, outdated=f"it differs from the stack file in {names}")
    return status
