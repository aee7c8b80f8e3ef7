"""The planner."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from rayinfra.lifecycle.live import JOB, RECORD
from rayinfra.lifecycle.records import stamp_of
from rayinfra.planning import jobs, owned, shared
from rayinfra.planning.changes import Action, Change, work_of
from rayinfra.planning.context import Context
from rayinfra.planning.errors import PlanError, about
from rayinfra.planning.graph import env_values, reachable, suggest
from rayinfra.resources.base import address_of
from rayinfra.resources.clusters import Cluster, ExistingCluster, SharedCluster
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.jobs import Job
from rayinfra.resources.manifests import SECRET_KIND, Manifest
from rayinfra.resources.pods import SecretRef


def plan_changes(context: Context) -> list[Change]:
    """A change for each resource, no-ops included: the declared ones in order, then removals."""
    options, graph = context.options, context.graph
    live = {*context.owned, *context.claims}
    _check_addresses(context, {*graph.resources, *live})
    wanted = options.wanted(graph)
    _plan_declared(context, wanted)
    leaving = live if options.destroy else live - set(graph.resources)
    if options.target:
        leaving &= _with_dependents(context, [a for a in options.target if a not in wanted])
    removals = [
        change
        for address in sorted(live)
        if address in leaving or address in wanted
        for change in _plan_removals(context, address)
    ]
    return [*(context.planned[a] for a in graph.resources if a in wanted), *removals]


def _check_addresses(context: Context, known: Collection[str]) -> None:
    options = context.options
    for flag, addresses in (("--target", options.target), ("--replace", options.replace)):
        for address in addresses:
            if address not in known:
                raise PlanError(
                    f"{flag} {address}: there is no such resource. {suggest(address, known)}"
                )
    targeted = context.graph.with_dependencies(options.target) if options.replace else set()
    for address in options.replace:
        if options.destroy:
            problem = "a destroy creates nothing"
        elif not isinstance(context.graph.resources.get(address), Cluster | Job | Manifest):
            problem = "only a declared Cluster, Job or Manifest can be replaced"
        elif options.target and address not in targeted:
            problem = "--target leaves it out"
        else:
            continue
        raise PlanError(f"--replace {address} would have no effect: {problem}.")


def _plan_declared(context: Context, wanted: Collection[str]) -> None:
    resources = [r for address, r in context.graph.resources.items() if address in wanted]
    # Jobs come after all that they could run on. A shared cluster depends on whether they run.
    for resource in sorted(resources, key=lambda r: isinstance(r, Job)):
        with about(resource.address):
            if not context.dialect.resolves_secrets_itself:
                _require_secrets(context, resource.address)
            if isinstance(resource, Cluster | Manifest):
                context.planned[resource.address] = owned.plan_owned(context, resource)
            elif isinstance(resource, ExistingCluster):
                context.planned[resource.address] = owned.plan_existing(context, resource)
            elif isinstance(resource, Job):
                context.planned[resource.address] = jobs.plan_job(context, resource)
    direct = {*context.graph.listed, *context.options.target}
    for_jobs = set()
    for address, change in context.planned.items():
        resource = context.graph.resources[address]
        if change.action in (Action.CREATE, Action.REPLACE):
            direct.update(map(address_of, resource.depends_on))
            if isinstance(resource, Job) and isinstance(resource.cluster, SharedCluster):
                for_jobs.add(resource.cluster.address)
    for resource in resources:
        if isinstance(resource, SharedCluster):
            with about(address := resource.address):
                change = shared.plan_shared(
                    context, resource, address in direct, address in for_jobs
                )
                context.planned[address] = change


def _require_secrets(context: Context, address: str) -> None:
    for value in env_values(context.graph.resources[address]):
        if isinstance(value, SecretRef) and f"secret.{value.name}" not in context.graph.resources:
            live = context.snapshot.find(SECRET_KIND, value.name)
            if not context.offline and (live is None or context.owns(live)):
                raise DeclarationError(
                    f"it reads the Secret {value.name}, which no stack declares here. Add it to "
                    "the stack as a Manifest."
                )


def _with_dependents(context: Context, addresses: list[str]) -> set[str]:
    import networkx as nx

    edges: nx.DiGraph[str] = nx.DiGraph()
    edges.add_nodes_from(addresses)
    for address, objects in context.owned.items():
        edges.add_edges_from((n, address) for o in objects for n in stamp_of(o).depends_on)
    for address, claims in context.claims.items():
        edges.add_edges_from((n, address) for _, claim in claims for n in claim.depends_on)
    return reachable(edges, addresses)


def _plan_removals(context: Context, address: str) -> Iterator[Change]:
    """What is live under an address, and is not what that address now stands for."""
    planned = context.planned.get(address)
    work = work_of(planned) if planned else None
    resource = work.resource if work else None
    yield from shared.plan_releases(
        context, address, resource if isinstance(resource, SharedCluster) else None
    )
    objects = context.owned.get(address, [])
    if objects and objects[0].kind in (JOB, RECORD):
        if planned is None:
            yield jobs.plan_job_deletion(context, address, objects)
        return
    for live in objects:
        if work is None or work.live is None or work.live.uid != live.uid:
            yield owned.plan_deletion(context, live)
