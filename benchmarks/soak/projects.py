"""The soak's stacks of jobs. Between them they keep at most three Ray heads, and no workers."""

from typing import NamedTuple

from benchmarks import stacks
from benchmarks.soak import evidence, verdict
from benchmarks.soak.commands import Command
from rayinfra import Cluster, DeleteCluster, DeleteJob, Deletion, Job, SharedCluster, Stack
from rayinfra_kuberay import KubeRay
from tests.support import specs

IDLE_TTL_SECONDS = 10
COMMAND_SECONDS = 360


class Outline(NamedTuple):
    cluster: str
    seconds: int
    after: str | None = None
    # Its version is then in a file of its code folder, and not in its entrypoint.
    has_code: bool = False
    stages: tuple = ()


JOBS = {
    "pipeline": {
        "first": Outline("shared", 3, has_code=True, stages=(DeleteJob(),)),
        "second": Outline("shared", 8, after="first"),
    },
    "neighbour": {
        # It outlasts the idle TTL, so its cluster goes if the reaper overlooks it.
        "long": Outline("shared", 2 * IDLE_TTL_SECONDS, stages=(DeleteJob(after="5s"),)),
    },
    "named": {
        "left": Outline("named", 10, has_code=True),
        "right": Outline("named", 2, stages=(DeleteJob(),)),
    },
    "own": {
        "alone": Outline("own", 8, has_code=True, stages=(DeleteCluster(), DeleteJob(after="10s"))),
        "report": Outline("shared", 2, after="alone"),
    },
}


def build(name, namespace, evidence_folder, versions):
    spec = _spec_that_mounts(evidence_folder)
    clusters = {
        "shared": pool(evidence_folder),
        "named": Cluster("named", spec),
        "own": spec,
    }
    jobs = {}
    for job, outline in JOBS[name].items():
        version = "$(cat version)" if outline.has_code else versions[job]
        jobs[job] = Job(
            job,
            evidence.entrypoint(evidence_folder, name, job, version, outline.seconds),
            cluster=clusters[outline.cluster],
            working_dir=job if outline.has_code else None,
            depends_on=[jobs[outline.after]] if outline.after else [],
            deletion=Deletion(on_success=outline.stages),
        )
    return Stack(name, list(jobs.values()), KubeRay(namespace=namespace))


def pool(evidence_folder):
    return SharedCluster("pool", _spec_that_mounts(evidence_folder), idle_ttl=IDLE_TTL_SECONDS)


def _spec_that_mounts(folder):
    (container,) = specs.head().pod_template["spec"]["containers"]
    pod = {
        "containers": [{**container, "volumeMounts": [{"name": "evidence", "mountPath": folder}]}],
        "volumes": [{"name": "evidence", "hostPath": {"path": folder}}],
    }
    return specs.spec(head=specs.head(pod_template={"spec": pod}))


class Project:
    """One stack's files, and the commands that were run on them."""

    builder = staticmethod(build)
    # It is destroyed only at the end.
    stays = False
    # Now and then an apply gets one of these.
    flags, destroy_flags = ("--no-wait", "--detach", "--detach"), ()
    edit_chance = 0.3

    def __init__(self, name, soak_folder, namespace, jobs, editable=()):
        self.name, self.jobs, self.commands = name, jobs, []
        self.versions = dict.fromkeys([*jobs, *editable], 1)
        self.folder, self._namespace = soak_folder / name, namespace
        self._evidence_folder = str(soak_folder / "evidence")
        self.folder.mkdir()
        self._write()

    def prepare(self, kubectl):
        """Before the chaos."""

    def conclude(self):
        """Between the last apply and the last destroy. Returns violations."""
        return []

    def violations(self, all_runs):
        return verdict.violations(self, all_runs)

    def edit(self, job):
        self.versions[job] += 1
        self._write()

    def start(self, verb, *flags):
        log = self.folder / f"{len(self.commands):03}-{verb}.log"
        self.commands.append(Command(verb, flags, log))
        return self.commands[-1]

    def _write(self):
        for job, outline in self.jobs.items():
            if outline.has_code:
                (self.folder / job).mkdir(exist_ok=True)
                (self.folder / job / "version").write_text(f"{self.versions[job]}\n")
        source = stacks.source(
            self.builder,
            name=self.name,
            namespace=self._namespace,
            evidence_folder=self._evidence_folder,
            versions=self.versions,
        )
        (self.folder / "infra.py").write_text(source)
