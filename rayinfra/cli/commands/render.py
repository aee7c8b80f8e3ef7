import click

from rayinfra.cli.options import Where, version_option, where_options


@click.command()
@version_option
@where_options
def render(where: Where, kuberay_version: str | None) -> None:
    """Print the stack as Kubernetes YAML, with the values of its secrets."""
    click.echo(where.stack().render(kuberay_version=kuberay_version).encode(), nl=False)
