"""Running short commands."""

import shlex
import subprocess


class SandboxError(Exception):
    """A failure whose message tells the whole story."""


def run(*command, input=None, check=True, **options):
    """Return the command's standard output; a failure carries its standard error."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input=input, capture_output=True, text=True, **options)
    if check and result.returncode:
        raise SandboxError(
            f"`{shlex.join(words)}` exited with {result.returncode}:\n"
            f"{result.stdout}{result.stderr}"
        )
    return result.stdout


def succeeds(*command):
    try:
        run(*command)
    except (SandboxError, FileNotFoundError):
        return False
    return True
