import os
import re
import shlex
from importlib import metadata
from itertools import chain, count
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

# It gets a cluster of its own, which goes when it ends. The folder travels with it.
hello = Job("hello", "python hello.py", cluster=spec, working_dir="{folder}")

# This runs on your machine. For Kubernetes, pass --provider kuberay, or add
# provider=KubeRay(namespace="...") here, with KubeRay imported from rayinfra_kuberay.
stack = Stack("{name}", [hello])
"""
_CODE = """\
import ray


@ray.remote
def square(x):
    return x * x


print("Hello from Ray:", ray.get([square.remote(x) for x in range(5)]))
"""


@click.command()
@click.argument("file", default=DEFAULT_FILE, type=click.Path(dir_okay=False, path_type=Path))
def init(file: Path) -> None:
    """Write a project that runs as it stands: a stack file, and a folder of code."""
    words = re.findall(r"[a-z][a-z0-9]*", file.resolve().parent.name.lower())
    name = "-".join(words)[:40].rstrip("-") or "starter"
    # A folder that is there already is the user's, and may be too large to ship.
    names = chain(["src", "hello"], (f"hello-{number}" for number in count(2)))
    folder = next(file.parent / n for n in names if not os.path.lexists(file.parent / n))
    try:
        with file.open("x", encoding="utf-8") as starter:
            starter.write(
                _STARTER.format(name=name, ray=metadata.version("ray"), folder=folder.name)
            )
        folder.mkdir()
        (folder / "hello.py").write_text(_CODE)
    except OSError as error:
        raise RayInfraError(f"cannot write {file}: {error.strerror}. Name another file.") from None
    argument = "" if file == Path(DEFAULT_FILE) else f" {shlex.quote(str(file))}"
    say(f"Wrote {file} and {folder}/hello.py. See the plan with `rayinfra plan{argument}`.")
