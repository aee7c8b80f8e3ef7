"""The lines that end a plan: counts, capacity, cost and fit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rayinfra.capacity.amounts import ZERO, Amounts, describe, listing, phrase
from rayinfra.lifecycle.quantities import is_gpu
from rayinfra.planning.assessment import Assessment
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.field_lines import Styled

_CAPACITY_VERBS = {"adds": "adds", "frees": "frees", "may_add": "autoscaling may add another"}
_MOST_WARNINGS = 20


def counts(changes: Sequence[Planned]) -> dict[str, int]:
    actions = Counter(change.action for change in changes)
    return {
        "add": actions[Action.CREATE] + actions[Action.REPLACE],
        "change": actions[Action.UPDATE],
        "destroy": actions[Action.DELETE] + actions[Action.REPLACE],
        "reuse": actions[Action.REUSE],
        "release": actions[Action.RELEASE],
    }


def with_gpus_together(amounts: Amounts) -> Amounts:
    """CPUs, GPUs of any make and memory, even if there are none; then all else."""
    gpus = sum((amount for name, amount in amounts.items() if is_gpu(name)), ZERO)
    others = {name: amount for name, amount in amounts.items() if amount and not is_gpu(name)}
    return {"cpu": ZERO, "gpu": gpus, "memory": ZERO, **others}


def lines(assessment: Assessment) -> Iterator[Styled]:
    found = counts(assessment.changes)
    if any(found.values()):
        shown = [f"{n} to {verb}" for verb, n in found.items() if n or not verb.startswith("re")]
        yield f"Plan: {', '.join(shown)}.", "bold"
        yield from _capacity(assessment)
    else:
        yield "No changes. What is live matches the declaration.", "bold"
    yield from _cost(assessment)
    yield from _fit(assessment)


def _sizes(amounts: Amounts) -> str:
    others = dict(with_gpus_together(amounts))
    main = " and ".join(phrase(name, others.pop(name)) for name in ("cpu", "gpu"))
    return ", with ".join(filter(None, [main, describe(others)]))


def _capacity(assessment: Assessment) -> Iterator[Styled]:
    sizes = [
        f"{_CAPACITY_VERBS[side]} {_sizes(sums)}"
        for side, sums in assessment.capacity.items()
        if any(sums.values())
    ]
    if sizes:
        yield f"Capacity: {'; '.join(sizes)}.", ""
    if at_once := assessment.runs_at_once:
        yield f"          Jobs take turns: their clusters have at most {_sizes(at_once)}.", ""


def _cost(assessment: Assessment) -> Iterator[Styled]:
    prices = assessment.room.prices
    if prices is None:
        return
    usage = assessment.usage
    before, after = assessment.cost(assessment.standing), assessment.cost(usage.after)
    staying = assessment.cost([part for part in usage.after if not part.passing])
    text = " -> ".join(dict.fromkeys([prices.figures(before), prices.figures(after)]))
    if before.min is not None or after.min is not None:
        text += f" {prices.unit}" if after.min is not None else ""
    if staying != after and staying.min is not None:
        text += f", and {prices.figures(staying)} while no job runs"
    unpriced = sorted({*before.unpriced, *after.unpriced})
    yield f"Cost: {text}." + (f" Unpriced: {listing(unpriced)}." if unpriced else ""), ""
    yield from ((f"Warning: {problem}", "yellow") for problem in prices.problems[:_MOST_WARNINGS])


def _fit(assessment: Assessment) -> Iterator[Styled]:
    room, misfits = assessment.room, assessment.misfits
    limits = [*(q.name for q in room.quotas if q.enforced), *(b.name for b in room.bounds)]
    limits += ["the nodes' sizes"] * bool(room.machines)
    if assessment.makes_pods:
        reasons = defaultdict(list)
        for what, why in assessment.unchecked.items():
            reasons[why].append(what)
        skipped = "; ".join(f"{listing(whats)} ({why})" for why, whats in reasons.items())
        if limits and not misfits:
            yield f"Fit: within {listing(dict.fromkeys(limits))}.", "green"
        if skipped:
            yield f"Fit: not checked against {skipped}.", "dim"
    for misfit in misfits[:_MOST_WARNINGS]:
        colour = "red" if misfit.cannot_start and misfit.enforced else "yellow"
        yield f"Warning: {misfit.message}.", colour
    if more := len(misfits[_MOST_WARNINGS:]):
        yield f"Warning: {more} more misfits are in `plan --json`.", "yellow"
