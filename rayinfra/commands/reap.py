"""Sweeping a target, for every stack on it."""

import time
from collections.abc import Callable
from contextlib import closing

from rayinfra import registry
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.errors import DeclarationError, Unreachable
from rayinfra.lifecycle.live import SCHEDULE
from rayinfra.lifecycle.sweep import ERROR, Decision, Journal, sweep
from rayinfra.protocols import Backend, Provider

_SWEEP_SECONDS = 3


def reap(
    provider: Provider | None = None,
    *,
    dry_run: bool = False,
    watch: bool = False,
    uninstall: bool = False,
    on_decision: Callable[[Decision], None] | None = None,
) -> list[Decision]:
    """Carry out the deletions that are due, for every stack on the target.

    With `watch`, go on until interrupted. With `uninstall`, remove the reaper instead.
    """
    if uninstall and (dry_run or watch):
        raise DeclarationError("--uninstall goes with neither --dry-run nor --watch.")
    journal = Journal(on_decision or (lambda _: None))
    with closing(registry.choose(provider, {}).open()) as backend:
        if not dry_run:
            abilities.revive(backend)
        decisions = _uninstall(backend) if uninstall else sweep(backend, backend.now(), dry_run)
        journal.add(decisions)
        while watch:
            time.sleep(_SWEEP_SECONDS)
            try:
                journal.add(sweep(backend, backend.now(), dry_run))
            except Unreachable as error:
                journal.add([Decision(ERROR, "target", backend.target.description, str(error))])
    return decisions


def _uninstall(backend: Backend) -> list[Decision]:
    reaper = backend.reaper
    if reaper is None:
        raise DeclarationError(
            f"--uninstall: no reaper is in use on {backend.target.description}. "
            "Pass --provider kuberay, with no stack file."
        )
    reason = "expiry is now left to `rayinfra reap`, until an apply installs it again"
    if ticking := sorted({live.stamp.stack for live in backend.list(SCHEDULE) if live.stamp}):
        reason += f". Until then, no schedule of {', '.join(ticking)} ticks"
    return [Decision("delete", "reaper", reaper.name, reason)] if reaper.uninstall() else []
