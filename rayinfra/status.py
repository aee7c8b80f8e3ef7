"""What runs, who uses it, and when it goes."""

import json
from collections.abc import Iterator, Sequence

from attrs import asdict, frozen

from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.planning.context import Context
from rayinfra.planning.presenting import FORMAT_VERSION, printable
from rayinfra.planning.secrets import Secrets
from rayinfra.protocols import Backend
from rayinfra.resources.base import Resource, address_of


@frozen
class ResourceStatus:
    address: str
    # A job's state. Of a cluster: "starting", "ready", "degraded", "suspended" or "deleting".
    # Else "present", or "absent".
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


@frozen
class Status:
    """`str(status)` is what `rayinfra status` prints. `status[job]` is one resource's."""

    stack: str
    target: str
    resources: Sequence[ResourceStatus]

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
            lines.append(f"{status.address:<{width}}  {status.state:<11}  {status.name or ''}")
            details = [
                ("", status.message),
                ("on: ", status.cluster_name if status.cluster_name != status.name else None),
                ("ready workers: ", status.ready_workers),
                ("held by: ", ", ".join(status.holders)),
                *(("busy: ", work) for work in status.busy),
                ("", status.expiry),
            ]
            lines += [f"    {label}{text}" for label, text in details if text not in (None, "")]
        if not self.resources:
            lines.append("It has no resources.")
        return "\n".join(printable(line.rstrip()) for line in lines)


@frozen
class View:
    """What a kind is given, to say what it has at an address."""

    backend: Backend
    context: Context
    secrets: Secrets


def when(at: float, now: float) -> str:
    return f"at {format_time(at)} ({f'in {format_duration(at - now, 2)}' if at > now else 'due'})"
