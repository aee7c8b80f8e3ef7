"""Running the `rayinfra` command as a user does."""

import os
import subprocess
import sys
import threading

from tests.sandbox.waiting import wait_for


def _command(arguments):
    return [sys.executable, "-m", "rayinfra", *map(str, arguments)]


def rayinfra(*arguments, cwd=None, env=None, input="", code=0):
    """Run it to its end, and check its exit code unless `code` is None."""
    done = subprocess.run(
        _command(arguments),
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input,
        capture_output=True,
        text=True,
    )
    assert code is None or done.returncode == code, done.stdout + done.stderr
    assert "Traceback (most recent" not in done.stderr.replace("| Traceback", ""), done.stderr
    assert "This is a bug" not in done.stderr, done.stderr
    return done


class Running:
    """The command in the background. Leaving the block kills it."""

    def __init__(self, *arguments, cwd=None, env=None):
        self.process = subprocess.Popen(
            _command(arguments),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line

    def until(self, text, timeout=180):
        def seen():
            ended = not self._reader.is_alive()
            assert text in self.output or not ended, f"ended without {text!r}:\n{self.output}"
            return text in self.output

        wait_for(seen, f"{text!r} in the output", timeout=timeout)

    def wait(self):
        code = self.process.wait()
        self._reader.join()
        return code

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
