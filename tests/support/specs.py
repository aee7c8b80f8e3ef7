"""Clusters that start quickly on two cores."""

from rayinfra import ClusterSpec, Head, WorkerGroup
from tests.sandbox.pythons import RAY_RELEASE, RAY_VERSION

IMAGE = f"rayproject/ray:{RAY_VERSION}"
OTHER_IMAGE = f"{IMAGE}-py311"

_HEALTH = "/api/healthz" if RAY_RELEASE >= (2, 53) else "/api/local_raylet_healthz"
# The operator's own probes take ten seconds to call a pod ready.
_QUICK_PROBE = {
    "readinessProbe": {
        "httpGet": {"path": _HEALTH, "port": 52365},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
        "failureThreshold": 30,
    }
}
_SMALL = {"cpu": 1, "memory": "3Gi", "pod_template": {"spec": {"containers": [_QUICK_PROBE]}}}


def head(**arguments):
    return Head(**{**_SMALL, **arguments})


def group(name="cpu", **arguments):
    return WorkerGroup(name, **{**_SMALL, **arguments})


def spec(*groups, **arguments):
    return ClusterSpec(**{"image": IMAGE, "head": head(), "workers": groups, **arguments})


def unschedulable_spec(*groups, **arguments):
    """On Kubernetes its head never starts, so it costs no CPU."""
    return spec(*groups, head=head(node_selector={"no-such": "node"}), **arguments)
