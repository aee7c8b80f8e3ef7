from contextlib import nullcontext
from typing import Any

import click

from rayinfra.cli import progress
from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import say


@click.command()
@click.argument("schedule")
@stack_option
@click.option(
    "--at",
    multiple=True,
    metavar="TIME",
    help="The tick for this time, in ISO 8601, or this date. It can be repeated.",
)
@click.option("--replace", is_flag=True, help="Run all of its jobs again, even if they succeeded.")
@click.option("--detach", is_flag=True, help="Leave at once. The ticks run with no client.")
@click.option("--wait-timeout", metavar="DURATION", help="Give up waiting after this long.")
@click.option("--json", "as_json", is_flag=True, help="Print the ticks as JSON.")
@where_options
def trigger(where: Where, schedule: str, as_json: bool, **options: Any) -> None:
    """Run a tick of a schedule, as it was last applied: now, or for times gone by."""
    stack = where.stack()
    with nullcontext(None) if as_json else progress.display(True) as show:
        ticks = stack.trigger(schedule, on_event=show, **options)
    if as_json:
        click.echo(ticks.to_json())
    elif options["detach"]:
        say(f"`rayinfra history --of {ticks[0].address}` shows how it goes.")
