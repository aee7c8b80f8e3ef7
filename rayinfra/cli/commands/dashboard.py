import threading

import click

from rayinfra.cli.options import Where, where_options
from rayinfra.cli.output import say


@click.command()
@click.argument("cluster")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The local port. By default, a free one.",
)
@click.option(
    "--show-token", is_flag=True, help="Also print the token that the dashboard asks for."
)
@where_options
def dashboard(where: Where, cluster: str, port: int, show_token: bool) -> None:
    """Open a local tunnel to the dashboard of a cluster, a job or a service."""
    with where.stack().dashboard(cluster, port=port) as connection:
        say(f"The dashboard of {connection.name} is at {connection.dashboard_url}")
        if connection.url:
            say(f"The service answers at {connection.url}")
        if connection.token and show_token:
            say(f"Token: {connection.token}")
        elif connection.token:
            say("It asks for a token: --show-token prints it.")
        say("Press Ctrl-C to close the tunnel.", "dim")
        threading.Event().wait()
