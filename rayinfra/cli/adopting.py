"""The commands for getting started, and for fitting a platform."""

from __future__ import annotations

import re
from importlib import metadata
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from rayinfra.cli.options import Where, target_options, version_option
from rayinfra.cli.output import say
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.loading import DEFAULT_FILE
from rayinfra.operating.offline import to_yaml

_STARTER = """\
from rayinfra import ClusterSpec, Head, Job, Stack, WorkerGroup

spec = ClusterSpec(
    image="rayproject/ray:{ray}",
    head=Head(cpu="500m", memory="4Gi"),
    workers=[WorkerGroup("cpu", replicas=1, cpu="500m", memory="2Gi")],
)

# It gets a cluster of its own, which goes when it ends. Send your code with working_dir="src".
hello = Job(
    "hello",
    "python -c 'import ray; ray.init(); print(ray.cluster_resources())'",
    cluster=spec,
)

# This runs on your machine. For Kubernetes, pass --provider kuberay, or add
# provider=KubeRay(namespace="...") here, with KubeRay imported from rayinfra_kuberay.
stack = Stack("{name}", [hello])
"""


@click.command()
@click.argument("file", default=DEFAULT_FILE, type=click.Path(dir_okay=False, path_type=Path))
def init(file: Path) -> None:
    """Write a starter stack file."""
    words = re.findall(r"[a-z][a-z0-9]*", file.resolve().parent.name.lower())
    name = "-".join(words)[:40].rstrip("-") or "starter"
    try:
        with file.open("x", encoding="utf-8") as starter:
            starter.write(_STARTER.format(name=name, ray=metadata.version("ray")))
    except OSError as error:
        raise RayInfraError(f"cannot write {file}: {error.strerror}. Name another file.") from None
    argument = "" if file == Path(DEFAULT_FILE) else f" {file}"
    say(f"Wrote {file}. See what it would do with `rayinfra plan{argument}`.")


@click.command("import")
@click.argument("sources", nargs=-1, metavar="FILE... | --live [NAME]...", type=click.Path())
@click.option("--live", is_flag=True, help="Read the namespace's objects, or the named ones.")
@click.option("--stack", "name", metavar="NAME", help="The name to give the stack.")
@version_option
@target_options
def import_(
    where: Where,
    sources: tuple[str, ...],
    live: bool,
    name: str | None,
    kuberay_version: str | None,
) -> None:
    """Print a stack file for manifests, or for what runs in a namespace.

    FILE is YAML or JSON, a folder of such files, or - for standard input. With --live, clusters
    and services that nothing owns get adopt=True. A RayJob cannot be adopted and would run again,
    so it is imported only if you name it.
    """
    if live and kuberay_version:
        raise click.UsageError("--live finds KubeRay's version. Leave out --kuberay-version.")
    if live:
        imported = where.kuberay().import_live(sources, name)
    elif sources:
        imported = where.kuberay().import_files(sources, name, kuberay_version)
    else:
        raise click.UsageError("name a FILE, or - for standard input, or pass --live.")
    # As bytes: Python reads its source as UTF-8, whatever the terminal's encoding.
    click.echo(imported.text.encode(), nl=False)
    for note in imported.notes:
        say(f"Note: {note}", "yellow", err=True)


@click.command()
@target_options
def roles(where: Where) -> None:
    """Print the least Kubernetes Roles for planning and for applying."""
    click.echo(to_yaml(where.kuberay().roles()), nl=False)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For bash, add this to ~/.bashrc: eval "$(rayinfra completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(
        completer(context.find_root().command, {}, "rayinfra", "_RAYINFRA_COMPLETE").source()
    )


COMMANDS = [init, import_, roles, completion]
