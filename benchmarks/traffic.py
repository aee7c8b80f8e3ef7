"""The bytes that a command or a pod exchanges with the API server."""

import json
import os
import socket
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from rayinfra.forwarding import forwarding

REAPER = "--selector=app.kubernetes.io/name=rayinfra-reaper"


@dataclass
class Meter:
    kubeconfig: Path
    chunks: list = field(default_factory=list)

    @property
    def bytes(self):
        """In both directions, TLS included."""
        return sum(self.chunks)


@contextmanager
def metered(kubeconfig):
    """Writes a kubeconfig that leads to the sandbox's API server through a meter."""
    meter, document = Meter(kubeconfig), json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = document["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])

    class Counted(socket.socket):
        def recv(self, size):
            meter.chunks.append(len(data := super().recv(size)))
            return data

        def sendall(self, data):
            meter.chunks.append(len(data))
            super().sendall(data)

    def connect():
        far = Counted()
        far.connect((server.hostname, server.port))
        return far

    with forwarding(0, connect) as port:
        cluster.update({"server": f"https://127.0.0.1:{port}", "tls-server-name": server.hostname})
        kubeconfig.write_text(json.dumps(document))
        yield meter


def reaper_process(kubectl):
    (pod,) = kubectl.json("get", "pods", REAPER)["items"]
    (process,) = (
        process
        for process in psutil.process_iter(["cmdline"])
        if "/code/reaper.pyz" in (process.info["cmdline"] or ())
        and process.environ().get("HOSTNAME") == pod["metadata"]["name"]
    )
    return process


def pod_bytes(process):
    """All that the pod of this process has sent and received."""
    for line in Path(f"/proc/{process.pid}/net/dev").read_text().splitlines():
        interface, _, counters = line.strip().partition(":")
        if interface == "eth0":
            return int(counters.split()[0]) + int(counters.split()[8])
    raise LookupError(f"process {process.pid} is in no pod")
