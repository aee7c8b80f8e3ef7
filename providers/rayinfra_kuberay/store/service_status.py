"""What a RayService's status says."""

from __future__ import annotations

from rayinfra.provider import ServiceStatus, Shape
from rayinfra_kuberay.store.api import Object

INCREMENTAL = "NewClusterWithIncrementalUpgrade"
SERVE_PORT = 8000


def serve_port(cluster_spec: Object) -> int:
    pod = ((cluster_spec.get("headGroupSpec") or {}).get("template") or {}).get("spec") or {}
    ports = (pod.get("containers") or [{}])[0].get("ports") or ()
    named = {port.get("name"): port.get("containerPort") for port in ports}
    return int(named.get("serve") or SERVE_PORT)


def service_status(body: Object, shape: Shape) -> ServiceStatus:
    spec, status, metadata = body.get("spec") or {}, body.get("status") or {}, body["metadata"]
    active, pending = (status.get(f"{side}ServiceStatus") or {} for side in ("active", "pending"))
    name, domain = metadata["name"], f"{metadata.get('namespace')}.svc.cluster.local"
    custom = spec.get("serveService") or {}
    host = (custom.get("metadata") or {}).get("name") or f"{name}-serve-svc"
    port = serve_port(spec.get("rayClusterConfig") or {})
    # Behind an incremental upgrade, the address is the Gateway's, which KubeRay does not report.
    gateway = (spec.get("upgradeStrategy") or {}).get("type") == INCREMENTAL
    applications = active.get("applicationStatuses") or {}
    return ServiceStatus(
        shape,
        active.get("rayClusterName", ""),
        pending.get("rayClusterName", ""),
        serving=bool(status.get("numServeEndpoints")),
        suspended=bool(spec.get("suspend")),
        applications={name: app.get("status", "") for name, app in applications.items()},
        url="" if gateway else f"http://{host}.{domain}:{port}",
    )
