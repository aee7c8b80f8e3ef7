"""The calm end: every stack is applied and destroyed, and then nothing may be left."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.soak.commands import Command
from benchmarks.soak.projects import COMMAND_SECONDS, IDLE_TTL_SECONDS
from rayinfra.lifecycle.claims import HOLD_SECONDS
from rayinfra.lifecycle.sweep import BUNDLE_GRACE_SECONDS
from tests.sandbox.waiting import wait_for

_SLACK_SECONDS = 60
_KINDS = (
    "rayclusters,rayjobs,rayservices,pods,jobs,deployments,replicasets,services,"
    "configmaps,secrets,roles,rolebindings,serviceaccounts"
)
_MADE_BY_KUBERNETES = {"configmap/kube-root-ca.crt", "serviceaccount/default"}
_REAPER = "rayinfra-reaper"


def settle(projects, kubectl, folder):
    """Returns the violations."""
    print("Settling: a last apply and a last destroy of each stack", flush=True)
    with ThreadPoolExecutor(len(projects)) as pool:
        violations = [v for found in pool.map(_apply_and_destroy, projects) for v in found]

    print("Settling: waiting for the reaper", flush=True)
    # A killed apply leaves a hold on its cluster, and maybe a bundle that no job uses.
    expiry = HOLD_SECONDS + IDLE_TTL_SECONDS + _SLACK_SECONDS
    if _until_gone(kubectl, expiry, lambda name: name.startswith("ray")) == []:
        _until_gone(kubectl, BUNDLE_GRACE_SECONDS + _SLACK_SECONDS, lambda n: _REAPER not in n)
    log = kubectl("logs", f"deployment/{_REAPER}", check=False)
    (folder / "reaper.log").write_text(log)

    flags = ["--uninstall", "--provider=kuberay", f"--namespace={kubectl.namespace}"]
    uninstall = Command("reap", flags, folder / "uninstall.log")
    if not uninstall.finish(time.time() + _SLACK_SECONDS):
        violations.append(f"`reap --uninstall` failed: see {uninstall.log}")
    if leaked := _until_gone(kubectl, _SLACK_SECONDS, lambda name: True):
        objects = kubectl("get", *leaked, "--ignore-not-found", "--output=yaml")
        (folder / "leaked.yaml").write_text(objects)
    return violations + [f"leaked: {name}" for name in leaked]


def _apply_and_destroy(project):
    violations = _insist(project, "apply")
    if not (plan := project.start("plan", "--detailed-exitcode")).finish(time.time() + 60):
        violations.append(f"the plan after the last apply is not empty: see {plan.log}")
    return violations + project.conclude() + _insist(project, "destroy", *project.destroy_flags)


def _insist(project, verb, *flags):
    """Either verb is rightly refused while a job from before an edit, or a tick, still runs."""
    deadline = time.time() + COMMAND_SECONDS
    while not (command := project.start(verb, "--auto-approve", *flags)).finish(deadline):
        if time.time() + 10 > deadline:
            return [f"the last {verb} never succeeded: see {command.log}"]
        time.sleep(5)
    return []


def _until_gone(kubectl, seconds, counts):
    """The objects that count, and that are still there after this long."""

    def left():
        names = kubectl("get", _KINDS, "--output=name").split()
        return [name for name in names if name not in _MADE_BY_KUBERNETES and counts(name)]

    with contextlib.suppress(TimeoutError):
        wait_for(lambda: not left(), "objects to go", timeout=seconds, interval=2)
    return left()
