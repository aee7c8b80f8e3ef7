"""Waiting until a service's version is healthy by Serve's own word, and has the traffic."""

from collections.abc import Sequence

from rayinfra.applying.results import StepFailed
from rayinfra.applying.step import Step, Wait
from rayinfra.kinds.service import health
from rayinfra.kinds.service.edit import current, outdated, services_of
from rayinfra.kinds.service.health import Answer
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.errors import NoHead, Unanswered
from rayinfra.lifecycle.live import CLUSTER, Live
from rayinfra.lifecycle.store import refreshed, write_if_there
from rayinfra.protocols import Obstacle
from rayinfra.resources.services import IN_PLACE, Service
from rayinfra.resources.units import seconds

# Routes and endpoints follow a moment after the status does.
_HEALTHY_POLLS, _POLL_SECONDS = 3, 1


class Unhealthy(StepFailed):
    """The version has failed, or has not come up in time."""


def own_clusters(step: Step, service: Live) -> list[Live]:
    """Those that have the traffic, or are to get it."""
    names = filter(None, (service.service.active, service.service.pending))
    return [found for name in names if (found := step.backend.get(CLUSTER, name))]


def reread(step: Step, written: Live) -> Live:
    """The service now, if it still holds the version that was written."""
    services, live = services_of(step.backend.dialect), refreshed(step.backend, written)
    if live is None or live.deleting:
        raise StepFailed("it was deleted during its rollout. Apply again.")
    now, then = services.split(live.body), services.split(written.body)
    if (now.config, now.release) != (then.config, then.release):
        raise StepFailed(
            "another apply changed it, or put it back, during its rollout. Plan again."
        )
    return live


def until_serving(step: Step, written: Live, declared: Service) -> Answer:
    dialect = step.backend.dialect
    limit = seconds(step.settings.wait_timeout or declared.start_timeout)
    config, wait, healthy = services_of(dialect).split(written.body).config, Wait(step, "", None), 0
    while True:
        service = reread(step, written)
        clusters = own_clusters(step, service)
        if declared.rollout == IN_PLACE:  # the platform starts a cluster only when there is none
            delete_clusters(step, outdated(dialect, service, clusters))
        cluster, status = current(dialect, service, clusters), service.service
        answer, found = _ask(step, cluster) if cluster else ({}, [])
        ready = False
        if cluster and health.has_config(answer, config):
            found = list(health.obstacles(answer))
            ready = not found and status.serving and status.active == cluster.name
            if not (found or ready):
                found = [Obstacle("its applications run, and wait for the traffic")]
        else:
            found += step.backend.obstacles(service)
        if cluster and not ready:
            found += step.backend.obstacles(cluster)
        healthy = healthy + 1 if ready else 0
        if healthy == _HEALTHY_POLLS:
            return answer
        if fatal := [obstacle.message for obstacle in found if obstacle.fatal]:
            raise Unhealthy("\n".join(map(_quoted, fatal)))
        wait.check(Obstacle(health.gist(o.message)) for o in found)
        if cluster and cluster.cluster.shape.suspended:
            wait.restart()
        if limit is not None and wait.elapsed > limit and not ready:
            causes = (
                "; ".join(_quoted(o.message) for o in found) or "its cluster was still starting"
            )
            raise Unhealthy(f"it was not healthy after {format_duration(limit)}: {causes}")
        step.tracker.pause(_POLL_SECONDS)


def _quoted(message: str) -> str:
    """A traceback is set off as a job's log is, so that nobody takes it for rayinfra's."""
    return "\n  | ".join(message.splitlines())


def _ask(step: Step, cluster: Live) -> tuple[Answer, list[Obstacle]]:
    try:
        return step.backend.ask_ray(cluster, health.PATH) or {}, []
    except NoHead:
        return {}, [Obstacle(f"cluster {cluster.name} is starting")]
    except Unanswered as error:
        if " 501" in str(error):
            return {}, [Obstacle("its image has no Ray Serve. Install ray[serve] in it.", True)]
        return {}, [Obstacle(f"Serve on cluster {cluster.name} does not answer yet ({error})")]


def delete_clusters(step: Step, clusters: Sequence[Live]) -> None:
    def delete(live: Live) -> None:
        if not live.deleting:
            step.backend.delete(live)

    for cluster in clusters:
        with step.writing():
            write_if_there(step.backend, CLUSTER, cluster.name, delete, cluster.uid)
