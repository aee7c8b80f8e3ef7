"""Which changes are so alike that a few can stand for all."""

from __future__ import annotations

from collections.abc import Sequence

from rayinfra.capacity.demand import requested
from rayinfra.planning.assessment import Assessment, by_address
from rayinfra.planning.changes import Planned

_MOST_UNFOLDED = 20


def folded(changes: Sequence[Planned], assessment: Assessment) -> list[list[Planned]]:
    """In order, each change alone, or at the first of many like ones, all of those."""
    if len(changes) <= _MOST_UNFOLDED:
        return [[change] for change in changes]
    parts = by_address(assessment.changed.after)
    groups: dict[str, list[Planned]] = {}
    keys = []
    for change in changes:
        demands = [part.demand for part in parts[change.address]]
        keys.append(repr([_likeness(change), requested(demands), requested(demands, "most")]))
        groups.setdefault(keys[-1], []).append(change)
    return [
        group if len(group) > _MOST_UNFOLDED else [change]
        for change, key in zip(changes, keys, strict=True)
        if len(group := groups[key]) <= _MOST_UNFOLDED or change is group[0]
    ]


def _likeness(change: Planned) -> object:
    """Only texts may differ. A number, a size, a warning or running work sets a change apart."""
    fields = [
        (f.name, f.effect, [isinstance(value, str) or value for value in (f.before, f.after)])
        for f in change.fields
    ]
    kind, busy = change.address.partition(".")[0], change.busy and change.address
    return [
        kind,
        change.action,
        change.reason,
        fields,
        list(change.summary),
        change.rules,
        change.notes,
        busy,
    ]


def differences(group: Sequence[Planned]) -> list[str]:
    """The names of the values that are not the same in all."""
    first, *others = ({**c.summary, **{f.name: f for f in c.fields}} for c in group)
    return [name for name, value in first.items() if any(each[name] != value for each in others)]
