import json
import sys

import click

from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import log_text
from rayinfra.lifecycle.outputs import as_env


@click.command()
@click.argument("job")
@stack_option
@click.option("--key", help="Print only this one. Text is printed as it is.")
@click.option("--json", "as_json", is_flag=True, help="Print even a key's text as JSON.")
@where_options
def output(where: Where, job: str, key: str | None, as_json: bool) -> None:
    """Print the outputs of a job's latest successful run."""
    value = where.stack().output(job, key)
    text = json.dumps(value, indent=2) if key is None or as_json else as_env(value)
    if sys.stdout.isatty():
        text = "\n".join(map(log_text, text.split("\n")))
    click.echo(text, color=True)
