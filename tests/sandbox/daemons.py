"""The sandbox's long-running programs, known by process id. For use inside the sandbox."""

import os
import signal
from pathlib import Path

from tests.sandbox.shell import SandboxError, run
from tests.sandbox.waiting import wait_for

# The shell exits at once, so the daemon belongs to the sandbox's init whoever started it.
# They are all Go programs, for which GOGC trades memory for CPU time.
_DETACH = 'log=$1; shift; GOGC=400 setsid "$@" </dev/null >>"$log" 2>&1 & echo $!'


class Daemon:
    def __init__(self, sandbox, name):
        self._sandbox = sandbox
        self._name = name
        self._log = sandbox.logs / f"{name}.log"
        self._record = f"daemons/{name}.json"

    def start(self, *arguments):
        arguments = [str(argument) for argument in arguments]
        pid = run("sh", "-c", _DETACH, "sh", self._log, self._name, *arguments)
        self._sandbox.write(self._record, {"pid": int(pid), "arguments": arguments})
        return self

    def restart(self):
        self.send(signal.SIGKILL)
        wait_for(lambda: not self._is_running(), f"{self._name} to end", interval=0.05)
        self.start(*self._sandbox.read_json(self._record)["arguments"])

    def send(self, signal_number):
        os.kill(self.pid, signal_number)

    def wait_until(self, condition, what):
        """Like `wait_for`, but fails with the daemon's log as soon as it has died."""

        def holds():
            if not self._is_running():
                raise SandboxError(f"{self._name} ended:\n{self._log.read_text()[-2000:]}")
            return condition()

        return wait_for(holds, f"{what} (see {self._log})")

    @property
    def pid(self):
        return self._sandbox.read_json(self._record)["pid"]

    def _is_running(self):
        try:
            status = Path(f"/proc/{self.pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False
        # A zombie holds its ports until its last thread has gone.
        return not ("State:\tZ" in status and "Threads:\t1\n" in status)
