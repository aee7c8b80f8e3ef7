"""Getting a module to run inside a sandbox."""

import subprocess
import sys

from tests.sandbox.layout import Mode, Sandbox
from tests.sandbox.network import routes_out


def run(mode, module, *arguments):
    """Run it in the sandbox that we are in, if that is of this mode, or else in a new one."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    if not is_inside(mode):
        flags = [] if mode is Mode.FULL else [f"--{mode.value}"]
        command = [sys.executable, "-m", "tests.sandbox", "run", *flags, "--", *command]
    return subprocess.run(command).returncode


def is_inside(mode):
    sandbox = Sandbox.current()
    return sandbox is not None and sandbox.mode is mode and not routes_out()
