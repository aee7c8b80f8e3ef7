"""Run commands in a sandbox: a one-node Kubernetes with KubeRay, and no route out."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.sandbox import container_runtime, namespaces, tools
from tests.sandbox.layout import Mode, Sandbox
from tests.sandbox.shell import SandboxError


def main(words):
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    options, command = parser.parse_args(words[:split]), words[split + 1 :]
    if options.action in ("run", "exec") and not command:
        parser.error(f"{options.action} needs `-- COMMAND`")
    match options.action:
        case "install":
            tools.install(options.mode or Mode.NO_KUBERNETES)
        case "run" if options.mode is None:
            os.execvp(command[0], command)
        case "run":
            return _run(options.mode, command)
        case "up":
            namespaces.up(options.sandbox, options.mode, outlive_caller=True)
        case "exec":
            command, environment = namespaces.entering(options.sandbox, command)
            os.execvpe(command[0], command, environment)
        case "load" if Sandbox.current():
            container_runtime.load_images(options.sandbox)
        case "load":
            tools.install(Mode.FULL)
            command = [sys.executable, "-m", "tests.sandbox", *words]
            command, environment = namespaces.entering(options.sandbox, command)
            os.execvpe(command[0], command, environment)
        case "down":
            namespaces.down(options.sandbox)
    return 0


def _run(mode, command):
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    sandbox = Sandbox(Path(tempfile.mkdtemp(prefix="rayinfra-sandbox-")))
    exit_code = None
    try:
        namespaces.up(sandbox, mode, outlive_caller=False)
        command, environment = namespaces.entering(sandbox, command)
        # Ctrl-C reaches the command too: let it finish in its own way.
        signal.signal(signal.SIGINT, lambda *_: None)
        exit_code = subprocess.Popen(command, env=environment).wait()
    finally:
        namespaces.down(sandbox)
        if exit_code != 0 and mode is not Mode.NO_KUBERNETES and sandbox.logs.exists():
            print(f"The cluster's logs are in {sandbox.logs}", file=sys.stderr)
        else:
            shutil.rmtree(sandbox.folder)
    return exit_code if exit_code >= 0 else 128 - exit_code


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.sandbox", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help="only install the programs that are missing")
    run = actions.add_parser("run", help="start a sandbox, run `-- COMMAND` in it, and end it")
    up = actions.add_parser("up", help="start a sandbox that stays")
    exec_ = actions.add_parser("exec", help="run `-- COMMAND` in a running sandbox")
    load = actions.add_parser("load", help="give a running sandbox RAYINFRA_TEST_RAY's image")
    down = actions.add_parser("down", help="end a running sandbox")
    for action in (up, exec_, load, down):
        action.add_argument("sandbox", metavar="DIR", type=lambda to: Sandbox(Path(to).resolve()))
    best = namespaces.best_mode()
    for action in (install, run, up):
        action.set_defaults(mode=Mode.FULL)
        modes = action.add_mutually_exclusive_group()
        _add_mode(modes, "--no-kubernetes", Mode.NO_KUBERNETES, "only the isolated namespaces")
        _add_mode(modes, "--control-plane-only", Mode.CONTROL_PLANE_ONLY, "no kubelet or operator")
        if action is not up:
            _add_mode(modes, "--best-available", best, "as much as this machine allows, if any")
    return parser


def _add_mode(group, flag, mode, help):
    group.add_argument(flag, dest="mode", action="store_const", const=mode, help=help)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (SandboxError, TimeoutError) as error:
        sys.exit(str(error))
