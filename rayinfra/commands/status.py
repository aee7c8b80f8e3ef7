"""Asking each kind what it has."""

from concurrent.futures import ThreadPoolExecutor

from rayinfra.kinds.reaper import status as reaper
from rayinfra.kinds.table import KINDS
from rayinfra.planner import look
from rayinfra.planning.graph import Graph
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend
from rayinfra.status import ResourceStatus, Status, View


def stack_status(backend: Backend, stack: str, graph: Graph, secrets: Secrets) -> Status:
    context = look(backend, stack, graph)
    view = View(backend, context, secrets)

    def describe(address: str) -> list[ResourceStatus]:
        statuses = [status for kind in KINDS for status in kind.describe(view, address)]
        return statuses or [ResourceStatus(address, "absent")]

    addresses = dict.fromkeys([*graph.resources, *sorted({*context.owned, *context.claims})])
    with ThreadPoolExecutor(8) as pool:
        statuses = [status for found in pool.map(describe, addresses) for status in found]
    if backend.reaper and backend.reaper.installed():
        statuses.append(reaper.describe(backend.reaper))
    return Status(stack, backend.target.description, statuses)
