"""The folder outside the checkout into which the sandbox's programs are installed, once each."""

import fcntl
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.sandbox.shell import SandboxError, run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rayinfra-tests"


@contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install_once(folder, install_into):
    marker = folder / ".complete"
    with locked(folder.name):
        if not marker.exists():
            print(f"Installing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install_into(folder)
            marker.touch()


def require(program, advice):
    if not shutil.which(program):
        raise SandboxError(f"The test cluster needs `{program}` on PATH. {advice}")


def conda_create(folder, *packages):
    require("micromamba", "Install it with your package manager, or from conda-forge.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    with locked("conda"):
        run("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)
