import re
import shlex
from importlib import metadata
from pathlib import Path

import click

from rayinfra.cli.output import say
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.loading import DEFAULT_FILE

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
    argument = "" if file == Path(DEFAULT_FILE) else f" {shlex.quote(str(file))}"
    say(f"Wrote {file}. See what it would do with `rayinfra plan{argument}`.")
