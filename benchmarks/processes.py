"""Running and timing whole processes."""

import os
import shlex
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
_LONGEST_SECONDS = 600


class Invalid(Exception):
    """A command did not do the work that its figure would stand for."""


def require(condition, problem):
    if not condition:
        raise Invalid(problem)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    output: str


def environment():
    """Stack files import from `benchmarks`, and an installed rayinfra has its bytecode cached."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**kept, "PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/providers"}


def timed(*command):
    """Run it from start to exit, which must be with 0."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            words, env=environment(), stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
        limit = threading.Timer(_LONGEST_SECONDS, process.kill)
        limit.daemon = True
        limit.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        limit.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        text = output.read()
        require(
            process.returncode == 0,
            f"`{shlex.join(words)}` exited with {process.returncode}:\n"
            f"{text[-2000:]}{errors.read()[-2000:]}",
        )
    return Run(seconds, usage.ru_maxrss / 1024, text)


def interleaved(runs, first, second):
    """The runs of each. They swap places every round, so that neither always follows the other."""
    results = {first: [], second: []}
    for number in range(runs):
        for side in (second, first) if number % 2 else (first, second):
            results[side].append(side())
    return results[first], results[second]
