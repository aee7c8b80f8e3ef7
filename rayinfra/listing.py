"""What `rayinfra ls` finds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import asdict, field, frozen

from rayinfra.lifecycle.version import __version__
from rayinfra.planning.presenting import FORMAT_VERSION, printable

_HEADINGS = ("NAME", "STACK", "APPLIED BY", "STATE", "SIZE", "AGE", "ACTIVITY", "EXPIRES", "COST")


@frozen(kw_only=True)
class Listed:
    """A cluster or a service. Times are in UTC."""

    # "cluster" or "service".
    kind: str
    name: str
    state: str
    # The stack that owns it, or its job or service, and the address there.
    stack: str | None = None
    address: str | None = None
    # The stacks that claim a shared cluster.
    holders: tuple[str, ...] = ()
    # The live name of the job or service that made this cluster.
    made_by: str | None = None
    applied_by: str | None = None
    created_at: str
    # What its pods request now, by resource: cores, bytes and devices.
    size: Mapping[str, float] = field(factory=dict, hash=False)
    # What runs there. With neither this nor `idle_since`, Ray could not be asked.
    busy: tuple[str, ...] = ()
    idle_since: str | None = None
    expires_at: str | None = None
    overdue: bool = False
    # By the hour: "min" and "max" are equal, and None if nothing has a rate. A service's is
    # that of its clusters, which are listed too.
    cost: Mapping[str, Any] | None = field(default=None, hash=False)
    # Its line of the table.
    _cells: tuple[str, ...] = field(default=(), repr=False, alias="cells")


@frozen
class Listing:
    """`str(listing)` is what `rayinfra ls` prints."""

    target: str
    resources: Sequence[Listed]
    # Of all clusters together, by the hour; None if the target has no prices.
    cost: Mapping[str, Any] | None = None
    warnings: Sequence[str] = ()
    _total: str = field(default="", repr=False, alias="total")

    def __iter__(self) -> Iterator[Listed]:
        return iter(self.resources)

    def __len__(self) -> int:
        return len(self.resources)

    def to_json(self) -> str:
        data = asdict(self, filter=lambda attribute, _: not attribute.name.startswith("_"))
        versions = {"format_version": FORMAT_VERSION, "rayinfra_version": __version__}
        return json.dumps({**versions, **data}, indent=2)

    def __str__(self) -> str:
        columns = len(_HEADINGS) - (self.cost is None)
        rows = [[*map(printable, row[:columns])] for row in (_HEADINGS, *(r._cells for r in self))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines = [f"On {self.target}", "", *(table if self.resources else ["No Ray cluster runs."])]
        closing = [*filter(None, [self._total]), *self.warnings]
        return "\n".join(map(printable, [*lines, *[""] * bool(closing), *closing]))
