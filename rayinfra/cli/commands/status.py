import click

from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import say


@click.command()
@stack_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@where_options
def status(where: Where, as_json: bool) -> None:
    """Show what runs, who uses it, and when it goes."""
    found = where.stack().status()
    if as_json:
        click.echo(found.to_json())
    else:
        say(str(found))
