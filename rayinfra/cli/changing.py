"""plan, apply, destroy, and the other commands that change something."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from attrs import asdict

from rayinfra import standalone
from rayinfra.applying.results import ApplyError, ApplyResult, Interrupted
from rayinfra.cli import progress
from rayinfra.cli.options import Where, file_argument, stack_option, stacked, target_options
from rayinfra.cli.output import say, show_plan
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import JobState
from rayinfra.lifecycle.sweep import KEEP, Decision
from rayinfra.planning.plan import Plan, refuse_unforced
from rayinfra.planning.saved import is_saved_plan
from rayinfra.stack import Stack

PENDING_CHANGES = 2

_target = click.option(
    "--target", multiple=True, metavar="ADDRESS", help="Only this, and what it is ordered after."
)
_replace = click.option(
    "--replace", multiple=True, metavar="ADDRESS", help="Replace this, or run this job again."
)
_lock_timeout = click.option(
    "--lock-timeout",
    default="1m",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for the lock.",
)
_apply_options = stacked(
    click.option("--auto-approve", is_flag=True, help="Do not ask first."),
    click.option("--force", is_flag=True, help="End running work that is in the way."),
    click.option(
        "--no-wait", is_flag=True, help="Write all that needs no finished job, and leave."
    ),
    click.option(
        "--parallelism",
        default=10,
        show_default=True,
        metavar="N",
        help="The most steps, and running jobs, at once.",
    ),
    _lock_timeout,
    click.option("--wait-timeout", metavar="DURATION", help="Give up each wait after this long."),
    click.option("--json", "as_json", is_flag=True, help="Print events as JSON, one on each line."),
)


@click.command()
@file_argument
@click.option("--out", type=click.Path(dir_okay=False), help="Save the plan, for `rayinfra apply`.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
@click.option("--markdown", is_flag=True, help="Print the plan for a pull request's comment.")
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if there are changes.")
@click.option("--destroy", is_flag=True, help="Plan a destroy.")
@_target
@_replace
@target_options
def plan(
    where: Where, as_json: bool, markdown: bool, detailed_exitcode: bool, **options: Any
) -> int:
    """Show what apply would do. Nothing is written."""
    if as_json and markdown:
        raise click.UsageError("give either --json or --markdown.")
    made = where.stack().plan(**options)
    if as_json or markdown:
        click.echo(made.to_json() if as_json else made.to_markdown().rstrip())
    else:
        show_plan(made)
    if options["out"]:
        say(f"\nSaved. Carry it out with `rayinfra apply {options['out']}`.", err=True)
    return PENDING_CHANGES if detailed_exitcode and made.has_changes else 0


@click.command()
@file_argument
@_apply_options
@_target
@_replace
@target_options
def apply(where: Where, auto_approve: bool, as_json: bool, **options: Any) -> None:
    """Carry out the plan of FILE, or a saved plan, and wait for its jobs."""
    stack = where.stack()
    if where.file and is_saved_plan(Path(where.file)):
        _carry_out("Apply", functools.partial(stack.apply, where.file, **options), as_json)
    elif auto_approve:
        _carry_out("Apply", functools.partial(stack.apply, **options), as_json)
    else:
        _ask_first("Apply", stack, as_json, options, replace=options.pop("replace"))


@click.command()
@file_argument
@stack_option
@_apply_options
@_target
@target_options
def destroy(where: Where, auto_approve: bool, as_json: bool, **options: Any) -> None:
    """Delete all that the stack owns, and release its shared clusters."""
    stack = where.stack()
    if auto_approve:
        _carry_out("Destroy", functools.partial(stack.destroy, **options), as_json)
    else:
        _ask_first("Destroy", stack, as_json, options, destroy=True)


def _ask_first(
    verb: str, stack: Stack, as_json: bool, options: dict[str, Any], **planning: Any
) -> None:
    if as_json:
        raise click.UsageError(
            "--json cannot ask first. Add --auto-approve, or apply a saved plan."
        )
    made = stack.plan(target=options.pop("target"), **planning)
    show_plan(made)
    if made.has_changes:
        _confirm(verb, made, options["force"])
    _carry_out(verb, functools.partial(stack.apply, made, **options), as_json, plan_is_shown=True)


def _confirm(verb: str, made: Plan, force: bool) -> None:
    if not force:
        refuse_unforced(made)
    click.echo(f"\n{verb} this on {made.target}? Only 'yes' goes ahead: ", nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (sys.stdin and sys.stdin.isatty()):
        click.echo()
    if answer.strip() != "yes":
        hint = "" if answer else " With nobody to ask, pass --auto-approve."
        raise RayInfraError(f"{verb.lower()} was not approved, and nothing was written.{hint}")


def _carry_out(
    verb: str, act: Callable[..., ApplyResult], as_json: bool, plan_is_shown: bool = False
) -> None:
    def report(outcome: str, result: ApplyResult) -> None:
        if as_json:
            results = [asdict(r, filter=lambda a, _: a.name != "log_tail") for r in result.values()]
            progress.emit_json("result", outcome=outcome, resources=results)
        else:
            _summarise(verb, outcome, result)

    try:
        if as_json:
            result = act(on_event=progress.as_json)
        else:
            with progress.display(plan_is_shown) as on_event:
                result = act(on_event=on_event)
    except (ApplyError, Interrupted) as error:
        report("failed" if isinstance(error, ApplyError) else "interrupted", error.result)
        raise
    report("complete", result)


def _summarise(verb: str, outcome: str, result: ApplyResult) -> None:
    jobs = Counter(r.state for address, r in result.items() if address.startswith("job."))
    counts = ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in jobs.items())
    detail = f" Jobs: {counts}." if counts and verb == "Apply" else ""
    say(f"{verb} {outcome}.{detail}", "green" if outcome == "complete" else "red")
    going = [
        a
        for a, r in result.items()
        if r.state in (JobState.QUEUED, JobState.PENDING, JobState.RUNNING)
    ]
    for label, addresses in (("Still under way", going), ("Not started", result.not_started)):
        if addresses:
            say(f"{label}: {', '.join(addresses)}")
    if going or result.not_started:
        say(f"Run `rayinfra {verb.lower()}` again to go on from here.")


@click.command()
@click.argument("job")
@file_argument
@stack_option
@target_options
def cancel(where: Where, job: str) -> None:
    """Stop a job. The next apply runs it again."""
    result = where.stack().cancel(job)
    already = "" if result.state is JobState.STOPPED else "had already "
    say(f"{result.address}: {result.name} {already}{result.state}")


@click.command()
@click.argument("address")
@file_argument
@stack_option
@_lock_timeout
@target_options
def forget(where: Where, address: str, lock_timeout: str) -> None:
    """Give up ownership of a resource, and delete nothing."""
    where.stack().forget(address, lock_timeout=lock_timeout)
    say(f"{address}: forgotten. It is left as it is, and no longer expires.")
    say("Remove it from the stack file too, if it is still there.")


@click.command()
@file_argument
@click.option("--watch", is_flag=True, help="Go on until interrupted.")
@click.option("--dry-run", is_flag=True, help="Only say what is due.")
@click.option("--uninstall", is_flag=True, help="Remove the namespace's reaper instead.")
@target_options
def reap(where: Where, **options: Any) -> int:
    """Carry out the deletions that are due, for every stack on the target."""

    def show(decision: Decision) -> None:
        would = "would " if options["dry_run"] and not decision.failed else ""
        style = "red" if decision.failed else "dim" if decision.action == KEEP else ""
        say(f"{would}{decision}", style)

    decisions = standalone.reap(where.provider(), on_decision=show, **options)
    if all(decision.action == KEEP for decision in decisions):
        say("No reaper is installed." if options["uninstall"] else "Nothing is due.")
    return int(any(decision.failed for decision in decisions))


COMMANDS = [plan, apply, destroy, cancel, forget, reap]
