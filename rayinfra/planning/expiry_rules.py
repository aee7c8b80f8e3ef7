"""A resource's expiry rules in words, each with whoever enforces it."""

from __future__ import annotations

from collections.abc import Sequence

from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, WORKERS, Stage, Stamp
from rayinfra.protocols import TIMEOUT, Rendered

KEPT = "kept until destroyed"
TARGET_WORDS = {WORKERS: "its workers", OWN_CLUSTER: "its cluster", JOB_ITSELF: "the job"}
SIDES = ("on_success", "on_failure")


def describe_stage(stage: Stage) -> str:
    when = f"after {format_duration(stage.after)}" if stage.after else "at once"
    return f"delete {TARGET_WORDS[stage.target]} {when}"


def describe_stages(stages: Sequence[Stage]) -> str:
    return ", then ".join(map(describe_stage, stages)) or KEPT


def needs_sweep(stamp: Stamp, rendered: Rendered) -> bool:
    """Whether a rule would go unenforced with no sweeper and no apply running."""
    rules = {f"{side}.{stage.target}" for side in SIDES for stage in getattr(stamp, side)}
    if stamp.timeout:
        rules.add(TIMEOUT)
    return stamp.expires or bool(rules - rendered.native)
