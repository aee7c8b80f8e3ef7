"""Running one job, with no stack."""

from __future__ import annotations

import contextlib
import os
import uuid
from contextlib import closing
from pathlib import Path

from attrs import asdict, evolve

from rayinfra import registry
from rayinfra.applying.apply import apply as carry_out
from rayinfra.applying.events import OnEvent
from rayinfra.applying.results import ApplyError, ApplyResult, ResourceResult
from rayinfra.applying.step import Settings, Step
from rayinfra.kinds.shared_cluster.identity import Borrowed
from rayinfra.kinds.shared_cluster.steps import release
from rayinfra.kinds.table import STEPS
from rayinfra.lifecycle.errors import DeclarationError, RayInfraError
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.stamps import WORKERS
from rayinfra.planner import Planner
from rayinfra.planning.context import Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.secrets import Secrets, masked_errors
from rayinfra.protocols import Backend, Provider
from rayinfra.resources.clusters import (
    Cluster,
    ClusterSpec,
    ExistingCluster,
    SharedCluster,
    volumes_of,
)
from rayinfra.resources.jobs import Job, stages
from rayinfra.resources.manifests import CLAIM_KIND
from rayinfra.resources.units import Duration
from rayinfra.resources.variables import current_source, secrets_of
from rayinfra.resources.volumes import Volume


def run(
    job: Job,
    *,
    provider: Provider | None = None,
    root: str | os.PathLike[str] | None = None,
    wait_timeout: Duration | None = None,
    on_event: OnEvent | None = None,
) -> ResourceResult:
    """Run one job now, whatever ran before. Raises `JobFailedError` unless it succeeds.

    It takes no lock, so any number can run at once. A `Cluster` has to exist already.
    """
    if isinstance(job.cluster, Cluster):
        job = evolve(job, cluster=ExistingCluster(job.cluster.name))
    base = Path(root or ".").absolute()
    source = current_source()
    with masked_errors(source):
        graph = Graph([job], root=base)
    _check_standalone(job, graph)
    stack = f"run-{uuid.uuid4().hex[:10]}"
    secrets = Secrets(graph.resources.values(), secrets_of(source).values())
    with masked_errors(source), closing(registry.choose(provider, {}).open()) as backend:
        graph = Graph([_on_its_volumes(backend, job)], root=base)

        def apply(options: Options, settings: Settings) -> ApplyResult:
            with Step.open(backend, stack, evolve(settings, unlocked=True), secrets) as step:
                planner = Planner(backend, stack, graph, options, base)
                return carry_out(step, STEPS, planner.plan, None)

        def clear_away(result: ResourceResult) -> None:
            on_success, on_failure = stages(job)
            side = on_success if result.state is JobState.SUCCEEDED else on_failure
            with contextlib.suppress(RayInfraError):  # then a sweep does it
                if not any(stage.after for stage in side):
                    # Forced only where the job is known to have ended, and its own cluster is due.
                    apply(Options(destroy=True), Settings(force=result.state is JobState.SUCCEEDED))
                elif isinstance(job.cluster, SharedCluster) and result.cluster_name:
                    release(backend, stack, job.cluster.address, result.cluster_name)

        try:
            result = apply(
                Options(ephemeral=True), Settings(wait_timeout=wait_timeout, on_event=on_event)
            )
        except ApplyError as error:
            clear_away(error.result[job])
            raise
        clear_away(result[job])
        return result[job]


def _on_its_volumes(backend: Backend, job: Job) -> Job:
    """A shared cluster with a volume is that of the stack which owns the volume."""
    pool = job.cluster
    if not (isinstance(pool, SharedCluster) and (volumes := volumes_of(pool.spec))):
        return job
    claim = backend.get(CLAIM_KIND, volumes[0].name)
    owner = claim.stamp.stack if claim and claim.stamp else ""
    return evolve(job, cluster=Borrowed(**asdict(pool, recurse=False), stack=owner))


def _check_standalone(job: Job, graph: Graph) -> None:
    if any(
        resource.depends_on or resource.prevent_destroy
        for resource in graph.resources.values()
        if not isinstance(resource, Volume)
    ):
        raise DeclarationError(
            f"{job.address}: rayinfra.run runs one job and keeps nothing, so it takes no "
            "depends_on or prevent_destroy. Remove them, or apply a Stack."
        )
    ends = all(any(stage.target != WORKERS for stage in side) for side in stages(job))
    if isinstance(job.cluster, ClusterSpec) and not ends:
        raise DeclarationError(
            f"{job.address}: no stack would own the cluster that its deletion keeps. End both "
            "on_success and on_failure with DeleteCluster, after a delay if you like."
        )
