"""The outputs of a job's latest successful run."""

from __future__ import annotations

from typing import Any

from rayinfra.commands.history import job_runs, schedules_of
from rayinfra.kinds.job.runs import submitted_runs
from rayinfra.lifecycle import outputs
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import RECORD, JobState
from rayinfra.lifecycle.records import owes_outputs, record_name
from rayinfra.protocols import Backend


def output(backend: Backend, stack: str, address: str, key: str | None) -> Any:
    values = _latest(backend, stack, address)
    if key is None:
        return dict(values)
    if key not in values:
        raise PlanError(f"{address} has no output {key!r}. It has {', '.join(values)}.")
    return values[key]


def _latest(backend: Backend, stack: str, address: str) -> outputs.Values:
    if backend.get(RECORD, record_name(stack, address)) is None:
        at_ticks = job_runs(backend, stack, schedules_of(backend, stack).values(), address)
        # By their ticks' times, so that a backfill does not displace a later tick.
        ranked = sorted(at_ticks, key=lambda found: found.tick.at if found.tick else 0)
        if found := [each.run.outputs for each in ranked if each.run.outputs is not None]:
            return found[-1]
        if at_ticks:
            raise PlanError(
                f"{address} has no successful run with outputs at any tick that is kept."
            )
    runs = submitted_runs(backend, stack, address)
    assert runs.latest and runs.outcome
    succeeded = runs.outcome.state is JobState.SUCCEEDED
    if succeeded and not outputs.declares_outputs(runs.latest):
        raise PlanError(f"{address} ran with no outputs. Add outputs=[...] to it, and apply.")
    if runs.job and owes_outputs(runs.job, runs.record):
        values = backend.outputs(runs.job)  # it ended with nobody waiting
    else:
        values = outputs.latest(runs.record)
    if values is not None:
        return values
    if succeeded:
        raise PlanError(
            f"the outputs of {address} were lost with its pods before they could be read. Run it "
            f"again, with `--replace {address}`."
        )
    raise PlanError(
        f"{address} has no successful run with outputs: its latest is "
        f"{runs.outcome.state.replace('_', ' ')}. Ask again once it has succeeded."
    )
