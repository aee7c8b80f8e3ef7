"""The example project, and everyday commands on its cluster, on both providers."""

import json
import shutil
import urllib.request
from pathlib import Path

from rayinfra import ExistingCluster, Job, load, run
from tests.sandbox.images import SERVE_IMAGE
from tests.support import cli
from tests.support.targets import python

PROJECT = Path(__file__).parents[2] / "examples" / "project"
ON_A_WORKER = (
    "import ray; print(ray.get(ray.remote(lambda: __import__('mlkit').__name__).remote()))"
)


def test_the_project(target, local_serve, tmp_path, monkeypatch):
    def rayinfra(command, *arguments, **options):
        flags = ("--var-file=dev.toml", *target.flags)
        return cli.rayinfra(command, *flags, *arguments, cwd=folder, **options)

    folder = shutil.copytree(PROJECT, tmp_path / "project")
    variables = {"RAYINFRA_VAR_TOKEN": "canary-token", "RAYINFRA_VAR_IMAGE": SERVE_IMAGE}
    for name, value in {**target.env, **variables}.items():
        monkeypatch.setenv(name, value)
    applied = rayinfra("apply", "--auto-approve").stdout
    assert "job.evaluate | the best is model-2-" in applied and "canary" not in applied

    place = {"provider": "kuberay", "namespace": target.kubectl.namespace} if target.kubectl else {}
    stack = load(folder, var_file=folder / "dev.toml", **place)
    assert not stack.plan().has_changes
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with stack.connect("api-dev") as api, direct.open(f"{api.url}/?x=10") as response:
        assert json.load(response) == {"y": 201}

    script = ("sh", "-c", 'ls prepare.py; basename "$DATA"/rows.*; echo "$0"; exit 3', "a  $b")
    done = rayinfra("run", "--cluster=pool", "--working-dir=prepare", "--", *script, code=3)
    assert done.stdout == "prepare.py\nrows.json\na  $b\n"

    cli.rayinfra("init", cwd=tmp_path)
    starter = load(tmp_path)["job.hello"]
    arguments = (f"--working-dir={tmp_path / starter.working_dir}", *starter.entrypoint.split())
    assert "[0, 1, 4, 9, 16]" in rayinfra("run", "--cluster=pool", *arguments).stdout

    # With no working_dir, and as `ray job submit` takes it.
    pool = ExistingCluster(stack.status()["shared_cluster.pool"].name)
    job = Job("import", python(ON_A_WORKER), pool, runtime_env={"py_modules": ["mlkit"]})
    assert "mlkit" in run(job, provider=target.provider, root=folder).log_tail.split("\n")

    with (folder / "mlkit" / "__init__.py").open("a") as shared:
        shared.write("# edited\n")
    assert {change.address for change in stack.plan().changes if change.action != "reuse"} == {
        *(f"job.train-{power}" for power in (1, 2, 3)),
        "job.evaluate",
        "rayservice.api-dev",
    }
    rayinfra("destroy", "--auto-approve", "--force")
