import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from attrs import asdict

from rayinfra.applying.events import Event, EventKind
from rayinfra.applying.results import ApplyError, ApplyResult, Interrupted
from rayinfra.cli import progress
from rayinfra.cli.options import (
    Where,
    lock_timeout_option,
    parallelism_option,
    replace_option,
    require_fit_option,
    stacked,
    target_option,
    where_options,
)
from rayinfra.cli.output import show_plan
from rayinfra.cli.summary import summarise
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.planning.plan import FitError, Plan, refuse_unforced
from rayinfra.planning.saved import is_saved_plan
from rayinfra.stack import Stack

apply_options = stacked(
    click.option("--auto-approve", is_flag=True, help="Do not ask first."),
    click.option("--force", is_flag=True, help="End running work that is in the way."),
    click.option(
        "--no-wait", is_flag=True, help="Write all that needs no finished job, and leave."
    ),
    parallelism_option,
    lock_timeout_option,
    click.option("--wait-timeout", metavar="DURATION", help="Give up each wait after this long."),
    progress.quiet_option,
    click.option("--json", "as_json", is_flag=True, help="Print events as JSON, one on each line."),
)


@click.command()
@apply_options
@click.option(
    "--detach", is_flag=True, help="Hand all jobs over, to run in order with nobody waiting."
)
@require_fit_option
@target_option
@replace_option
@where_options
def apply(where: Where, auto_approve: bool, as_json: bool, **options: Any) -> None:
    """Carry out the plan of FILE, or a saved plan, and wait for its jobs."""
    stack = where.stack()
    if where.file and is_saved_plan(Path(where.file)):
        carry_out("Apply", functools.partial(stack.apply, where.file, **options), as_json)
    elif auto_approve:
        carry_out("Apply", functools.partial(stack.apply, **options), as_json)
    else:
        ask_first(
            "Apply",
            stack,
            as_json,
            options,
            replace=options.pop("replace"),
            detach=options["detach"],
        )


def ask_first(
    verb: str, stack: Stack, as_json: bool, options: dict[str, Any], **planning: Any
) -> None:
    if as_json:
        raise click.UsageError(
            "--json cannot ask first. Add --auto-approve, or apply a saved plan."
        )
    planning.update((key, options[key]) for key in ("parallelism", "require_fit") if key in options)
    try:
        made = stack.plan(target=options.pop("target"), **planning)
    except FitError as error:
        show_plan(error.plan)
        raise
    show_plan(made)
    if made.has_changes:
        _confirm(verb, made, options["force"])
    carry_out(verb, functools.partial(stack.apply, made, **options), as_json, plan_is_shown=True)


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


def carry_out(
    verb: str, act: Callable[..., ApplyResult], as_json: bool, plan_is_shown: bool = False
) -> None:
    plans: list[Plan] = []
    quiet = progress.is_quiet()

    def report(outcome: str, result: ApplyResult) -> None:
        if as_json:
            results = [asdict(r, filter=lambda a, _: a.name != "log_tail") for r in result.values()]
            progress.emit_json("result", outcome=outcome, resources=results)
        else:
            summarise(verb, outcome, plans[-1] if plans else None, result)

    def on_event(event: Event) -> None:
        if event.plan:
            plans.append(event.plan)
        if not (quiet and event.kind is EventKind.LOG):
            show(event)

    try:
        with nullcontext(progress.as_json) if as_json else progress.display(plan_is_shown) as show:
            result = act(on_event=on_event)
    except (ApplyError, Interrupted) as error:
        report("failed" if isinstance(error, ApplyError) else "interrupted", error.result)
        raise
    report("complete", result)
