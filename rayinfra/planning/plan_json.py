"""A plan as a JSON document, in Terraform's shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rayinfra.capacity.amounts import Amounts, number
from rayinfra.capacity.demand import Size, requested
from rayinfra.capacity.usage import Part
from rayinfra.lifecycle.version import __version__
from rayinfra.planning import totals
from rayinfra.planning.assessment import Assessment, by_address
from rayinfra.planning.changes import REMOVES, Action, Planned
from rayinfra.planning.presenting import FORMAT_VERSION

_SIZES: dict[str, Size] = {"min": "least", "start": "count", "max": "most"}


def document(stack: str, target: str, assessment: Assessment) -> dict[str, Any]:
    changes, parts = assessment.changes, by_address(assessment.usage.after)
    capacity = {side: _numbers(sums) for side, sums in assessment.capacity.items()}
    return {
        "format_version": FORMAT_VERSION,
        "rayinfra_version": __version__,
        "stack": stack,
        "target": target,
        "resource_changes": [_resource_change(c, parts[c.address], assessment) for c in changes],
        "summary": {**totals.counts(changes), "capacity": capacity},
        "demand": {key: _numbers(assessment.peak(size)) for key, size in _SIZES.items()},
        "fit": [misfit.as_json() for misfit in assessment.misfits],
        "not_checked": [{"limit": k, "reason": why} for k, why in assessment.unchecked.items()],
        "cost": _cost(assessment),
    }


def _numbers(amounts: Amounts) -> dict[str, float]:
    return {name: number(n) for name, n in totals.with_gpus_together(amounts).items()}


def _cost(assessment: Assessment) -> dict[str, Any] | None:
    prices, usage = assessment.room.prices, assessment.usage
    if prices is None:
        return None
    return {
        "currency": prices.currency or None,
        "before": assessment.cost(assessment.standing).as_json(),
        "after": assessment.cost(usage.after).as_json(),
        "after_jobs_end": assessment.cost([p for p in usage.after if not p.passing]).as_json(),
        "warnings": list(prices.problems),
    }


def _resource_change(
    change: Planned, parts: Sequence[Part], assessment: Assessment
) -> dict[str, Any]:
    fields = {"name": change.name, **change.attributes(assessment.context.dialect)}
    sides = {}
    for side in ("before", "after"):
        values = fields | {c.name: getattr(c, side) for c in change.fields}
        sides[side] = {name: value for name, value in values.items() if value is not None}
    if change.is_run and change.live and change.action in (Action.REPLACE, Action.DELETE):
        sides["before"] = {"name": change.live.name}
    category, _, name = change.address.partition(".")
    parts = () if change.action in REMOVES else parts
    demands = [part.demand for part in parts if part.demand.pods]
    size = {
        "min": _numbers(requested(demands, "least")),
        "max": _numbers(requested(demands, "most")),
    }
    return {
        "address": change.address,
        "type": category,
        "name": name,
        "action_reason": change.reason or None,
        "change": {
            "actions": change.actions,
            "before": None if change.action is Action.CREATE else sides["before"],
            "after": None if change.action in REMOVES else sides["after"],
            "replace_paths": [[c.name] for c in change.fields if c.forces_replacement],
        },
        "rules": list(change.rules),
        "notes": list(change.notes),
        "busy": list(change.busy),
        "size": size if demands else None,
        "cost": assessment.cost(parts).as_json() if demands and assessment.room.prices else None,
        **change.data(),
    }
