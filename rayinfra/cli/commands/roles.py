import click

from rayinfra.cli.options import Where, where_options
from rayinfra.yaml_text import to_yaml


@click.command()
@where_options
def roles(where: Where) -> None:
    """Print the least Kubernetes Roles for planning and for applying.

    With FILE, they cover that stack's manifests, and its Secrets by name. Without, none is read.
    """
    click.echo(where.stack().roles() if where.file else to_yaml(where.kuberay().roles()), nl=False)
