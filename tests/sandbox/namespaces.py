"""Creating, entering and ending a sandbox, from outside it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.sandbox import container_runtime, images, tools
from tests.sandbox.layout import CHECKOUT, SANDBOX_VARIABLE, Mode
from tests.sandbox.shell import SandboxError, succeeds
from tests.sandbox.waiting import wait_for

NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc"]
# They would point at things that cannot be reached from inside.
DROPPED_VARIABLES = {"ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "KUBECONFIG", "RAY_ADDRESS"}


def best_mode():
    """The most that this machine and user can run, or None if nothing can be isolated."""
    if not succeeds(*_unshare(), "true"):
        return None
    return Mode.FULL if _is_root() else Mode.NO_KUBERNETES


def up(sandbox, mode, *, outlive_caller):
    _check_possible(mode)
    if _supervisor(sandbox):
        raise SandboxError(f"A sandbox is already running in {sandbox.folder}.")
    _prepare_folder(sandbox, mode)
    tools.install(mode)
    if mode is Mode.FULL:
        tools.compile_bytecode()
    tether = [] if outlive_caller else ["setpriv", "--pdeathsig=KILL"]
    log = sandbox.logs / "init.log"
    with log.open("w") as output:
        supervisor = subprocess.Popen(
            [*tether, *_unshare(), sys.executable, "-m", "tests.sandbox.init"],
            cwd=CHECKOUT,
            env=_environment(sandbox),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    sandbox.write("supervisor.json", [supervisor.pid, _start_time(supervisor.pid)])

    def is_ready():
        if supervisor.poll() is not None:
            raise SandboxError(f"The sandbox did not start:\n{log.read_text()}")
        return sandbox.ready_marker.exists()

    try:
        wait_for(is_ready, "the sandbox to start", timeout=600, interval=0.02)
    except BaseException:
        down(sandbox)
        raise


def entering(sandbox, command):
    """The command line and environment that run `command` inside, in the current folder."""
    supervisor = _supervisor(sandbox)
    if not supervisor or not sandbox.ready_marker.exists():
        raise SandboxError(f"No sandbox is running in {sandbox.folder}.")
    user = [] if _is_root() else ["--user", "--preserve-credentials"]
    (init,) = _children(supervisor)
    nsenter = ["nsenter", f"--target={init}", *user, *NAMESPACES]
    return [*nsenter, "env", f"--chdir={Path.cwd()}", *command], _environment(sandbox)


def down(sandbox):
    """End every process in the sandbox and delete all but its logs."""
    if supervisor := _supervisor(sandbox):
        # The kernel ends a PID namespace with its init; `unshare` exits once that is done.
        for pid in _children(supervisor) or [supervisor]:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not _supervisor(sandbox), "the sandbox to end", interval=0.02)
    if _is_sandbox_folder(sandbox):
        container_runtime.remove_leftover_cgroups(sandbox)
        shutil.rmtree(sandbox.state, ignore_errors=True)
        sandbox.kubeconfig.unlink(missing_ok=True)


def _check_possible(mode):
    best = best_mode()
    if best is None:
        raise SandboxError("A sandbox needs Linux, `unshare` and the right to create namespaces.")
    if best is Mode.NO_KUBERNETES and mode is not Mode.NO_KUBERNETES:
        raise SandboxError("Kubernetes needs root. Without it, pass --no-kubernetes.")


def _prepare_folder(sandbox, mode):
    sandbox.folder.mkdir(parents=True, exist_ok=True)
    if any(sandbox.folder.iterdir()) and not _is_sandbox_folder(sandbox):
        raise SandboxError(f"{sandbox.folder} holds other files. Name a new or empty folder.")
    down(sandbox)
    shutil.rmtree(sandbox.logs, ignore_errors=True)
    sandbox.logs.mkdir()
    (sandbox.folder / "mode").write_text(mode.value)


def _is_sandbox_folder(sandbox):
    return (sandbox.folder / "mode").exists() and sandbox.logs.exists()


def _is_root():
    return os.geteuid() == 0


def _unshare():
    user = [] if _is_root() else ["--user", "--map-root-user"]
    return ["unshare", *user, *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]


def _environment(sandbox):
    environment = {
        name: value for name, value in os.environ.items() if name.upper() not in DROPPED_VARIABLES
    }
    environment.update({**images.PATIENCE, SANDBOX_VARIABLE: str(sandbox.folder)})
    first = [Path(sys.prefix, "bin")]
    if sandbox.mode is not Mode.NO_KUBERNETES:
        environment["KUBECONFIG"] = str(sandbox.kubeconfig)
        first += [tools.KUBERNETES_PREFIX / "bin", tools.OPERATOR_FOLDER, tools.KUEUE_FOLDER]
    environment["PATH"] = os.pathsep.join([*map(str, first), os.environ["PATH"], "/usr/sbin"])
    return environment


def _supervisor(sandbox):
    """The id of the sandbox's live `unshare` process, or None."""
    try:
        pid, start_time = sandbox.read_json("supervisor.json")
    except FileNotFoundError:
        return None
    # The start time tells our process from a later one that was given the same id.
    return pid if start_time and _start_time(pid) == start_time else None


def _start_time(pid):
    fields = _stat(pid)
    return fields[19] if fields and fields[0] != "Z" else None


def _children(parent):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if _stat(pid)[1:2] == [str(parent)]]


def _stat(pid):
    """The fields of proc_pid_stat(5) from the state on; none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []
