"""What a plan says of a service."""

from collections.abc import Sequence

from rayinfra.capacity.amounts import describe
from rayinfra.capacity.demand import requested
from rayinfra.kinds.service.rollout import Rollout, Verdict
from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.quantities import is_gpu
from rayinfra.planning import summaries
from rayinfra.protocols import Dialect, Rendered, demand_of
from rayinfra.resources.services import Service, applications


def of_service(service: Service) -> dict[str, str]:
    apps = {
        f"app.{app.name}": f"{app.import_path} at {app.route_prefix or 'no route'}"
        for app in applications(service)
    }
    return {**apps, **summaries.of_spec(service.cluster)}


def of_rollout(
    dialect: Dialect, verdict: Verdict, clusters: Sequence[Live], rendered: Rendered
) -> dict[str, str]:
    match verdict.rollout:
        case Rollout.NONE:
            return {"rollout": "no restart"}
        case Rollout.RESTART:
            return {
                "rollout": f"these deployments restart, a few replicas at a time: {verdict.cause}"
            }
        case Rollout.OUTAGE:
            return {"rollout": f"an outage, because {verdict.cause}"}
    return {
        "rollout": f"a second cluster, because {verdict.cause}",
        "peak": _peak(dialect, clusters, rendered),
    }


def _peak(dialect: Dialect, clusters: Sequence[Live], rendered: Rendered) -> str:
    """A cluster that has only just lost the traffic counts too. Going back starts none."""
    demands = [*(demand_of(dialect, each) for each in clusters), demand_of(dialect, rendered)]
    now, most = requested(demands), requested(demands, "most")
    gpus = "" if any(is_gpu(name) and amount for name, amount in now.items()) else ", and no GPU"
    scaled = f"; with autoscaling, up to {describe(most)}" if most != now else ""
    return f"{describe(now)}{gpus}{scaled}"
