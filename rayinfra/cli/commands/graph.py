from typing import Literal

import click

from rayinfra.cli.options import Where, where_options


@click.command()
@click.option("--format", "form", type=click.Choice(["mermaid", "dot"]), default="mermaid")
@where_options
def graph(where: Where, form: Literal["mermaid", "dot"]) -> None:
    """Print the dependencies, as Mermaid or DOT."""
    click.echo(where.stack().graph(format=form))
