"""What runs, who uses it, and when it goes."""

import json
from collections.abc import Iterator, Mapping, Sequence

from attrs import asdict, field, frozen

from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import Live
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Context
from rayinfra.planning.presenting import FORMAT_VERSION, printable
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend
from rayinfra.resources.base import Resource, address_of

# A sweeper that works has acted within this time.
_SWEEP_SECONDS = 10


@frozen
class ResourceStatus:
    address: str
    # A job's state. Of a cluster: "starting", "ready", "degraded", "suspended" or "deleting".
    # Of the reaper: "starting", "ready" or "broken". Else "present", or "absent".
    state: str
    # The live name.
    name: str | None = None
    message: str = ""
    cluster_name: str | None = None
    job_id: str | None = None
    dashboard_url: str | None = None
    ready_workers: int | None = None
    # The stacks that hold the cluster, and why it is busy.
    holders: tuple[str, ...] = ()
    busy: tuple[str, ...] = ()
    # The next deletion that is due, if nothing changes: in UTC, and in words.
    expires_at: str | None = None
    expiry: str = ""
    # That time has passed, and nothing has acted on it.
    overdue: bool = False
    # How it differs from what the stack declares now; empty if it does not.
    outdated: str = ""
    # Of a job's latest run, and of the reaper's last good sweep, in UTC.
    started_at: str | None = None
    ended_at: str | None = None
    swept_at: str | None = None
    # A service's, as seen from inside the target; and the state of each of its applications.
    url: str | None = None
    applications: Mapping[str, str] = field(factory=dict, hash=False)


@frozen
class Status:
    """`str(status)` is what `rayinfra status` prints. `status[job]` is one resource's."""

    stack: str
    target: str
    resources: Sequence[ResourceStatus]
    # What is wrong with the target, or could not be found out.
    warnings: Sequence[str] = ()

    def __iter__(self) -> Iterator[ResourceStatus]:
        return iter(self.resources)

    def __getitem__(self, resource: Resource | str) -> ResourceStatus:
        by_address = {status.address: status for status in reversed(self.resources)}
        return by_address[address_of(resource)]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    def __str__(self) -> str:
        lines = [f"Stack {self.stack} on {self.target}", ""]
        width = max((len(status.address) for status in self), default=0)
        for status in self:
            flags = "  (outdated)" * bool(status.outdated) + "  (overdue)" * status.overdue
            name = status.name or ""
            lines.append(f"{status.address:<{width}}  {status.state:<11}  {name}{flags}")
            times = {"started": status.started_at, "ended": status.ended_at}
            details = [
                ("", status.message),
                ("outdated: ", status.outdated),
                ("", ", ".join(f"{what} {at}" for what, at in times.items() if at)),
                ("last good sweep: ", status.swept_at),
                ("on: ", status.cluster_name if status.cluster_name != status.name else None),
                ("url: ", status.url),
                *((f"application {name}: ", state) for name, state in status.applications.items()),
                ("ready workers: ", status.ready_workers),
                ("held by: ", ", ".join(status.holders)),
                *(("busy: ", work) for work in status.busy),
                ("", status.expiry),
            ]
            lines += [f"    {label}{text}" for label, text in details if text not in (None, "")]
        if not self.resources:
            lines.append("It has no resources.")
        lines += ["", *self.warnings] if self.warnings else []
        return "\n".join(printable(line.rstrip()) for line in lines)


@frozen
class View:
    """What a kind is given, to say what it has at an address."""

    backend: Backend
    context: Context
    secrets: Secrets
    # What a plan would do at each address. Empty if there is no stack file, or no plan can be made.
    changes: Mapping[str, Planned]
    # Everybody's jobs on the clusters that are shown.
    jobs: Sequence[Live]

    def causes(self, live: Live) -> str:
        try:
            return self.secrets.mask("; ".join(abilities.causes(self.backend, live)))
        except Forbidden:
            return "why is not known: listing pods and events is forbidden"


def is_overdue(at: float, now: float) -> bool:
    return now - at > _SWEEP_SECONDS


def when(at: float, now: float) -> str:
    span = format_duration(abs(at - now), 2)
    how = f"in {span}" if at > now else f"overdue by {span}" if is_overdue(at, now) else "due"
    return f"at {format_time(at)} ({how})"
