"""A place to apply stacks to, alike on both providers."""

import contextlib
import re
import secrets
import shlex
import threading
from pathlib import Path

import psutil
import pytest

from rayinfra import Manifest, SecretRef, Stack
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, HISTORY, JOB, LOCK, RECORD, SCHEDULE
from rayinfra.lifecycle.sweep import sweep
from rayinfra_kuberay import KubeRay
from rayinfra_local import Local
from tests.local.machine import Machine
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.pythons import RAY_RELEASE
from tests.sandbox.tools import OPERATOR_RELEASE
from tests.sandbox.waiting import wait_for
from tests.support import specs

# Ray flushes this only once the job has started, so it can land inside one of the job's lines.
_RAYS_ECHO = re.compile(r"Running entrypoint for job .*\n?")
PROVIDERS = ("local", "kuberay")
OPERATOR_HAS_TOKENS = OPERATOR_RELEASE >= (1, 5, 1) and RAY_RELEASE >= (2, 52)


def on_both(group=None):
    """Parameters for a fixture. Tests of one `group` share a worker, and so their fixtures.

    Other local tests take turns: Ray gives a head 30 s to start, which several at once can miss.
    """
    groups = {name: f"{group}-{name}" for name in PROVIDERS} if group else {"local": "own-heads"}
    return [
        pytest.param(name, marks=[pytest.mark.xdist_group(groups[name])] if name in groups else [])
        for name in PROVIDERS
    ]


def needs_kuberay(*release):
    return pytest.mark.skipif(release > OPERATOR_RELEASE, reason=f"needs KubeRay {release}")


def bearer(token):
    """The headers for a dashboard."""
    assert token or not OPERATOR_HAS_TOKENS
    return {"Authorization": f"Bearer {token}"} if token else {}


def python(code):
    return shlex.join(["python", "-c", code])


def printed(log):
    """A log's lines without Ray's own, which can land anywhere among those of a short job."""
    return [line for line in _RAYS_ECHO.sub("", log).splitlines() if "\tINFO " not in line]


class Target:
    """`scratch` is a folder that the test and the jobs of `spec()` both see."""

    def __init__(self, provider, flags, env, scratch, kubectl=None):
        self.provider, self.flags, self.env, self.kubectl = provider, flags, env, kubectl
        self.scratch, self._secret_lock = scratch, threading.Lock()
        self.backend = provider.open()

    @property
    def is_local(self):
        return self.kubectl is None

    def spec(self, *groups, head=None, **arguments):
        mount = {"name": "scratch", "mountPath": str(self.scratch)}
        container = {**specs.head().pod_template["spec"]["containers"][0], "volumeMounts": [mount]}
        volume = {"name": "scratch", "hostPath": {"path": str(self.scratch)}}
        template = {"spec": {"containers": [container], "volumes": [volume]}}
        return specs.spec(
            *groups, head=specs.head(pod_template=template, **head or {}), **arguments
        )

    def never_starting_spec(self):
        """Its head waits for good, so it costs no CPU."""
        if not self.is_local:
            return specs.unschedulable_spec()
        with self._secret_lock:
            if not self.backend.get("v1/Secret", "empty"):
                secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "empty"}}
                self.stack(Manifest(secret)).apply()
        return specs.spec(env={"KEY": SecretRef("empty", "absent")})

    def without_reaper(self):
        if not self.is_local:
            self.provider = KubeRay(namespace=self.kubectl.namespace, reaper=False)

    def sweep(self, later):
        """What a sweep does this many seconds from now."""
        decisions = sweep(self.backend, self.backend.now() + later)
        return [(d.action, d.name) for d in decisions if d.action != "keep"]

    def until_quiet(self, name):
        """Until a cluster that cannot start says why, after which its version stays."""
        wait_for(lambda: self.backend.obstacles(self.cluster(name)), f"{name} to be stuck")

    def stack(self, *resources, name=None, root=None):
        return Stack(name or f"s{secrets.token_hex(3)}", resources, self.provider, root=root)

    def gate(self):
        """A shell command that notes its start and then waits, and the `Gate` to watch and open."""
        return Gate(self.scratch / f"gate-{secrets.token_hex(3)}")

    def cluster(self, name):
        return self.backend.get(CLUSTER, name)

    def until_gone(self, name, kind=CLUSTER):
        wait_for(lambda: self.backend.get(kind, name) is None, f"{kind} {name} to go")

    def nodes(self, cluster):
        """What identifies each of a cluster's pods or processes, by group."""
        found = {}
        if self.is_local:
            for node in Machine(self.provider.home).nodes(cluster):
                found.setdefault(node.group.lstrip("_"), set()).add(node.pid)
            return found
        selector = f"ray.io/cluster={cluster}"
        for pod in self.backend.api.list(f"{self.backend.core}/pods", labelSelector=selector)[0]:
            group = pod["metadata"]["labels"]["ray.io/group"].replace("headgroup", "head")
            found.setdefault(group, set()).add(pod["metadata"]["uid"])
        return found

    def leftovers(self):
        """Every object, and locally every process, apart from what Kubernetes itself makes."""
        if self.is_local:
            kinds = (
                CLUSTER,
                JOB,
                RECORD,
                LOCK,
                BUNDLE,
                SCHEDULE,
                HISTORY,
                "v1/Secret",
                "v1/ConfigMap",
            )
            objects = [live.name for kind in kinds for live in self.backend.list(kind)]
            return objects + _processes_naming(self.provider.home)
        kinds = "rayclusters,rayjobs,pods,jobs,services,configmaps,secrets,roles,serviceaccounts"
        names = self.kubectl("get", kinds, "--output=name").split()
        return [
            n for n in names if n not in ("configmap/kube-root-ca.crt", "serviceaccount/default")
        ]


def _processes_naming(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = [*process.cmdline(), *process.environ().values()]
            if any(str(folder) in word for word in words):
                found.append(f"process {process.pid} {process.name()}")
    return found


class Gate:
    def __init__(self, path):
        self.started_file, self._open = path.with_suffix(".started"), path.with_suffix(".open")
        self.command = (
            f"echo $$ >> {self.started_file}; until [ -e {self._open} ]; do sleep 0.5; done"
        )

    @property
    def starts(self):
        return len(self.started_file.read_text().split()) if self.started_file.exists() else 0

    def until_started(self):
        wait_for(lambda: self.starts, "a job to reach its gate")

    def open(self):
        self._open.touch()


@contextlib.contextmanager
def make_target(request, name):
    folder = request.getfixturevalue("tmp_path_factory").mktemp(name)
    scratch = Path(folder / "scratch")
    scratch.mkdir()
    if name == "local":
        request.getfixturevalue("isolated")
        home = folder / "home"
        try:
            target = Target(Local(home=home), [], {"RAYINFRA_HOME": str(home)}, scratch)
            with contextlib.closing(target.backend):
                yield target
        finally:
            Machine(home).clear()
        return
    request.getfixturevalue("kubernetes")
    with Kubectl.in_new_namespace() as kubectl:
        flags = ["--provider=kuberay", f"--namespace={kubectl.namespace}"]
        target = Target(KubeRay(namespace=kubectl.namespace), flags, {}, scratch, kubectl)
        with contextlib.closing(target.backend):
            yield target
