"""Giving up ownership, and deleting nothing."""

from __future__ import annotations

from rayinfra.applying import bookkeeping
from rayinfra.applying.step import Step
from rayinfra.kinds.schedule import steps as schedule
from rayinfra.kinds.shared_cluster.steps import release
from rayinfra.lifecycle import history
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import CLAIMS, IDLE_SINCE, RECORD, SCHEDULE, SETTLED, STAMP, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.store import write_if_there
from rayinfra.lifecycle.waiting import Waiting
from rayinfra.planner import look
from rayinfra.planning.admitted import ADMITTED
from rayinfra.planning.context import Context
from rayinfra.planning.graph import Graph, suggest


def forget(step: Step, graph: Graph, address: str) -> None:
    backend = step.backend

    def checked() -> Context:
        context = look(backend, step.stack, graph)
        if address not in (held := {*context.owned, *context.claims}):
            hint = "" if address in graph.resources else f" {suggest(address, held)}"
            raise PlanError(f"stack {step.stack} owns nothing at {address}.{hint}")
        if any(map(Waiting.of, context.owned.get(address, ()))):
            raise PlanError(
                f"{address} has been handed over, and only its record says what is left to do. "
                f"Forget it once it has ended, or after `rayinfra cancel {address}`."
            )
        return context

    checked()  # so that a mistake writes nothing
    with step.writing():
        context = checked()
        for cluster, _ in context.claims.get(address, ()):
            release(backend, step.stack, address, cluster.name)
        for live in context.owned.get(address, ()):
            if live.kind == SCHEDULE:
                schedule.forget(step.at(address), live, _unstamp)
            else:
                _unstamp(step, live)
        history.erase(backend, step.stack, address)
        bookkeeping.tidy(step, kinds_too=True)


def _unstamp(step: Step, planned: Live) -> None:
    backend, run = step.backend, stamp_of(planned).run
    if run and run.bundle and planned.kind != RECORD and not planned.job.state.finished:
        raise PlanError(
            f"{stamp_of(planned).address} is {planned.job.state}, and may still need its code, "
            "which the stack keeps. Forget it once it has finished."
        )

    def give_up(live: Live) -> None:
        if live.kind == RECORD:
            backend.delete(live)
        else:
            backend.annotate(live, dict.fromkeys((STAMP, CLAIMS, IDLE_SINCE, SETTLED, ADMITTED)))

    write_if_there(backend, planned.kind, planned.name, give_up, planned.uid)
