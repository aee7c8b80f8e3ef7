"""A resource's expiry rules in words, each with whoever enforces it."""

from __future__ import annotations

from collections.abc import Sequence

from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, WORKERS, Stage, Stamp
from rayinfra.protocols import TIMEOUT, Dialect, Rendered

KEPT = "kept until destroyed"
_TARGETS = {WORKERS: "its workers", OWN_CLUSTER: "its cluster", JOB_ITSELF: "the job"}
_SIDES = ("on_success", "on_failure")


def describe_target(stage: Stage) -> str:
    return _TARGETS[stage.target]


def _stage(stage: Stage) -> str:
    when = f"after {format_duration(stage.after)}" if stage.after else "at once"
    return f"delete {describe_target(stage)} {when}"


def describe_stages(stages: Sequence[Stage]) -> str:
    return ", then ".join(map(_stage, stages)) or KEPT


def needs_sweep(stamp: Stamp, rendered: Rendered) -> bool:
    """Whether a rule would go unenforced with no sweeper and no apply running."""
    rules = {f"{side}.{stage.target}" for side in _SIDES for stage in getattr(stamp, side)}
    if stamp.timeout:
        rules.add(TIMEOUT)
    return stamp.expires or bool(rules - rendered.native)


def cluster_rules(stamp: Stamp, dialect: Dialect) -> tuple[str, ...]:
    rules = []
    if stamp.idle_ttl is not None:
        rules.append(f"deleted after {format_duration(stamp.idle_ttl)} idle")
    if stamp.ttl is not None:
        busy = "even while busy" if stamp.force_ttl else "once idle"
        rules.append(f"deleted {format_duration(stamp.ttl)} after its creation, {busy}")
    return tuple(f"{rule} (by {dialect.sweeper})" for rule in rules) or (KEPT,)


def job_rules(stamp: Stamp, rendered: Rendered, dialect: Dialect) -> tuple[str, ...]:
    def by(rule: str) -> str:
        return f"(by {dialect.platform if rule in rendered.native else dialect.sweeper})"

    kept = KEPT if rendered.shape is None else f"its cluster is {KEPT}"
    success, failure = (
        ", then ".join(f"{_stage(s)} {by(f'{side}.{s.target}')}" for s in getattr(stamp, side))
        or kept
        for side in _SIDES
    )
    rules = [f"on success: {success}", f"on failure: {failure}"]
    if success == failure:
        rules = [f"when it ends: {success}"]
    if stamp.timeout:
        rules.append(f"stopped after {format_duration(stamp.timeout)} {by(TIMEOUT)}")
    return tuple(rules)
