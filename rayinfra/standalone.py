"""What needs no stack: running one job, and sweeping a namespace."""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from attrs import evolve

from rayinfra import registry
from rayinfra.applying import applier
from rayinfra.applying.results import ApplyError, ApplyResult, ResourceResult
from rayinfra.applying.session import OnEvent, Session, Settings
from rayinfra.applying.sharing import release
from rayinfra.lifecycle.errors import RayInfraError, Unreachable
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.stamps import WORKERS
from rayinfra.lifecycle.sweep import ERROR, Decision, Journal, sweep
from rayinfra.observing import Planner
from rayinfra.planning.context import Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend, Provider
from rayinfra.resources.clusters import Cluster, ClusterSpec, ExistingCluster, SharedCluster
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.jobs import Job, stages
from rayinfra.resources.units import Duration

_SWEEP_SECONDS = 3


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
    graph = Graph([job])
    _check_standalone(job, graph)
    stack, secrets = f"run-{uuid.uuid4().hex[:10]}", Secrets(graph.resources.values())
    with closing(registry.choose(provider, {}).open()) as backend:
        base = Path(root or ".").absolute()

        def apply(options: Options, settings: Settings) -> ApplyResult:
            with closing(
                Session(backend, stack, evolve(settings, unlocked=True), secrets)
            ) as session:
                return applier.apply(session, Planner(backend, stack, graph, options, base), None)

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


def _check_standalone(job: Job, graph: Graph) -> None:
    if any(
        resource.depends_on or resource.prevent_destroy for resource in graph.resources.values()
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


def reap(
    provider: Provider | None = None,
    *,
    dry_run: bool = False,
    watch: bool = False,
    uninstall: bool = False,
    on_decision: Callable[[Decision], None] | None = None,
) -> list[Decision]:
    """Carry out the deletions that are due, for every stack on the target.

    With `watch`, go on until interrupted. With `uninstall`, remove the reaper instead.
    """
    if uninstall and (dry_run or watch):
        raise DeclarationError("--uninstall goes with neither --dry-run nor --watch.")
    journal = Journal(on_decision or (lambda _: None))
    with closing(registry.choose(provider, {}).open()) as backend:
        decisions = _uninstall(backend) if uninstall else sweep(backend, backend.now(), dry_run)
        journal.add(decisions)
        while watch:
            time.sleep(_SWEEP_SECONDS)
            try:
                journal.add(sweep(backend, backend.now(), dry_run))
            except Unreachable as error:
                journal.add([Decision(ERROR, "target", backend.target.description, str(error))])
    return decisions


def _uninstall(backend: Backend) -> list[Decision]:
    reaper = backend.reaper
    if reaper is None:
        raise DeclarationError(
            f"--uninstall: no reaper is in use on {backend.target.description}. "
            "Pass --provider kuberay, with no stack file."
        )
    reason = "expiry is now left to `rayinfra reap`, until an apply installs it again"
    return [Decision("delete", "reaper", reaper.name, reason)] if reaper.uninstall() else []
