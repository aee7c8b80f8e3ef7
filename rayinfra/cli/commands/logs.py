import sys
from collections.abc import Iterable

import click

from rayinfra.applying.progress_bars import without_ticks
from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import log_text


@click.command()
@click.argument("job")
@stack_option
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@click.option(
    "--run", metavar="NAME", help="That of an earlier run or tick, as `history` names it."
)
@where_options
def logs(where: Where, job: str, follow: bool, run: str | None) -> None:
    """Print the logs of a service's replicas, or a job's log."""
    stack = where.stack()
    if follow:
        lines: Iterable[str] = stack.logs(job, follow=True, run=run)
    else:
        lines = stack.logs(job, run=run).split("\n")[:-1]
    for line in without_ticks(lines):
        click.echo(log_text(line) if sys.stdout.isatty() else line, color=True)
