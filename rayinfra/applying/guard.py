"""The busy check at the moment of a deletion."""

from __future__ import annotations

from rayinfra.applying.session import Session
from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import JOB, Live
from rayinfra.planning.plan import busy_error


def require_idle(session: Session, address: str, cluster: Live) -> None:
    """Call this between reading `cluster` and writing to that version of it."""
    if session.settings.force:
        return
    backend = session.backend
    seen = activity(backend, cluster, backend.list(JOB), session.stack, session.ending)
    if seen.work:
        raise busy_error({address: seen.work})
    if seen.forbidden:
        raise Forbidden(f"cannot ask Ray whether it is idle. {seen.forbidden} Or pass --force.")
