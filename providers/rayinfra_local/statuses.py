"""What has become of a cluster or a job: the `state` of its row."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import asdict, define, field

from rayinfra.provider import CLUSTER, JOB, JobState
from rayinfra_local import processes, specs
from rayinfra_local.database import Database, Row

# No worker group can have this name.
HEAD = "_head"
WANTED, STARTING, UP, ENDING = "wanted", "starting", "up", "ending"


@define
class Node:
    """One Ray node: what a pod is on Kubernetes."""

    group: str
    id: str = field(factory=lambda: secrets.token_hex(5))
    phase: str = WANTED
    # The node's first process. With its time of birth, a pid is never mistaken for another.
    pid: int = 0
    born: str = ""
    scratch: str = ""
    # Known of a head that is up.
    address: str = ""
    dashboard: str = ""
    logs: str = ""

    @property
    def alive(self) -> bool:
        return bool(self.pid) and processes.birth(self.pid) == self.born

    @property
    def files(self) -> NodeFiles:
        return NodeFiles(Path(self.scratch))


class NodeFiles:
    """What rayinfra keeps in a node's scratch folder, beside Ray's own files."""

    def __init__(self, scratch: Path) -> None:
        self.output = scratch / "output.log"
        self.up = scratch / "up.json"
        self.ending = scratch / "ending.json"
        self.home = scratch / "home"
        self.autoscaling = scratch / "autoscaling.json"


@define
class Trouble:
    """Why a group's nodes do not start, or ended."""

    message: str
    fatal: bool = False
    failures: int = 0
    retry_at: float = 0


@define
class ClusterState:
    nodes: list[Node] = field(factory=list)
    troubles: dict[str, Trouble] = field(factory=dict)
    provisioned: bool = False
    head_changed_at: float = 0

    @classmethod
    def of(cls, cluster: Row) -> ClusterState:
        state = cls(**cluster.state)
        state.nodes = [Node(**node) for node in cluster.state.get("nodes", ())]
        state.troubles = {k: Trouble(**v) for k, v in cluster.state.get("troubles", {}).items()}
        return state

    def members(self, group: str) -> list[Node]:
        return [node for node in self.nodes if node.group == group and node.phase != ENDING]

    def node(self, node_id: str) -> Node | None:
        return next((node for node in self.nodes if node.id == node_id), None)

    @property
    def head(self) -> Node | None:
        """The head, if it is up. The process is checked, since the machine may have restarted."""
        return next((n for n in self.members(HEAD) if n.phase == UP and n.alive), None)

    def ready(self, body: Mapping[str, Any]) -> bool:
        if body.get("suspend"):
            return not self.nodes
        groups = specs.groups(body)
        return (
            self.head is not None
            and all(node.phase == UP and node.group in (HEAD, *groups) for node in self.nodes)
            and all(len(self.members(g)) in specs.node_counts(body, groups[g]) for g in groups)
        )

    def recount(self, body: Mapping[str, Any], name: str) -> None:
        """Make a group's `replicas` say what the autoscaler has done."""
        if group := specs.groups(body).get(name):
            replicas = math.ceil(len(self.members(name)) / group["num_hosts"])
            group["replicas"] = max(replicas, group["min_replicas"])


def insert_cluster(database: Database, cluster: Row, caller: Mapping[str, Any]) -> None:
    cluster.state = asdict(ClusterState())
    database.insert(cluster, {**caller, "token": secrets.token_hex(32)})


def delete_cluster(database: Database, cluster: Row) -> None:
    with database.editing(CLUSTER, cluster.name, cluster.uid) as row:
        row.deleting = True


@contextmanager
def editing_cluster(database: Database, name: str, uid: str) -> Iterator[tuple[Row, ClusterState]]:
    with database.editing(CLUSTER, name, uid) as cluster:
        state = ClusterState.of(cluster)
        yield cluster, state
        cluster.state = asdict(state)


@define
class JobProgress:
    # The submission id. It is stored before Ray hears of it, and Ray takes each id only once.
    job_id: str
    cluster: str
    state: JobState = field(default=JobState.PENDING, converter=JobState)
    message: str = ""
    # The head that the job may have been handed to.
    head: str = ""
    dashboard_url: str = ""
    ended_at: float | None = None
    # Nothing of the job runs in Ray, and nothing will.
    over: bool = False

    @classmethod
    def of(cls, job: Row) -> JobProgress:
        return cls(**job.state)

    def finish(self, state: JobState, message: str) -> None:
        if not self.state.finished:
            self.state, self.message, self.ended_at = state, message, time.time()

    def give_up(self, state: JobState, message: str) -> None:
        """If Ray may have the job, it is over only once Ray has stopped it."""
        self.finish(state, message)
        self.over = self.over or not self.head


@contextmanager
def editing_job(database: Database, name: str, uid: str) -> Iterator[tuple[Row, JobProgress]]:
    with database.editing(JOB, name, uid) as job:
        progress = JobProgress.of(job)
        yield job, progress
        job.state = asdict(progress)
