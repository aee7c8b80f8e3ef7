import click

from rayinfra.cli.options import Where, version_option, where_options
from rayinfra.cli.output import say


@click.command()
@version_option
@where_options
def validate(where: Where, kuberay_version: str | None) -> None:
    """Check the stack, without contacting its target."""
    stack = where.stack()
    for note in stack.validate(kuberay_version=kuberay_version):
        say(note, "yellow")
    say(f"Stack {stack.name} is valid.", "green")
