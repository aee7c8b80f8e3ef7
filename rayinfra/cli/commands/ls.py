import click
from attrs import evolve

from rayinfra import registry
from rayinfra.cli.options import Where, where_options
from rayinfra.cli.output import say
from rayinfra.commands.ls import ls as list_all


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@where_options
def ls(where: Where, as_json: bool) -> None:
    """List every Ray cluster and service on the target, whoever owns it."""
    if not where.flags["provider"] and any(where.flags.values()):  # the others are Kubernetes'
        where = evolve(where, flags={**where.flags, "provider": registry.KUBERAY})
    found = list_all(where.provider())
    if as_json:
        click.echo(found.to_json())
    else:
        say(str(found))
