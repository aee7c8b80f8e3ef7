"""Showing apply's events: live on a terminal, plain lines elsewhere, or JSON."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from rayinfra.applying.events import Event, EventKind, OnEvent
from rayinfra.cli.hints import completed
from rayinfra.cli.output import log_text, say, show_plan
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.planning.presenting import FORMAT_VERSION

if TYPE_CHECKING:
    from rich.console import RenderableType

_STYLES = {
    EventKind.DONE: "green",
    EventKind.FAILED: "red",
    EventKind.WAITING: "yellow",
    EventKind.SKIPPED: "yellow",
    EventKind.NOT_STARTED: "yellow",
    EventKind.INTERRUPTED: "yellow",
}
_MOST_ROWS = 12
_QUIET = "rayinfra.quiet"

quiet_option = click.option(
    "--quiet",
    "-q",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, quiet: context.meta.update({_QUIET: quiet}),
    help="Leave out the jobs' logs. A failure still shows the end of its own.",
)


def is_quiet() -> bool:
    return bool(click.get_current_context().meta.get(_QUIET))


def _line(event: Event) -> str:
    if event.kind is EventKind.LOG:
        return f"{event.address} | {log_text(event.message)}"
    waiting = "waiting: " if event.kind is EventKind.WAITING else ""
    subject = "Interrupted" if event.kind is EventKind.INTERRUPTED else event.address
    return log_text(f"{subject}: " * bool(subject) + waiting + event.message.replace("\n", " "))


def emit_json(kind: str, **fields: Any) -> None:
    click.echo(json.dumps({"format_version": FORMAT_VERSION, "type": kind, **fields}))


def as_json(event: Event) -> None:
    message = event.message if event.kind is EventKind.LOG else completed(event.message)
    rest = {"plan": json.loads(event.plan.to_json())} if event.plan else {"message": message}
    emit_json(event.kind, time=format_time(event.time), address=event.address or None, **rest)


@contextmanager
def display(plan_is_shown: bool) -> Iterator[OnEvent]:
    board = _Board() if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" else None

    def on_event(event: Event) -> None:
        if event.plan:
            if not plan_is_shown:
                show_plan(event.plan)
            say()
        elif board:
            board.update(event)
        else:
            say(_line(event), _STYLES.get(event.kind, ""))

    try:
        yield on_event
    finally:
        if board:
            board.close()


class _Board:
    """A row for each step under way, below the lines that stay."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        self._rows: dict[str, tuple[float, str]] = {}
        self._spinner = Spinner("dots")
        self._live = Live(console=Console(), get_renderable=self._render, transient=True)

    def update(self, event: Event) -> None:
        from rich.text import Text

        if event.kind is EventKind.STARTED:
            self._rows[event.address] = (time.monotonic(), event.message)
            self._live.start()
            self._live.console.show_cursor()  # a second Ctrl-C leaves no time to bring it back
            return
        if event.kind in (EventKind.DONE, EventKind.FAILED):
            self._rows.pop(event.address, None)
        elif event.kind is not EventKind.LOG and event.address in self._rows:
            self._rows[event.address] = (self._rows[event.address][0], event.message)
        self._live.console.print(
            Text(completed(_line(event)), _STYLES.get(event.kind, "")), soft_wrap=True
        )

    def _render(self) -> RenderableType:
        from rich.text import Text

        now, rows = time.monotonic(), list(self._rows.copy().items())
        frame = self._spinner.render(now)
        lines = [
            f"{frame} {address} [{format_duration(now - began)}] {log_text(doing)}"
            for address, (began, doing) in rows[:_MOST_ROWS]
        ]
        if len(rows) > _MOST_ROWS:
            lines.append(f"  and {len(rows) - _MOST_ROWS} more")
        return Text("\n".join(lines), "cyan", no_wrap=True, overflow="ellipsis")

    def close(self) -> None:
        self._live.stop()
