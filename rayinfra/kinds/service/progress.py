"""What a service's mark says, so that any apply can finish or undo a rollout."""

import json
from typing import Self

from attrs import asdict, field, frozen

from rayinfra.kinds.service.rollout import Deployments
from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import ROLLOUT, Live
from rayinfra.lifecycle.stamps import to_json

FORMAT = 1


@frozen
class Progress:
    # When a version was written that no apply has yet seen healthy; 0 if there is none.
    since: float = 0
    # The BUNDLE that holds the version to go back to.
    last_good: str = ""
    deployments: Deployments = field(factory=dict)

    @classmethod
    def of(cls, service: Live) -> Self:
        if ROLLOUT not in service.marks:
            return cls()
        try:
            data = json.loads(service.marks[ROLLOUT])
            if data["format"] <= FORMAT:
                return cls(data["since"], data["last_good"], data["deployments"])
        except (ValueError, TypeError, KeyError):
            pass
        raise PlanError(
            f"the rollout annotation of service {service.name} is damaged, or comes from a newer "
            "rayinfra. Upgrade rayinfra, or remove rayinfra.io/rollout from it."
        )

    def marks(self) -> dict[str, str]:
        return {ROLLOUT: to_json({"format": FORMAT, **asdict(self)})}


def looks_healthy(service: Live) -> bool:
    """By the platform's word, which lags behind an edit."""
    status = service.service
    return status.serving and not status.pending and {*status.applications.values()} == {"RUNNING"}


def is_service(live: Live) -> bool:
    """A `Manifest` of a RayService is an object of the same kind, without the mark."""
    return live.service_status is not None and ROLLOUT in live.marks
