"""Giving up ownership, and deleting nothing."""

from __future__ import annotations

import contextlib

from rayinfra.applying import inventory, sharing
from rayinfra.applying.session import Session
from rayinfra.lifecycle.errors import Gone
from rayinfra.lifecycle.live import CLAIMS, IDLE_SINCE, RECORD, SETTLED, STAMP, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.observing import observe
from rayinfra.planning.context import Context, Options
from rayinfra.planning.errors import PlanError
from rayinfra.planning.graph import Graph, suggest


def forget(session: Session, graph: Graph, address: str) -> None:
    backend = session.backend

    def look() -> Context:
        snapshot = observe(backend, session.stack, graph)
        home = backend.target.home
        context = Context(session.stack, graph, snapshot, backend.dialect, Options(), {}, home)
        if address not in (held := {*context.owned, *context.claims}):
            hint = "" if address in graph.resources else f" {suggest(address, held)}"
            raise PlanError(f"stack {session.stack} owns nothing at {address}.{hint}")
        return context

    look()  # so that a mistake writes nothing
    with session.writing():
        context = look()
        for cluster, _ in context.claims.get(address, ()):
            sharing.release(backend, session.stack, address, cluster.name)
        for live in context.owned.get(address, ()):
            _unstamp(session, live)
        inventory.tidy(session, kinds_too=True)


def _unstamp(session: Session, planned: Live) -> None:
    backend, run = session.backend, stamp_of(planned).run
    if run and run.bundle and planned.kind != RECORD and not planned.job.state.finished:
        raise PlanError(
            f"{stamp_of(planned).address} is {planned.job.state}, and may still need its code, "
            "which the stack keeps. Forget it once it has finished."
        )

    def attempt() -> None:
        live = backend.get(planned.kind, planned.name)
        if live is None or live.uid != planned.uid:
            return
        with contextlib.suppress(Gone):
            if live.kind == RECORD:
                backend.delete(live)
            else:
                backend.annotate(live, dict.fromkeys((STAMP, CLAIMS, IDLE_SINCE, SETTLED)))

    retry_conflicts(attempt)
