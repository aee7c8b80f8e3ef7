import json
import shlex
from pathlib import Path
from typing import Any

import click

from rayinfra.cli.options import (
    Where,
    parallelism_option,
    replace_option,
    require_fit_option,
    target_option,
    where_options,
)
from rayinfra.cli.output import say, show_plan
from rayinfra.planning import saved
from rayinfra.planning.plan import FitError, Plan
from rayinfra.planning.presenting import printable
from rayinfra.planning.summaries import plural

PENDING_CHANGES = 2


@click.command()
@click.option("--out", type=click.Path(dir_okay=False), help="Save the plan, for `rayinfra apply`.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
@click.option("--markdown", is_flag=True, help="Print the plan for a pull request's comment.")
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if there are changes.")
@click.option("--destroy", is_flag=True, help="Plan a destroy.")
@click.option("--verbose", is_flag=True, help="Fold no changes, and list the files to be shipped.")
@require_fit_option
@parallelism_option
@target_option
@replace_option
@where_options
def plan(
    where: Where,
    as_json: bool,
    markdown: bool,
    detailed_exitcode: bool,
    verbose: bool,
    **options: Any,
) -> int:
    """Show what apply would do. Nothing is written."""
    if as_json and markdown:
        raise click.UsageError("give either --json or --markdown.")

    def show(made: Plan) -> None:
        files = made.files if verbose else {}
        if as_json:
            text = made.to_json()
            click.echo(
                json.dumps({**json.loads(text), "files": files}, indent=2) if verbose else text
            )
            return
        if markdown:
            click.echo(made.to_markdown().rstrip())
        else:
            show_plan(made, fold=not verbose)
        for address, names in files.items():
            # Indented, which makes them text in Markdown too.
            listing = "".join(f"\n    {printable(name)}" for name in names)
            click.echo(
                f"\n{address} ships {plural(len(names), 'file')}:" + "\n" * markdown + listing
            )

    try:
        made = where.stack().plan(**options)
    except FitError as error:
        show(error.plan)
        raise
    show(made)
    if options["out"]:
        _report_saved(options["out"])
    return PENDING_CHANGES if detailed_exitcode and made.has_changes else 0


def _report_saved(file: str) -> None:
    variables = saved.read(Path(file)).variables
    held = ", ".join(name for name, value in variables.items() if value is not None)
    withheld = ", ".join(name for name, value in variables.items() if value is None)
    say(f"\nSaved. Carry it out with `rayinfra apply {shlex.quote(file)}`.", err=True)
    if held:
        say(f"It holds the values of these variables in clear: {held}.", err=True)
    if withheld:
        say(f"These are secret, so it does not hold them: {withheld}.", err=True)
