"""Storing jobs as templates, for the reaper or the supervisor to start."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from attrs import evolve

from rayinfra.applying import bookkeeping
from rayinfra.applying.step import Step
from rayinfra.kinds.job.changes import RunChange
from rayinfra.kinds.shared_cluster.planning import Slot, claim_for, shared_stamp
from rayinfra.kinds.shared_cluster.steps import usable_slots
from rayinfra.lifecycle.bundles import pinned_marks
from rayinfra.lifecycle.errors import ProviderError, RayInfraError
from rayinfra.lifecycle.live import CLUSTER, STAMP, Live
from rayinfra.lifecycle.templates import JobTemplate, Pool, Templates
from rayinfra.planning.admission import marks_after
from rayinfra.planning.admitted import Admitted
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend, Delegating, Rendered, references_of
from rayinfra.resources.clusters import ClusterSpec, SharedCluster
from rayinfra.resources.outputs import Output

# Starting a job reads its whole bundle, and each bundle takes a name in a Role.
JOBS_IN_A_BUNDLE = 50


def delegating(backend: Backend) -> Delegating:
    if not isinstance(backend, Delegating):
        raise ProviderError(
            f"{backend.target.description} cannot start jobs by itself: its provider stores no "
            "templates. Have an apply wait for the jobs."
        )
    return backend


def check(step: Step, changes: Sequence[RunChange]) -> None:
    """Refuse, without writing, what the target would not let the user hand over."""
    pools = _slots(step, changes).values()
    rendered = [*(c.rendered for c in changes), *(found[0].rendered for found in pools)]
    try:
        delegating(step.backend).check_handing_over(rendered)
    except RayInfraError as error:
        raise type(error)(step.events.mask(str(error))) from None


def store_templates(step: Step, changes: Sequence[RunChange]) -> list[str]:
    """Store the templates and code of jobs, each given after those that it needs.

    Hold the stack's lock until something names them, or another apply may tidy them away.
    """
    backend, found, names = delegating(step.backend), _slots(step, changes), []
    code = {change.submission.bundle: change for change in changes if change.submission.bundle}
    sizes = {
        name: bookkeeping.store_code(step, name, change.zipped, pinned_marks(step.stack, name))
        for name, change in code.items()
    }
    for first in range(0, len(changes), JOBS_IN_A_BUNDLE):
        some = changes[first : first + JOBS_IN_A_BUNDLE]
        jobs = [_template(step, c, sizes.get(c.submission.bundle, 0)) for c in some]
        users = {job.pool: change for job, change in zip(jobs, some, strict=True) if job.pool}
        pools = {address: _pool(step, user, found[address]) for address, user in users.items()}
        name, data = Templates(jobs, pools).pack()
        marks = pinned_marks(step.stack, name, {c.submission.bundle for c in some} - {""})
        bookkeeping.store_code(step, name, data.__bytes__, marks)
        names.append(name)
    _admit(step, changes)
    backend.grant_templates()
    return names


def named_cluster(change: RunChange) -> str:
    cluster = change.job.cluster
    return "" if isinstance(cluster, ClusterSpec | SharedCluster) else cluster.name


def referred_to(step: Step, change: RunChange) -> list[list[str]]:
    """What its pods, and those of the cluster that it runs on, cannot start without."""
    bodies = (change.rendered.body, change.submission.cluster_body or {})
    found = {each for body in bodies for each in references_of(step.backend.dialect, body)}
    code = change.submission.bundle
    return sorted([kind, name] for kind, name in found if not (code and name.startswith(code)))


def _template(step: Step, change: RunChange, size: int) -> JobTemplate:
    job, backend = change.job, step.backend
    rendered = backend.dialect.render_job(job, evolve(change.submission, bundle_size=size))
    shared = job.cluster if isinstance(job.cluster, SharedCluster) else None
    env: Mapping[str, object] = job.env
    secrets = Secrets([job, shared] if shared else [job]).values
    return JobTemplate(
        job.address,
        change.stamp.encode(),
        delegating(backend).template(rendered),
        list(change.upstream),
        {name: [v.address, v.key] for name, v in env.items() if isinstance(v, Output)},
        cluster=named_cluster(change),
        pool=shared.address if shared else "",
        refers=referred_to(step, change),
        secrets=sorted(value for value in secrets if step.events.mask(value) != value),
        marks=_foreseen(step, change.rendered),
    )


def _foreseen(step: Step, rendered: Rendered, live: Live | None = None) -> Mapping[str, str]:
    """What the server will make of it, since no apply will be there to see that."""
    if live:
        return Admitted.of(live).marks()
    stored = step.backend.try_out(rendered) if hasattr(step.backend, "try_out") else None
    return marks_after(step.backend.dialect, rendered, stored) if stored else {}


def _slots(step: Step, changes: Sequence[RunChange]) -> dict[str, list[Slot]]:
    clusters = (change.job.cluster for change in changes)
    shared = {each.address: each for each in clusters if isinstance(each, SharedCluster)}
    return {address: usable_slots(step, each) for address, each in shared.items()}


def _pool(step: Step, user: RunChange, found: Sequence[Slot]) -> Pool:
    backend, shared = step.backend, user.job.cluster
    assert isinstance(shared, SharedCluster)
    stored = [
        {
            "name": slot.rendered.name,
            "marks": {
                STAMP: shared_stamp(shared, backend.dialect, slot.rendered).encode(),
                **_foreseen(step, slot.rendered, slot.live),
                **(slot.inferred.marks() if slot.inferred else {}),
            },
            "template": delegating(backend).template(slot.rendered),
        }
        for slot in found
    ]
    return Pool(asdict(claim_for(step.stack, shared, user.cluster_needs, 0)), stored)


def _admit(step: Step, changes: Sequence[RunChange]) -> None:
    """The reaper has to ask Ray whether a job has ended, and if an old one's cluster is idle."""
    backend = step.backend
    names = {named_cluster(c) for c in changes} | {c.guards.name for c in changes if c.guards}
    for name in sorted(names - {""}):
        if backend.reaper and (cluster := backend.get(CLUSTER, name)):
            backend.reaper.admit(name, cluster.body)
