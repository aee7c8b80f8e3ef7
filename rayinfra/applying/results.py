"""What apply returns, or raises."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import field, frozen

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import JobState
from rayinfra.resources.base import Resource, address_of


@frozen
class ResourceResult:
    """What became of one resource. For any but a job, "succeeded" means that it is as planned."""

    address: str
    state: JobState
    # The live name.
    name: str
    message: str = ""
    job_id: str | None = None
    cluster_name: str | None = None
    # As seen from inside the target. `Stack.connect` gives one that works from here.
    dashboard_url: str | None = None
    # The end of a finished job's log.
    log_tail: str = field(default="", repr=False)
    # What a successful job wrote under the keys of its `outputs`.
    outputs: Mapping[str, Any] = field(factory=dict, hash=False)
    # A service's, as seen from inside the target.
    url: str | None = None


class ApplyResult(Mapping[str, ResourceResult]):
    """Results by address. `result[job]` takes the resource itself too."""

    def __init__(self, results: Mapping[str, ResourceResult]) -> None:
        self._results = dict(results)

    def __getitem__(self, resource: Resource | str) -> ResourceResult:
        return self._results[address_of(resource)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"ApplyResult({ {address: str(r.state) for address, r in self.items()} })"

    @property
    def not_started(self) -> list[str]:
        """The addresses that are left for a later apply."""
        return [address for address, r in self.items() if r.state is JobState.NOT_STARTED]


class ApplyError(RayInfraError):
    """Some steps failed. Their dependents were skipped, and the rest was carried out."""

    def __init__(
        self, message: str, result: ApplyResult, errors: Mapping[str, Exception] | None = None
    ) -> None:
        super().__init__(message)
        self.result = result
        # The cause of each failure, by address.
        self.errors = dict(errors or {})

    def __reduce__(self) -> tuple[object, ...]:
        # Orchestrators pickle a step's error.
        return type(self), (str(self), self.result)


class JobFailedError(ApplyError):
    """The only failures were jobs that failed or were stopped."""


class LockError(RayInfraError):
    """Another apply holds the stack's lock."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C detached apply. Jobs keep running, and the next apply goes on from `result`."""

    def __init__(self, result: ApplyResult) -> None:
        super().__init__()
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.result,)


class StepFailed(RayInfraError):
    def __init__(self, message: str, job: ResourceResult | None = None) -> None:
        super().__init__(message)
        self.job = job


class Overtaken(StepFailed):
    """A later command wants something else of the resource."""


def changed_meanwhile(what: str) -> StepFailed:
    return StepFailed(f"{what} after the plan was made. Plan again.")


class Detached(Exception):
    """A step has stopped waiting, because apply was interrupted."""
