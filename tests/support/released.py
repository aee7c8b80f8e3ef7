"""The released version, taken from git history, to run beside today's."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import cli

COMMIT = "0db7830"
CHECKOUT = Path(__file__).parents[2]


class Released:
    def __init__(self, folder):
        self.env = {"PYTHONPATH": f"{folder}:{folder / 'providers'}", "PYTHONSAFEPATH": "1"}

    def __call__(self, *arguments, env=None, **options):
        """Its `rayinfra` command, as `cli.rayinfra` runs today's."""
        return cli.rayinfra(*arguments, env={**(env or {}), **self.env}, **options)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "-c", "safe.directory=*", "archive", COMMIT, "rayinfra", "providers"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    assert archive.returncode == 0, f"this needs the whole git history: {archive.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    command = Released(folder)
    assert command("--version").stdout == "rayinfra 0.1.0\n"
    return command
