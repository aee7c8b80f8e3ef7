"""What an object asks of Kubernetes, with all that the operator adds to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from attrs import evolve

from rayinfra.provider import (
    BUNDLE,
    Body,
    Container,
    Demand,
    JobState,
    Live,
    Phase,
    Pod,
    Pods,
    Rendered,
    Requirement,
    Toleration,
    added,
    read_amounts,
)
from rayinfra_kuberay.kueue import QUEUE_LABEL
from rayinfra_kuberay.rbac import RBAC
from rayinfra_kuberay.store.api import plural_of
from rayinfra_kuberay.store.objects import (
    RECORD_KINDS,
    conditions,
    dig,
    has_submitter_pod,
    is_unended,
    shape_of,
)


def _container(name: str, requests: tuple[str, str], limits: tuple[str, str]) -> Body:
    sides = {"requests": requests, "limits": limits}
    return {"name": name, "resources": {s: {"cpu": c, "memory": m} for s, (c, m) in sides.items()}}


# From KubeRay's common/pod.go and common/job.go. They are the same from 1.4 to 1.8.
_WAITER = _container("wait-gcs-ready", ("200m", "256Mi"), ("200m", "256Mi"))
_AUTOSCALER = _container("autoscaler", ("500m", "512Mi"), ("500m", "512Mi"))
_SUBMITTER = _container("ray-job-submitter", ("500m", "200Mi"), ("1", "1Gi"))

_REPLICATED = ("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/ReplicaSet")


def demand_of(stored: Rendered | Live) -> Demand:
    if stored.kind in RECORD_KINDS:
        # Code takes a Secret for each megabyte, and a plan does not zip it.
        secrets = int(stored.kind == BUNDLE)
        return Demand(objects=read_amounts({"count/configmaps": 1, "count/secrets": secrets}))
    if stored.kind == "reaper":
        return _reaper()
    if "@" in stored.kind:
        return Demand()  # it is in another namespace
    demand = _of_body(stored.body, isinstance(stored, Live))
    if isinstance(stored, Live) and stored.job_status:
        state = stored.job.state
        return evolve(demand, pods=()) if state.finished or state is JobState.QUEUED else demand
    return demand


def _reaper() -> Demand:
    from rayinfra_kuberay.reaper import manifests

    deployment = manifests.deployment(manifests.pod_defaults())
    bodies = [*manifests.access(""), manifests.tokens_role(), manifests.heartbeat(), deployment]
    parts = [_of_body(body, live=False) for body in bodies]
    code_and_replica_set = read_amounts({"count/configmaps": 1, "count/replicasets.apps": 1})
    return Demand(parts[-1].pods, added([code_and_replica_set, *(part.objects for part in parts)]))


def _of_body(body: Body, live: bool) -> Demand:
    """The clusters of a live job or service are not in its demand: they are live themselves."""
    kind, spec = f"{body['apiVersion']}/{body['kind']}", _mapping(body.get("spec"))
    queue = dig(body, "metadata", "labels", QUEUE_LABEL) or ""
    if kind == "ray.io/v1/RayCluster":
        failed = dig(conditions(body), "ReplicaFailure", "status") == "True"
        return evolve(_cluster(spec), queue=queue, refused=failed)
    pods: list[Pods] = []
    cluster, objects = None, Counter({_count_key(body): 1})
    if kind == "ray.io/v1/RayJob":
        if has_submitter_pod(spec):
            template = dig(spec, "submitterPodTemplate", "spec") or {"containers": [_SUBMITTER]}
            pod = pod_of(template)
            containers = tuple(evolve(container, overhead=True) for container in pod.containers)
            pods.append(Pods("submitter", evolve(pod, containers=containers)))
        # The job gets a Service of its own for the head.
        objects.update({"count/jobs.batch": has_submitter_pod(spec), "count/services": 1})
        if not spec.get("clusterSelector") and not live:
            sidecars = [_SUBMITTER] * (spec.get("submissionMode") == "SidecarMode")
            cluster = _cluster(_mapping(spec.get("rayClusterSpec")), *sidecars)
    elif kind == "ray.io/v1/RayService":
        objects["count/services"] += 2
        if not live and not spec.get("suspend"):
            cluster = _cluster(_mapping(spec.get("rayClusterConfig")))
    elif count := _pod_count(kind, body):
        template = spec if kind == "v1/Pod" else _mapping(dig(spec, "template", "spec"))
        pods.append(Pods("pod", pod_of(template), count, count, count))
    amounts = {key: Decimal(n) for key, n in objects.items() if n and key != "count/pods"}
    return Demand(tuple(pods), {**amounts, **_special_counts(kind, spec)}, cluster, queue)


def _cluster(spec: Body, *sidecars: Body) -> Demand:
    head, shape = _mapping(dig(spec, "headGroupSpec", "template", "spec")), shape_of(spec)
    containers = [*_items(head, "containers"), *sidecars]
    objects = Counter(["count/rayclusters.ray.io", "count/services"])
    if shape.autoscaling:
        resources = dig(spec, "autoscalerOptions", "resources")
        containers += [
            _AUTOSCALER if resources is None else {**_AUTOSCALER, "resources": resources}
        ]
        objects.update([f"count/roles.{RBAC}", f"count/rolebindings.{RBAC}"])
        objects["count/serviceaccounts"] += not head.get("serviceAccountName")
    auth = _mapping(spec.get("authOptions"))
    if auth.get("mode") == "token" and not (
        auth.get("secretName") or auth.get("enableK8sTokenAuth")
    ):
        objects["count/secrets"] += 1
    pods = [Pods("head", pod_of({**head, "containers": containers}))]
    for group in _items(spec, "workerGroupSpecs"):
        name, hosts = group.get("groupName", ""), group.get("numOfHosts", 1)
        template = _mapping(dig(group, "template", "spec"))
        pod = pod_of({**template, "initContainers": [*_items(template, "initContainers"), _WAITER]})
        pods.append(Pods.of_group(shape, name, pod, hosts))
        if hosts > 1:
            objects["count/services"] = 2  # a headless one, by which the hosts find each other
    counts = {key: Decimal(count) for key, count in objects.items() if count}
    return Demand(() if shape.suspended else tuple(pods), counts)


def _pod_count(kind: str, body: Body) -> int:
    count: Any = 0
    if kind in _REPLICATED:
        count = dig(body, "spec", "replicas")
    elif kind == "batch/v1/Job" and not {"Complete", "Failed"} & conditions(body).keys():
        count = 0 if dig(body, "spec", "suspend") else dig(body, "spec", "parallelism")
    elif kind == "v1/Pod":
        count = int(is_unended(body))
    return count if isinstance(count, int) else 1


def _count_key(body: Body) -> str:
    group = body["apiVersion"].rpartition("/")[0]
    return f"count/{plural_of(body['kind'])}.{group}".removesuffix(".")


def _special_counts(kind: str, spec: Body) -> dict[str, Decimal]:
    counts: dict[str, object] = {}
    if kind == "v1/PersistentVolumeClaim":
        counts["requests.storage"] = size = dig(spec, "resources", "requests", "storage")
        if name := spec.get("storageClassName"):
            prefix = f"{name}.storageclass.storage.k8s.io"
            counts |= {f"{prefix}/requests.storage": size, f"{prefix}/persistentvolumeclaims": 1}
    elif kind == "v1/Service" and spec.get("type") in ("NodePort", "LoadBalancer"):
        counts["services.loadbalancers"] = int(spec["type"] == "LoadBalancer")
        if spec.get("allocateLoadBalancerNodePorts") is not False:
            counts["services.nodeports"] = len(_items(spec, "ports"))
    return read_amounts(counts)


def pod_of(spec: Body) -> Pod:
    containers = [_sized(container, Phase.MAIN) for container in _items(spec, "containers")]
    for container in _items(spec, "initContainers"):
        stays = container.get("restartPolicy") == "Always"
        containers.append(_sized(container, Phase.SIDECAR if stays else Phase.INIT))
    selector = tuple(
        Requirement(key, "In", (value,))
        for key, value in _mapping(spec.get("nodeSelector")).items()
    )
    required = dig(
        spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"
    )
    placements = tuple(
        (*selector, *requirements(term)) for term in _items(required, "nodeSelectorTerms")
    )
    pod = Pod(tuple(containers), placements=placements or (selector,), scopes=_scopes(spec))
    whole = _sized(spec, Phase.MAIN)
    if whole.requests:
        # A limit of the whole pod stands for its request only if no container has one.
        stated = read_amounts(dig(spec, "resources", "requests"))
        whole = evolve(whole, requests={**whole.requests, **pod.total("requests"), **stated})
    return evolve(pod, whole=whole, tolerations=tuple(_tolerations(spec, pod)))


def _sized(container: Body, phase: Phase) -> Container:
    """The server takes a limit for the request, if there is none."""
    requests, limits = (
        read_amounts(dig(container, "resources", s)) for s in ("requests", "limits")
    )
    name = container.get("name", "")
    overhead = name in (_AUTOSCALER["name"], _SUBMITTER["name"])
    return Container(name, {**limits, **requests}, limits, phase, overhead)


def requirements(selector: object, key: str = "key") -> tuple[Requirement, ...]:
    return tuple(
        Requirement(term.get(key, ""), term.get("operator", ""), tuple(term.get("values") or ()))
        for term in _items(selector, "matchExpressions")
    )


def _tolerations(spec: Body, pod: Pod) -> Iterator[Toleration]:
    for item in _items(spec, "tolerations"):
        value = None if item.get("operator") == "Exists" else item.get("value", "")
        yield Toleration(item.get("key") or None, value, item.get("effect") or None)
    # Most clusters let a pod that asks for a device tolerate the taint of that name.
    yield from (Toleration(name, None, None) for name in pod.total("requests") if "/" in name)


def _scopes(spec: Body) -> dict[str, str]:
    scopes = {"NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": ""}
    if spec.get("priorityClassName"):
        scopes["PriorityClass"] = spec["priorityClassName"]
    for affinity in (dig(spec, "affinity", key) for key in ("podAffinity", "podAntiAffinity")):
        for item in (item for when in _mapping(affinity) for item in _items(affinity, when)):
            term = _mapping(item.get("podAffinityTerm", item))
            if term.get("namespaces") or term.get("namespaceSelector") is not None:
                scopes["CrossNamespacePodAffinity"] = ""
    return scopes


# A manifest is checked only by the server, so any field may be of the wrong type.
def _mapping(value: object) -> Body:
    return value if isinstance(value, dict) else {}


def _items(tree: object, key: str) -> list[Body]:
    items = dig(tree, key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
