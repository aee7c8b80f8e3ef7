"""A rayinfra command that may be killed, with its output in a file."""

import re
import signal
import subprocess
import time

from benchmarks.processes import environment


class Command:
    """It runs in the folder of `log`."""

    def __init__(self, verb, flags, log):
        self.verb, self.flags, self.log, self.code = verb, flags, log, None
        self.began, self.ended = time.time(), None
        with log.open("w") as output:
            print(f"{self.began:.2f} rayinfra {verb}", *flags, file=output, flush=True)
            self._process = subprocess.Popen(
                ["rayinfra", verb, *flags],
                cwd=log.parent,
                env=environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def finish(self, kill_at):
        """Wait for its end, but kill it at that time. Returns whether it succeeded."""
        try:
            self._process.wait(max(0, kill_at - time.time()))
        except subprocess.TimeoutExpired:
            self._process.kill()
        self.code, self.ended = self._process.wait(), time.time()
        with self.log.open("a") as output:
            print(f"\n{self.ended:.2f} exit code {self.code}", file=output)
        return self.code == 0

    def until_under_way(self, deadline):
        """Whether it has begun its steps, and is still running."""
        while self._process.poll() is None and time.time() < deadline:
            if re.search(r"(?m)^\w+\.[\w-]+: ", self.log.read_text()):
                return True
            time.sleep(0.2)
        return False

    @property
    def output(self):
        return "\n".join(self.log.read_text().splitlines()[1:-1])

    @property
    def killed(self):
        return self.code == -signal.SIGKILL

    @property
    def crashed(self):
        return bool(re.search(r"Traceback \(most|unexpected \w+\(", self.log.read_text()))

    def errors(self):
        """Its error messages, without what differs from one occurrence to the next."""
        lines = re.findall(r"(?m)^Error: (.*)", self.log.read_text())
        without_addresses = (re.sub(r"\b(job|\w*cluster)\.\w+", r"\1.*", line) for line in lines)
        return [re.sub(r"[\w-]*\d[\w-]*", "*", line)[:200] for line in without_addresses]
