"""The KubeRay operator, as a plain process that finds dashboards through cluster DNS."""

import signal
from contextlib import contextmanager

from tests.sandbox.daemons import Daemon
from tests.sandbox.layout import Sandbox
from tests.sandbox.tools import OPERATOR_RELEASE

PROGRAM = "ray-operator"


def start(sandbox):
    Daemon(sandbox, PROGRAM).start(
        f"--kubeconfig={sandbox.components_kubeconfig}",
        "--enable-leader-election=false",
        "--metrics-addr=0",
        "--health-probe-bind-address=0",
        "--reconcile-concurrency=8",
        *(("--qps=500", "--burst=1000") if OPERATOR_RELEASE >= (1, 5) else ()),
    )


def wait_until_ready(sandbox):
    log = sandbox.logs / f"{PROGRAM}.log"
    Daemon(sandbox, PROGRAM).wait_until(
        lambda: "Starting workers" in log.read_text(), "the operator's controllers"
    )


def pause_operator():
    """Stop reconciling in every namespace, until `resume_operator`."""
    Daemon(Sandbox.current(), PROGRAM).send(signal.SIGSTOP)


def resume_operator():
    Daemon(Sandbox.current(), PROGRAM).send(signal.SIGCONT)


@contextmanager
def operator_paused():
    pause_operator()
    try:
        yield
    finally:
        resume_operator()
