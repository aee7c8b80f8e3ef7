"""The commands that change nothing."""

from __future__ import annotations

import sys
import threading
from typing import Literal

import click

from rayinfra.cli.options import Where, file_argument, stack_option, target_options, version_option
from rayinfra.cli.output import log_text, say


@click.command()
@file_argument
@version_option
@target_options
def validate(where: Where, kuberay_version: str | None) -> None:
    """Check the stack, without contacting its target."""
    stack = where.stack()
    for note in stack.validate(kuberay_version=kuberay_version):
        say(note, "yellow")
    say(f"Stack {stack.name} is valid.", "green")


@click.command()
@file_argument
@version_option
@target_options
def render(where: Where, kuberay_version: str | None) -> None:
    """Print the stack as Kubernetes YAML, with the values of its secrets."""
    click.echo(where.stack().render(kuberay_version=kuberay_version).encode(), nl=False)


@click.command()
@file_argument
@click.option("--format", "form", type=click.Choice(["mermaid", "dot"]), default="mermaid")
@target_options
def graph(where: Where, form: Literal["mermaid", "dot"]) -> None:
    """Print the dependencies, as Mermaid or DOT."""
    click.echo(where.stack().graph(format=form))


@click.command()
@file_argument
@stack_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def status(where: Where, as_json: bool) -> None:
    """Show what runs, who uses it, and when it goes."""
    found = where.stack().status()
    click.echo(found.to_json() if as_json else str(found))


@click.command()
@click.argument("job")
@file_argument
@stack_option
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@target_options
def logs(where: Where, job: str, follow: bool) -> None:
    """Print a job's log."""
    stack = where.stack()
    lines = stack.logs(job, follow=True) if follow else stack.logs(job).split("\n")[:-1]
    for line in lines:
        click.echo(log_text(line) if sys.stdout.isatty() else line, color=True)


@click.command()
@click.argument("cluster")
@file_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The local port. By default, a free one.",
)
@click.option(
    "--show-token", is_flag=True, help="Also print the token that the dashboard asks for."
)
@target_options
def dashboard(where: Where, cluster: str, port: int, show_token: bool) -> None:
    """Open a local tunnel to a cluster's dashboard, or to that of a job's cluster."""
    with where.stack().dashboard(cluster, port=port) as connection:
        say(f"The dashboard of {connection.name} is at {connection.dashboard_url}")
        if connection.token:
            say(
                f"Token: {connection.token}"
                if show_token
                else "It asks for a token: --show-token prints it."
            )
        say("Press Ctrl-C to close the tunnel.", "dim")
        threading.Event().wait()


COMMANDS = [validate, render, graph, status, logs, dashboard]
