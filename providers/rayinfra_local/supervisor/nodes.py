"""Starting and ending the processes of nodes."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rayinfra.provider import Body
from rayinfra_local import environment, logs, processes, start_options
from rayinfra_local.database import Database, Row
from rayinfra_local.statuses import Node
from rayinfra_local.supervisor import autoscaler_config

# Ray puts sockets some 75 bytes below a node's folder, and their paths have 103 at most.
_LONGEST_PARENT = 8
_GRACE_SECONDS = 2


def scratch_for(node: Node) -> str:
    parent = tempfile.gettempdir()
    return os.path.join(parent if len(parent) <= _LONGEST_PARENT else "/tmp", f"rayinfra-{node.id}")


def start(
    database: Database,
    cluster: Row,
    node: Node,
    role: Body,
    declared: Mapping[str, str],
    head: Node | None,
) -> None:
    """Start the node's keeper, and note its pid in `node`. A node with no `head` is the head."""
    private = database.private(cluster.uid)
    os.mkdir(node.scratch, 0o700)
    options = start_options.for_worker(role, head.address) if head else start_options.for_head(role)
    if head is None and autoscaler_config.write(database.folder, cluster, node):
        options["autoscaling-config"] = str(node.files.autoscaling)
    variables = {
        **environment.for_node(private["environment"], cluster.body, declared),
        processes.NODE_VARIABLE: node.id,
        "RAY_AUTH_MODE": cluster.body["auth"],
    }
    # Without autoscaling, Ray's monitor names the nodes itself, and fails if they have these names.
    if cluster.body.get("autoscaling"):
        variables |= {"RAY_CLOUD_INSTANCE_ID": node.id, "RAY_NODE_TYPE_NAME": node.group}
    if cluster.body["auth"] == "token":
        variables["RAY_AUTH_TOKEN"] = private["token"]
    # The options may hold a password, so they stay off the command line.
    with (
        tempfile.TemporaryFile("w+", dir=node.scratch) as given,
        node.files.output.open("w") as out,
    ):
        json.dump(options, given)
        given.seek(0)
        keeper = subprocess.Popen(
            [private["python"], "-m", "rayinfra_local.inside_ray.keeper", node.scratch],
            stdin=given,
            stdout=out,
            stderr=out,
            cwd=node.scratch,
            env=variables,
            start_new_session=True,
        )
    node.pid, node.born = keeper.pid, processes.birth(keeper.pid) or ""
    threading.Thread(target=keeper.wait, daemon=True).start()


def report(path: Path) -> dict[str, Any] | None:
    """What a keeper has written to one of its files."""
    try:
        return dict(json.loads(path.read_text()))
    except (OSError, ValueError):
        return None


def last_output(node: Node) -> str:
    output = logs.tail(node.files.output, 12).strip()
    return f"its output ends:\n{output}" if output else "it was killed"


def end(nodes: Sequence[Node], gently: bool = False) -> bool:
    """End every process of these nodes, and remove their files. False if some still run.

    Ended gently, a worker first tells its head, which else takes a while to miss it.
    """
    if gently:
        for node in nodes:
            if node.alive:
                with suppress(ProcessLookupError):
                    os.kill(node.pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(node.alive for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.02)

    def below_keepers() -> list[psutil.Process]:
        return [found for node in nodes if node.alive for found in processes.descendants(node.pid)]

    def marked() -> list[psutil.Process]:
        return processes.started_by({node.id for node in nodes})

    # Keepers go last: while one lives, no process of its node can slip out of its tree.
    if not (processes.kill_all(below_keepers) and processes.kill_all(marked)):
        return False
    for node in nodes:
        if node.scratch:
            shutil.rmtree(node.scratch, ignore_errors=True)
    return True
