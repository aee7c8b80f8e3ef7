import click

from rayinfra.cli.options import Where, where_options
from rayinfra.yaml_text import to_yaml


@click.command()
@where_options
def roles(where: Where) -> None:
    """Print the least Kubernetes Roles for planning and for applying."""
    click.echo(to_yaml(where.kuberay().roles()), nl=False)
