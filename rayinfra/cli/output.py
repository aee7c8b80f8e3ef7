"""Writing to the terminal. Users' text stays text."""

from __future__ import annotations

import os
import re
import sys

import click

from rayinfra.cli.hints import completed, without_secrets
from rayinfra.planning.plan import Plan, lines_of
from rayinfra.planning.presenting import printable

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")


def styled(text: str, style: str, err: bool = False) -> str:
    stream = sys.stderr if err else sys.stdout
    wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
    if not (style and text and wanted) or os.environ.get("NO_COLOR"):
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def say(text: str = "", style: str = "", err: bool = False) -> None:
    lines = "\n".join(map(log_text, completed(text).split("\n")))
    click.echo(styled(lines, style, err), err=err, color=True)


def say_error(message: str) -> None:
    click.echo(styled("Error: ", "red", err=True), err=True, nl=False, color=True)
    say(without_secrets(message), err=True)


def log_text(line: str) -> str:
    """A line as a terminal would end up showing it, without colours or control characters."""
    return printable(_COLOUR_CODES.sub("", line).rstrip("\r").rpartition("\r")[2])


def show_plan(plan: Plan, fold: bool = True) -> None:
    # Only rules and notes, which are dim, suggest commands. Other lines hold the user's values.
    found = lines_of(plan, fold)
    lines = (styled(completed(t) if style == "dim" else t, style) for t, style in found)
    click.echo("\n".join(lines), color=True)
