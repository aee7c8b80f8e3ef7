"""The last lines of an apply or a destroy: what happened, and how to go on."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

import click

from rayinfra.applying.results import ApplyResult
from rayinfra.cli.output import say
from rayinfra.lifecycle.live import JobState
from rayinfra.planning.changes import Action
from rayinfra.planning.plan import Plan, basis_of

_UNDER_WAY = (JobState.WAITING, JobState.QUEUED, JobState.PENDING, JobState.RUNNING)


def summarise(verb: str, outcome: str, plan: Plan | None, result: ApplyResult) -> None:
    if plan and basis_of(plan).options.destroy and not plan.has_changes:
        say("Nothing was destroyed.", "yellow")
        return
    jobs = Counter(_jobs(plan, result)) if plan and verb == "Apply" else {}
    counts = ", ".join(f"{count} {what}" for what, count in jobs.items())
    detail = f" Jobs: {counts}." if counts else ""
    say(f"{verb} {outcome}.{detail}", "green" if outcome == "complete" else "red")
    going = [address for address, each in result.items() if each.state in _UNDER_WAY]
    if plan and basis_of(plan).options.detach and going:
        say("They go on by themselves. `rayinfra status` shows them, and `rayinfra apply` waits.")
        going = []
    for label, addresses in (("Still under way", going), ("Not started", result.not_started)):
        if addresses:
            say(f"{label}: {', '.join(addresses)}")
    if plan and (going or result.not_started):
        say(f"Run `rayinfra {shlex.join(_continuation(plan, result))}` again to go on from here.")


def _jobs(plan: Plan, result: ApplyResult) -> Iterator[str]:
    """Only a run that this apply started, or waited for, counts as having succeeded."""
    for change in basis_of(plan).changes:
        if not change.address.startswith("job.") or change.address not in result:
            continue
        state = result[change.address].state
        if state is not JobState.SUCCEEDED:
            yield state.replace("_", " ")
        elif change.action is Action.DELETE:
            yield "removed"
        elif change.action in (Action.CREATE, Action.REPLACE) or change.wait:
            yield "succeeded"
        else:
            yield "already done"


def _continuation(plan: Plan, result: ApplyResult) -> Iterator[str]:
    """No more than what was asked for, and nothing twice."""
    options, context = basis_of(plan).options, click.get_current_context()
    yield "destroy" if options.destroy else "apply"
    for address in options.target:
        yield from ("--target", address)
    for address in options.replace:
        if address in result.not_started:
            yield from ("--replace", address)
    if options.detach:
        yield "--detach"
    for name in ("auto_approve", "force", "parallelism", "lock_timeout", "wait_timeout"):
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            value = context.params[name]
            yield from (f"--{name.replace('_', '-')}", *([] if value is True else [str(value)]))
