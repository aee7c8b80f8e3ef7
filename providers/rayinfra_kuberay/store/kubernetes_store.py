"""The `Store` protocol on Kubernetes."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from rayinfra.provider import (
    BUNDLE,
    CLUSTER,
    JOB,
    RECORD,
    SIZE,
    Gone,
    Live,
    NoHead,
    ProviderError,
    Unreachable,
    format_time,
)
from rayinfra_kuberay.store import job_logs
from rayinfra_kuberay.store.api import Api, NotServed, Object, group_path, raise_for, slim
from rayinfra_kuberay.store.bundle_parts import PART_KEY, part_names
from rayinfra_kuberay.store.causes import SUBMITTER_LABEL, Causes
from rayinfra_kuberay.store.dashboard import Dashboards
from rayinfra_kuberay.store.objects import (
    CLUSTER_LABEL,
    GROUP_LABEL,
    KIND_LABEL,
    RECORD_KINDS,
    STACK_LABEL,
    WAITING_LABEL,
    cluster_in,
    dig,
    is_unended,
    marks_patch,
    to_live,
    with_marks,
)
from rayinfra_kuberay.store.templates import filled

_TAIL_LINES = 100
_PICK_UP_SECONDS = 10
_CREATE_SECONDS = 10


class Resource(NamedTuple):
    """Where the objects of a kind are. `namespace` is empty if they have none."""

    api_version: str
    kind: str
    plural: str
    namespace: str

    @property
    def path(self) -> str:
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"{group_path(self.api_version)}{scope}/{self.plural}"


class KubernetesStore:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api, self.namespace = api, namespace
        self.core = f"/api/v1/namespaces/{namespace}"
        self.dashboards = Dashboards(api, namespace)
        self._causes = Causes(api, self.core)
        self._resources = {
            CLUSTER: Resource("ray.io/v1", "RayCluster", "rayclusters", namespace),
            JOB: Resource("ray.io/v1", "RayJob", "rayjobs", namespace),
            **dict.fromkeys(RECORD_KINDS, Resource("v1", "ConfigMap", "configmaps", namespace)),
        }

    def resource(self, kind: str) -> Resource:
        if kind not in self._resources:
            self._resources[kind] = self._discover(kind)
        return self._resources[kind]

    def _discover(self, kind: str) -> Resource:
        typed, _, namespace = kind.partition("@")
        api_version, _, name = typed.rpartition("/")
        with contextlib.suppress(Gone):
            for served in self.api.call("GET", group_path(api_version))["resources"]:
                if served["kind"] == name and "/" not in served["name"]:
                    scope = (namespace or self.namespace) if served["namespaced"] else ""
                    return Resource(api_version, name, served["name"], scope)
        raise NotServed(
            f"the server has no kind {name} in {api_version}. Check the spelling, or install it."
        )

    def path(self, kind: str, name: str) -> str:
        return f"{self.resource(kind).path}/{quote(name, safe='')}"

    def live(self, kind: str, body: Object) -> Live:
        resource = self.resource(kind)
        body.update(apiVersion=resource.api_version, kind=resource.kind)
        return to_live(kind, slim(body))

    def now(self) -> float:
        return self.api.now()

    def list(self, kind: str, stack: str | None = None) -> Sequence[Live]:
        terms = [f"{KIND_LABEL}={RECORD_KINDS[kind]}"] if kind in RECORD_KINDS else []
        # rayinfra's own are no manifests, and hold every stack's history.
        terms += [f"!{KIND_LABEL}"] if kind.partition("@")[0] == "v1/ConfigMap" else []
        terms += [f"{STACK_LABEL}={stack}"] if stack else []
        query = {"labelSelector": ",".join(terms)} if terms else {}
        items, _ = self.api.list(self.resource(kind).path, **query)
        return [self.live(kind, item) for item in items]

    def get(self, kind: str, name: str) -> Live | None:
        body = self.api.find(self.path(kind, name))
        return self.live(kind, body) if body else None

    def post(self, kind: str, body: Mapping[str, Any], marks: Mapping[str, str]) -> Live:
        created = self.api.call("POST", self.resource(kind).path, with_marks(kind, body, marks))
        return self.live(kind, created)

    def create_record(self, kind: str, name: str, marks: Mapping[str, str]) -> Live:
        return self.post(kind, record_body(name), marks)

    def waiting(self, stack: str | None = None) -> Sequence[Live]:
        selector = WAITING_LABEL + (f",{STACK_LABEL}={stack}" if stack else "")
        items, _ = self.api.list(self.resource(RECORD).path, labelSelector=selector)
        return [self.live(RECORD, item) for item in items]

    def read_bundle(self, name: str) -> bytes:
        index = self.get(BUNDLE, name)
        if index is None or SIZE not in index.marks:
            raise Gone(f"{name} is no longer stored")
        paths = [f"{self.core}/secrets/{part}" for part in part_names(name, int(index.marks[SIZE]))]
        return b"".join(base64.b64decode(self.api.call("GET", p)["data"][PART_KEY]) for p in paths)

    def create_from(
        self,
        kind: str,
        name: str,
        template: Mapping[str, Any],
        marks: Mapping[str, str],
        cluster: str = "",
        env: Mapping[str, str] | None = None,
    ) -> Live:
        body = json.dumps(with_marks(kind, filled(template, name, cluster, env or {}), marks))
        path = f"{self.resource(kind).path}?timeout={_CREATE_SECONDS}s"
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        try:
            response = self.api.send_once("POST", path, body.encode(), headers, _CREATE_SECONDS)
        except OSError as error:
            raise Unreachable(f"no answer came to the creation of {name}: {error}") from error
        raise_for(response, "POST", path)
        return self.live(kind, json.loads(response.data))

    def _patch(self, live: Live, patch: Object) -> Live:
        patch.setdefault("metadata", {})["resourceVersion"] = live.version
        return self.live(live.kind, self.api.call("PATCH", self.path(live.kind, live.name), patch))

    def annotate(self, live: Live, marks: Mapping[str, str | None]) -> Live:
        return self._patch(live, marks_patch(live.kind, marks))

    def delete(self, live: Live) -> None:
        has_pods = live.kind in (CLUSTER, JOB) or "spec" in live.body
        # In the foreground, a cluster's token would go first, and the clean-up of Redis needs it.
        in_foreground = has_pods and not _uses_redis(live.body)
        options = {
            "preconditions": {"uid": live.uid, "resourceVersion": live.version},
            "propagationPolicy": "Foreground" if in_foreground else "Background",
        }
        self.api.call("DELETE", self.path(live.kind, live.name), options)

    def pods(self, selector: str) -> Sequence[Object]:
        return self.api.list(f"{self.core}/pods", labelSelector=selector)[0]

    def workers(self, cluster: Live, groups: Collection[str]) -> Sequence[Object]:
        pods = self.pods(f"{CLUSTER_LABEL}={cluster.name},ray.io/node-type=worker")
        return [pod for pod in pods if pod["metadata"]["labels"].get(GROUP_LABEL) in groups]

    def stop_workers(self, cluster: Live, groups: Sequence[str]) -> None:
        pods = [pod["metadata"] for pod in self.workers(cluster, groups)]
        specs = [dict(spec) for spec in cluster.body["spec"]["workerGroupSpecs"]]
        for spec in specs:
            if (group := spec["groupName"]) in groups:
                # Under autoscaling, the operator deletes only the pods that are named to it.
                names = [pod["name"] for pod in pods if pod["labels"][GROUP_LABEL] == group]
                spec.update(replicas=0, minReplicas=0, maxReplicas=0)
                spec["scaleStrategy"] = {"workersToDelete": names}
        self._patch(cluster, {"spec": {"workerGroupSpecs": specs}})

    def wake(self, cluster: Live) -> Live:
        return self._patch(cluster, {"spec": {"idleSuspend": False}})

    def abort(self, job: Live, marks: Mapping[str, str]) -> Live:
        succeeded = dig(job.body, "status", "jobStatus") == "SUCCEEDED"
        if succeeded and dig(job.body, "spec", "deletionStrategy"):
            return self.annotate(job, marks)  # a deadline would set off the rules for a failure
        # A missed deadline is the one way to make the operator end a job at any stage, for good.
        return self._patch(job, {**marks_patch(JOB, marks), "spec": {"activeDeadlineSeconds": 1}})

    def withdraw(self, job: Live) -> bool:
        deployment = dig(job.body, "status", "jobDeploymentStatus")
        new = not deployment and self.now() - job.created_at < _PICK_UP_SECONDS
        unseen = new and "kueue" not in (dig(job.body, "spec", "managedBy") or "")
        if unseen or deployment in ("Initializing", "Running", "Retrying"):
            return False  # the operator may yet start a submitter
        waiting = list(filter(is_unended, self.submitters(job)))
        path = f"/apis/batch/v1/namespaces/{self.namespace}/jobs/{job.name}"
        batch_job = self.api.find(path)
        ended = {"Complete", "Failed"} & {
            condition["type"] for condition in dig(batch_job, "status", "conditions") or ()
        }
        if batch_job is None or ended:
            return not waiting
        running = any(dig(pod, "status", "phase") == "Running" for pod in waiting)
        if running and job.job.own_shape and self.get(CLUSTER, job.job.cluster) is None:
            return True  # it has nowhere to submit to, and its log is worth keeping
        options = {
            "preconditions": {"uid": batch_job["metadata"]["uid"]},
            "propagationPolicy": "Foreground",
        }
        self.api.remove(path, options)
        return False

    def ask_ray(self, cluster: Live, path: str, method: str = "GET") -> Any:
        return self.dashboards.ask(cluster, path, method)

    def submitters(self, job: Live) -> Sequence[Object]:
        return self.pods(f"{SUBMITTER_LABEL}={job.name}")

    def log_path(self, pod: Object) -> str:
        container = job_logs.submitter_container(pod)
        return f"{self.core}/pods/{pod['metadata']['name']}/log?container={container}"

    def read_log(self, job: Live, tail: int | None = None) -> str:
        """The submitter's copy of the log, which outlives the cluster; else Ray's."""
        pod = job_logs.newest_started(self.submitters(job))
        cut_short = pod is not None and dig(pod, "status", "phase") == "Failed"
        if cut_short and (text := self.rays_log(job, tail)):
            return text
        if pod:
            path = self.log_path(pod)
            response = self.api.send("GET", path + (f"&tailLines={tail}" if tail else ""))
            if response.status == 200:
                return job_logs.without_counts(response.data.decode(errors="replace"), not tail)
            if response.status in (401, 403):
                raise_for(response, "GET", path)
        return self.rays_log(job, tail)

    def rays_log(self, job: Live, tail: int | None = None) -> str:
        try:
            return (self._driver_file(job, "", tail) or b"").decode(errors="replace")
        except ProviderError:
            return ""

    def _driver_file(self, job: Live, suffix: str, tail: int | None = None) -> bytes | None:
        cluster = self.get(CLUSTER, job.job.cluster) if job.job.cluster and job.job.job_id else None
        if cluster is None:
            return None
        try:
            return job_logs.driver_file(self.dashboards, cluster, job.job.job_id, suffix, tail)
        except NoHead:
            return None

    def outputs(self, job: Live) -> Any:
        left = job_logs.outputs_left(self.submitters(job))
        return left or json.loads(self._driver_file(job, ".outputs") or "null")

    def log_tail(self, job: Live) -> str:
        return self.read_log(job, _TAIL_LINES)

    def causes(self, live: Live) -> Sequence[str]:
        return self._causes.of(live)

    def announce(self, live: Live, reason: str, message: str) -> None:
        resource, now = self.resource(live.kind), format_time(self.now())
        event = {
            "metadata": {"generateName": f"{live.name}."},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": self.namespace,
                "name": live.name,
                "uid": live.uid,
            },
            "type": "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "rayinfra-reaper"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(ProviderError):
            self.api.call("POST", f"{self.core}/events", event)


def _uses_redis(body: Mapping[str, Any]) -> bool:
    by_annotation = dig(body, "metadata", "annotations", "ray.io/ft-enabled") or ""
    address = dig(cluster_in(body.get("spec")), "gcsFaultToleranceOptions", "redisAddress")
    return bool(address) or by_annotation.lower() == "true"


def record_body(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
