from typing import Any

import click

from rayinfra.cli.options import Where, where_options
from rayinfra.cli.output import say
from rayinfra.commands.reap import reap as sweep_target
from rayinfra.lifecycle.sweep import KEEP, Decision


@click.command()
@click.option("--watch", is_flag=True, help="Go on until interrupted.")
@click.option("--dry-run", is_flag=True, help="Only say what is due.")
@click.option("--uninstall", is_flag=True, help="Remove the namespace's reaper instead.")
@where_options
def reap(where: Where, **options: Any) -> int:
    """Carry out the deletions that are due, for every stack on the target."""

    def show(decision: Decision) -> None:
        would = "would " if options["dry_run"] and not decision.failed else ""
        style = "red" if decision.failed else "dim" if decision.action == KEEP else ""
        say(f"{would}{decision}", style)

    decisions = sweep_target(where.provider(), on_decision=show, **options)
    if all(decision.action == KEEP for decision in decisions):
        say("No reaper is installed." if options["uninstall"] else "Nothing is due.")
    return int(any(decision.failed for decision in decisions))
