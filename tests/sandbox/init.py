"""Process 1 of the sandbox: starts everything, then reaps orphans until it is killed."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.sandbox import (
    container_runtime,
    control_plane,
    cpu_shares,
    kuberay_operator,
    kueue,
    network,
    node,
    tools,
)
from tests.sandbox.layout import Mode, Sandbox
from tests.sandbox.shell import run


def boot(sandbox):
    cpu_shares.favour_rays_agents()
    network.set_up_loopback(sandbox)
    if sandbox.mode is Mode.NO_KUBERNETES:
        return
    run("mount", "--types", "tmpfs", "tmpfs", "/run")
    network.set_up_cluster_network(sandbox)
    if sandbox.mode is Mode.CONTROL_PLANE_ONLY:
        control_plane.start(sandbox)
        return
    node.shield_host(sandbox)
    with ThreadPoolExecutor() as pool:
        runtime_started = pool.submit(container_runtime.start, sandbox)
        control_plane.start(sandbox)
        runtime_started.result()
    kuberay_operator.start(sandbox)
    node.start(sandbox)
    kuberay_operator.wait_until_ready(sandbox)
    if tools.KUEUE_VERSION:
        kueue.start(sandbox)


def reap_orphans():
    while True:
        with suppress(ChildProcessError):
            while True:
                os.wait()
        time.sleep(1)


if __name__ == "__main__":
    if os.getpid() != 1:
        raise SystemExit("This changes mounts and the network: use `python -m tests.sandbox`.")
    sandbox = Sandbox.current()
    boot(sandbox)
    sandbox.ready_marker.touch()
    reap_orphans()
