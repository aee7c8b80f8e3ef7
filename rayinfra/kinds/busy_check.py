"""The busy check: for the plan, and again at the moment of a deletion."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from attrs import evolve

from rayinfra.applying.step import Step
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import Live
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Context
from rayinfra.planning.plan import busy_error
from rayinfra.protocols import Backend


def with_activity(backend: Backend, context: Context, changes: Sequence[Planned]) -> list[Planned]:
    """Ask Ray about the clusters that would be deleted, replaced or shrunk."""
    ending = {run for change in changes for run in change.ends}
    jobs = abilities.jobs_on(backend, [change.guards for change in changes if change.guards])

    def checked(change: Planned, cluster: Live) -> Planned:
        seen = activity(backend, cluster, jobs, context.stack, ending)
        notes = ("whether Ray is running work there is checked at apply",) if seen.forbidden else ()
        return evolve(change, busy=(*change.busy, *seen.work), notes=(*change.notes, *notes))

    with ThreadPoolExecutor(8) as pool:
        asked = [pool.submit(checked, c, c.guards) if c.guards else None for c in changes]
    return [answer.result() if answer else c for c, answer in zip(changes, asked, strict=True)]


def require_idle(step: Step, cluster: Live) -> None:
    """Call this between reading `cluster` and writing to that version of it."""
    if step.settings.force:
        return
    jobs = abilities.jobs_on(step.backend, [cluster])
    seen = activity(step.backend, cluster, jobs, step.stack, step.ending)
    if seen.work:
        raise busy_error({step.address: seen.work})
    if seen.forbidden:
        raise Forbidden(f"cannot ask Ray whether it is idle. {seen.forbidden} Or pass --force.")
