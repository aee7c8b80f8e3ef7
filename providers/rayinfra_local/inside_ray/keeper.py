"""A node's first process: it runs `ray start`, and the node lasts as long as it does.

`python -m rayinfra_local.inside_ray.keeper SCRATCH` reads the options as JSON from its input.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import site
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import click
from ray._private import node as ray_node
from ray._private import ray_constants, services

from rayinfra_local import logs, processes
from rayinfra_local.folder import write_whole
from rayinfra_local.start_options import LOOPBACK
from rayinfra_local.statuses import NodeFiles

_PR_SET_CHILD_SUBREAPER = 36
_RAYLET = ray_constants.PROCESS_TYPE_RAYLET


def keep(scratch: Path, options: Mapping[str, str]) -> None:
    files = NodeFiles(scratch)
    if sys.platform == "linux":
        # Orphans, such as what a job leaves running, become children of this process.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        node = _start({**options, "temp-dir": str(scratch)}, files)
    except (click.ClickException, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else str(error)
        ending = {"cause": f"`ray start` rejects its options: {cause}", "fatal": True}
    else:
        ending = _wait(node, files)
    write_whole(files.ending, json.dumps(ending))


def _start(options: Mapping[str, str], files: NodeFiles) -> Any:
    # Ray keeps to loopback only in a mode that refuses a second node. Every other process
    # inherits that mode; this one starts the node, and so is told the address instead.
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda address=None: LOOPBACK
    restored = _move_home(files.home) if "head" in options else {}
    started = []
    start_node = ray_node.Node.__init__

    def start_and_note(node: Any, params: Any, **arguments: Any) -> None:
        # These go to the raylet, and so to all tasks and jobs.
        params.env_vars = {**(params.env_vars or {}), **restored}
        # Its port is fixed, and a driver on this machine needs no Ray Client.
        params.ray_client_server_port = None
        started.append(node)
        start_node(node, params, **arguments)

    ray_node.Node.__init__ = start_and_note
    command = _ray_start()
    command.main(_arguments(command, options), "ray start", standalone_mode=False)
    return started[0]


def _ray_start() -> click.Command:
    # Ray's command line loads Serve if it can, which takes longer than all the rest.
    sys.modules["ray.serve.scripts"] = None  # type: ignore[assignment]
    from ray.scripts.scripts import start

    return cast(click.Command, start)


def _move_home(home: Path) -> dict[str, str]:
    """The dashboard asks cloud metadata addresses where it runs, unless HOME holds this file."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    real = {"HOME": os.path.expanduser("~")}
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    return real


def _arguments(command: click.Command, options: Mapping[str, str]) -> list[str]:
    flags = {name for p in command.params if getattr(p, "is_flag", False) for name in p.opts}
    arguments = []
    for key, value in options.items():
        if f"--{key}" not in flags:
            arguments.append(f"--{key}={value}")
        elif value.lower() != "false":
            arguments.append(f"--{key}")
    return arguments


def _wait(node: Any, files: NodeFiles) -> dict[str, Any]:
    """Report that the node is up, wait until one of Ray's own processes ends, and say which."""
    vital = {info.process.pid: name for name, infos in node.all_processes.items() for info in infos}
    raylet = node.all_processes[_RAYLET][0].process.pid
    signal.signal(signal.SIGTERM, lambda *_: os.kill(raylet, signal.SIGTERM))
    up = {"address": node.address, "dashboard": node.webui_url, "logs": node.get_logs_dir_path()}
    write_whole(files.up, json.dumps(up))
    while True:
        pid, status = os.wait()
        if pid in vital:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            code = os.waitstatus_to_exitcode(status)
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            drained = pid == raylet and code == 0 and not node.head
            errors = logs.tail(Path(node.get_logs_dir_path(), f"{vital[pid]}.err"), 5)
            return {"cause": f"its {vital[pid]} {how}\n{errors}".strip(), "drained": drained}


if __name__ == "__main__":
    try:
        keep(Path(sys.argv[1]), json.load(sys.stdin))
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        processes.kill_all(lambda: processes.descendants(os.getpid()))
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        # Ray's exit handlers would wait for the head.
        os._exit(1)
