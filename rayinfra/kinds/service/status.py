"""A service's health by application, and its URL."""

from rayinfra.kinds.service import health
from rayinfra.kinds.service.planning import owned_services
from rayinfra.lifecycle.errors import ProviderError
from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.status import ResourceStatus, View


def describe(view: View, address: str) -> list[ResourceStatus]:
    return [_of(view, address, live) for live in owned_services(view.context, address)]


def _of(view: View, address: str, service: Live) -> ResourceStatus:
    status, applications = service.service, dict(service.service.applications)
    cluster = view.context.snapshot.find(CLUSTER, status.active or status.pending)
    remarks = []
    try:
        # The platform's copy lags, and is empty during a rollout.
        if cluster and (answer := view.backend.ask_ray(cluster, health.PATH)):
            applications = {name: app["status"] for name, app in answer["applications"].items()}
            remarks += [health.gist(obstacle.message) for obstacle in health.obstacles(answer)]
    except ProviderError as error:
        remarks.append(f"Serve was not asked: {error}")
    if status.active and status.pending:
        remarks.append(f"a rollout to cluster {status.pending} is under way")
    healthy = status.serving and set(applications.values()) == {"RUNNING"}
    state = "ready" if healthy else "degraded" if status.active else "starting"
    return ResourceStatus(
        address,
        "deleting" if service.deleting else "suspended" if status.suspended else state,
        service.name,
        view.secrets.mask("; ".join(remarks)),
        cluster.name if cluster else None,
        dashboard_url=cluster.cluster.dashboard_url or None if cluster else None,
        url=status.url or None,
        applications={name: state.lower() for name, state in applications.items()},
    )
