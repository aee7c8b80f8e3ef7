"""What the operator accepts, and then waits for in vain: a missing port or volume."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rayinfra_kuberay.rendering.clusters import groups_of
from rayinfra_kuberay.store.objects import cluster_in, dashboard_port, dig, ray_container

Spec = Mapping[str, Any]


def problems(body: Spec) -> Iterator[str]:
    spec = body["spec"]
    yield from _mounts("the submitter", dig(spec, "submitterPodTemplate", "spec") or {})
    spec = cluster_in(spec)
    if "headGroupSpec" not in spec:
        return
    yield from _head_ports(spec)
    for group in groups_of(spec):
        role = f"worker group {group['groupName']}" if "groupName" in group else "the head"
        yield from _mounts(role, dig(group, "template", "spec") or {}, _added_volumes(group, spec))
        if group.get("groupName") == "headgroup":
            yield f"{role}: KubeRay and the autoscaler keep that name for the head. Rename it."


def _head_ports(spec: Spec) -> Iterator[str]:
    """The operator reaches Ray through the head Service's port named dashboard."""
    head, port = spec.get("headGroupSpec") or {}, dashboard_port({"spec": spec})
    declared = ray_container(head).get("ports") or ()
    # The Service has Ray's default ports only if the container declares none.
    served = {each.get("name"): each.get("containerPort") for each in declared}
    served = served or {"dashboard": dashboard_port({})}
    for each in dig(head, "headService", "spec", "ports") or ():
        served[each.get("name")] = each.get("port")
    if "dashboard" not in served:
        problem = "its container declares ports, but none named dashboard"
    elif served["dashboard"] != port:
        problem = f"its dashboard listens on {port}, but its Service sends to {served['dashboard']}"
    else:
        return
    yield (
        f"the head: {problem}, so no job could be submitted. In its pod_template, give the "
        f'container the port {{"name": "dashboard", "containerPort": {port}}}.'
    )


def _added_volumes(group: Spec, spec: Spec) -> set[str]:
    """The volumes that the operator gives a group's pods. It leaves a mounted path alone."""
    mounted = {each.get("mountPath") for each in ray_container(group).get("volumeMounts") or ()}
    is_head = "groupName" not in group
    added = {
        "shared-mem": "/dev/shm" not in mounted,
        "ray-logs": (is_head and spec.get("enableInTreeAutoscaling"))
        or spec.get("historyServerOptions"),
        "ray-token": dig(spec, "authOptions", "enableK8sTokenAuth"),
        "ray-tls": dig(spec, "tlsOptions", "enabled"),
        "gcs-storage": is_head and dig(spec, "gcsFaultToleranceOptions", "backend") == "rocksdb",
    }
    return {name for name, is_added in added.items() if is_added}


def _mounts(role: str, pod: Spec, added: Collection[str] = ()) -> Iterator[str]:
    volumes = {*added, *(volume.get("name") for volume in pod.get("volumes") or ())}
    for container in (*(pod.get("containers") or ()), *(pod.get("initContainers") or ())):
        for mount in (*container.get("volumeMounts", ()), *container.get("volumeDevices", ())):
            if mount.get("name") not in volumes:
                yield (
                    f"{role}: container {container.get('name')} mounts {mount.get('name')}, but "
                    "the pod has no volume of that name. Add it under spec.volumes."
                )


def secret_keys(body: Spec) -> Iterator[tuple[str, str, str]]:
    """Each key of a Secret that a pod cannot start without: (the Secret, the key, its use)."""
    options = dig(body, "spec", "authOptions") or {}
    if options.get("mode") == "token" and not options.get("enableK8sTokenAuth"):
        name = options.get("secretName") or body["metadata"]["name"]
        yield (name, "auth_token", f"the Secret {name} is taken for its token, so it needs")
    for reference in _secret_references(body.get("spec")):
        if not reference.get("optional"):
            yield reference.get("name", ""), reference.get("key", ""), "it reads"


def _secret_references(node: Any) -> Iterator[Spec]:
    if isinstance(node, dict) and isinstance(node.get("secretKeyRef"), dict):
        yield node["secretKeyRef"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _secret_references(child)
