"""Using a cluster from this process."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from rayinfra.applying.holds import Ticket
from rayinfra.applying.step import Step
from rayinfra.kinds.cluster.steps import until_ready
from rayinfra.kinds.job.runs import submitted_runs
from rayinfra.kinds.shared_cluster.planning import slots
from rayinfra.kinds.shared_cluster.steps import acquire
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.planning.changes import Action
from rayinfra.planning.graph import Graph
from rayinfra.planning.plan import Plan, basis_of
from rayinfra.protocols import Backend, Connection
from rayinfra.resources.base import Resource
from rayinfra.resources.clusters import Cluster, ExistingCluster, SharedCluster
from rayinfra.resources.jobs import Job


def has_to_create(plan: Plan, address: str) -> bool:
    """Whether this plan has to be applied first. A cluster that exists is used as it is."""
    changes = basis_of(plan).changes
    if not any(c.address == address and c.action in (Action.CREATE, Action.REUSE) for c in changes):
        return False
    for change in changes:
        runs = change.is_run and (change.wait or change.action is not Action.NO_OP)
        edits = change.action in (Action.UPDATE, Action.REPLACE, Action.DELETE)
        if runs or (edits and not change.sweeps):
            raise PlanError(
                f"{address} is not running, and {change.address} would have to "
                f"{'run' if runs else 'change'} first, but connect only creates. "
                f"Run `rayinfra apply --target {address}`."
            )
    return True


def hold(step: Step, graph: Graph, resource: Resource) -> Live:
    """The resource's cluster, ready, and held until the step closes."""
    purpose = "a connection"
    if isinstance(resource, SharedCluster):
        needs = graph.stored_needs(resource.address)
        cluster, _ = acquire(step, resource, needs, purpose, is_session=True)
        return until_ready(step, cluster)
    found = find(step.backend, step.stack, resource, or_asleep=True)
    stamp = found.stamp
    # Someone else's cluster is written to only if a sweep could take it.
    if stamp and (stamp.stack == step.stack or stamp.expires):
        found = step.holds.take(Ticket(found.name, purpose, session=True)) or found
    ready = found.cluster.provisioned and not found.cluster.asleep
    return found if ready else until_ready(step, found)


def find(backend: Backend, stack: str, resource: Resource, or_asleep: bool = False) -> Live:
    """The live cluster of a resource. Nothing is created or claimed."""
    names = []
    if isinstance(resource, Cluster | ExistingCluster):
        names = [resource.name]
    elif isinstance(resource, SharedCluster):
        usable, _ = slots(resource, stack, backend.dialect, lambda name: backend.get(CLUSTER, name))
        names = [slot.rendered.name for slot in usable if slot.warm]
    elif isinstance(resource, Job):
        outcome = submitted_runs(backend, stack, resource.address).outcome
        names = [outcome.cluster_name] if outcome else []
    cluster = backend.get(CLUSTER, names[0]) if names and names[0] else None
    if cluster and not cluster.deleting and or_asleep and cluster.cluster.asleep:
        return cluster
    if cluster is None or cluster.deleting or cluster.cluster.shape.suspended:
        raise PlanError(
            f"{resource.address} has no running cluster on {backend.target.description}. "
            "`rayinfra status` shows what runs, and `rayinfra apply` starts it."
        )
    return cluster


@contextlib.contextmanager
def credentials(connection: Connection) -> Iterator[None]:
    """Ray's clients take the token only from the environment."""
    settings = {
        "RAY_AUTH_MODE": "token" if connection.token else "disabled",
        "RAY_AUTH_TOKEN": connection.token,
    }
    before = {name: os.environ.get(name) for name in settings}
    _set(settings)
    try:
        yield
    finally:
        _set(before)


def _set(settings: dict[str, str | None]) -> None:
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    # If Ray is loaded already, it has read both, and offers no public way to read them again.
    raylet = sys.modules.get("ray._raylet")
    if raylet and hasattr(raylet, "AuthenticationTokenLoader"):
        raylet.Config.initialize("")
        raylet.AuthenticationTokenLoader.instance().reset_cache()
