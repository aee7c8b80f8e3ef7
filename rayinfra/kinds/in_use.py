"""What unfinished work refers to, or what holds data, is busy: in the plan, and at its deletion."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from attrs import evolve

from rayinfra.applying.events import EventKind
from rayinfra.applying.results import changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds.busy_check import require_idle
from rayinfra.kinds.references import holds_data, reference_to, refers_to
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.live import CLUSTER, JOB, Live
from rayinfra.lifecycle.store import write_if_there
from rayinfra.lifecycle.waiting import Waiting
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Context
from rayinfra.planning.plan import HOLDS_DATA, busy_error
from rayinfra.protocols import Backend, Delegating, references_of
from rayinfra.resources.manifests import CLAIM
from rayinfra.resources.references import Reference, address_of_reference, foundations


def with_users(backend: Backend, context: Context, changes: Sequence[Planned]) -> list[Planned]:
    """Say who uses what is to be deleted or replaced, and delete it after what refers to it."""
    doomed = [
        (c.address, c.live)
        for c in changes
        if c.live and c.tears_down and "kind" in c.live.body and c.live.kind not in (CLUSTER, JOB)
    ]
    if not doomed:
        return list(changes)
    clusters, ending = list(context.snapshot.all(CLUSTER)), {r for c in changes for r in c.ends}
    # By uid: an address can have two objects, as while one moves to another namespace.
    named = {live.uid: reference_to(live, context.home) for _, live in doomed}
    leaving = {address for address, _ in doomed}
    jobs = backend.list(JOB) if any(named.values()) else ()
    awaited = {c.address for c in changes if c.is_run and c.wait}

    def reviewed(change: Planned) -> Planned:
        live, busy, notes = change.live, [*change.busy], [*change.notes]
        if live is None:
            return change
        refers = (*references_of(backend.dialect, live.body), *foundations(live.body))
        needs = map(address_of_reference, refers)
        going = [address for address in needs if address in leaving and address != change.address]
        if change.is_run and change.wait:
            notes += [
                f"it keeps {address}, which it started with, until it ends" for address in going
            ]
        if live.uid in named and not live.deleting:
            if reference := named[live.uid]:
                users = [c for c in clusters if _uses(backend, c, reference)]
                busy += _work(backend, reference, users, jobs, context.stack, ending, awaited)
                notes += [
                    f"the shared cluster {cluster.name} mounts it, and is deleted first"
                    for cluster in users
                    if reference[0] == CLAIM and _is_only_ours(cluster, context.stack)
                ]
            if holds_data(live):
                notes.append("warning: its data is lost")
                busy += [HOLDS_DATA] * (not context.options.destroy)
        return evolve(change, busy=tuple(busy), notes=tuple(notes), needed=(*change.needed, *going))

    return [reviewed(change) for change in changes]


def require_unused(step: Step, planned: Live, live: Live) -> None:
    """Call this between reading `live` and deleting that version of it."""
    backend = step.backend
    if step.settings.force:
        return
    if holds_data(live) and not holds_data(planned):
        raise changed_meanwhile("it was bound")
    if reference := reference_to(live, backend.target.home):
        users = [c for c in backend.list(CLUSTER) if _uses(backend, c, reference)]
        jobs = {
            j.uid: j for j in (*backend.list(JOB, step.stack), *abilities.jobs_on(backend, users))
        }
        if work := _work(backend, reference, users, list(jobs.values()), step.stack, step.ending):
            raise busy_error({step.address: work})


def unmount(step: Step, claim: Live) -> None:
    """A claim goes only after every pod that mounts it."""
    backend, reference = step.backend, reference_to(claim, step.backend.target.home)
    if reference is None or reference[0] != CLAIM:
        return

    def delete_shared(cluster: Live) -> None:
        if not cluster.deleting and _is_only_ours(cluster, step.stack):
            require_idle(step, cluster)
            backend.delete(cluster)

    for cluster in backend.list(CLUSTER):
        if not _uses(backend, cluster, reference):
            continue
        if _is_only_ours(cluster, step.stack):
            with step.writing():
                write_if_there(backend, CLUSTER, cluster.name, delete_shared)
            if not step.settings.no_wait:
                step.until_gone(cluster)
        else:
            step.emit(
                EventKind.WAITING, f"it stays for as long as cluster {cluster.name} mounts it"
            )


def _uses(backend: Backend, workload: Live, reference: Reference) -> bool:
    return not workload.deleting and refers_to(backend.dialect, workload, reference)


def _is_only_ours(cluster: Live, stack: str) -> bool:
    return cluster.shared and all(claim.stack == stack for claim in Claims.of(cluster).claims)


def _work(
    backend: Backend,
    reference: Reference,
    clusters: Iterable[Live],
    jobs: Sequence[Live],
    stack: str,
    ending: Collection[str],
    awaited: Collection[str] = (),
) -> list[str]:
    """Of the stack's own waiting runs, all but the `awaited` ones are withdrawn first."""
    verb = "mounts" if reference[0] == CLAIM else "uses"
    work, covered = [], set()
    for cluster in clusters:
        seen = activity(backend, cluster, jobs, stack, ending)
        work += [f"cluster {cluster.name} {verb} it, and {item}" for item in seen.work]
        covered.add(cluster.name)
    for job in jobs:
        unfinished = not job.job.state.finished and job.job.cluster not in covered
        if unfinished and _uses(backend, job, reference):
            work.append(f"job {job.name} {verb} it, and is {job.job.state}")
    for record in backend.waiting() if isinstance(backend, Delegating) else ():
        owner, waiting = record.stamp, Waiting.of(record)
        needs_it = waiting and not waiting.started and list(reference) in waiting.refers
        if owner and needs_it and (owner.stack != stack or owner.address in awaited):
            work.append(f"{owner.address} of stack {owner.stack} {verb} it, and is waiting")
    return work
