"""Making each `rayinfra ...` that a message suggests work as it is printed.

Messages name the bare command. On their way to the terminal it gains the file and the flags of the
command that is running, so nothing that is stored or compared depends on those.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
from attrs import define

from rayinfra.planning.saved import is_saved_plan
from rayinfra.stack import Stack

# A line of a log is the user's text, and "(by `rayinfra reap`)" is no suggestion.
_HINT = re.compile(
    r"(?m:^\S* *\| .*$)|(?<!\(by )`(?P<program>rayinfra|kubectl(?= logs)) (?P<words>[a-z][^`\n]*)`"
)
_TARGET_FLAGS = ("namespace", "context", "kubeconfig")
_NEED_NO_FILE = ("ls", "reap", "roles", "run")


@define
class _Invocation:
    context: click.Context
    arguments: Mapping[str, Any]
    stack: Stack | None = None


_current: _Invocation | None = None


def begin(context: click.Context) -> None:
    global _current
    _current = _Invocation(context, dict(context.params))


def note_stack(stack: Stack) -> None:
    """Until the stack is known, any variable may be a secret."""
    if _current:
        _current.stack = stack


def without_secrets(message: str) -> str:
    stack = _current and _current.stack
    return stack._secrets.variables.mask(message) if stack else message


def completed(message: str) -> str:
    def complete(match: re.Match[str]) -> str:
        write = _command_line if match["program"] == "rayinfra" else _kubectl_line
        command = _current and match["words"] and write(_current, match["words"])
        return f"`{command}`" if command else match[0]

    return _HINT.sub(complete, message) if "`" in message else message


def _command_line(given: _Invocation, text: str) -> str | None:
    own, dashes, rest = text.partition(" -- ")
    root = given.context.find_root()
    assert isinstance(root.command, click.Group)
    try:
        name, *words = shlex.split(own)
    except ValueError:
        return None
    command = root.command.get_command(root, name)
    if command is None or not any(each.name == "namespace" for each in command.params):
        return None
    named = command.make_context(name, words, root, resilient_parsing=True).params
    prefix = ""
    if named.get("file"):
        # A saved plan holds all but its secrets. Another stack file is none of this one's business.
        added = list(_variables(given, secret_only=True)) if _is_saved(named["file"]) else []
    elif "file" in named and not named.get("stack_name") and not given.arguments.get("stack_name"):
        added = [*_file(given, name), *_flags(given, named), *_variables(given)]
    else:
        prefix, added = _without_file(given, name, named)
    return f"{prefix}rayinfra {' '.join([own, *added])}{dashes}{rest}"


def _kubectl_line(given: _Invocation, text: str) -> str:
    provider = given.stack._chosen if given.stack else None
    declared = {flag: getattr(provider, flag, None) for flag in _TARGET_FLAGS}
    named = {"provider": True, "namespace": " -n " in text}
    return " ".join(["kubectl", text, *_flags(given, named, **declared)])


def _is_saved(file: str | None) -> bool:
    return bool(file and is_saved_plan(Path(file)))


def _file(given: _Invocation, command: str) -> list[str]:
    file, source = given.arguments.get("file"), given.stack and given.stack._source
    # A saved plan is stale once it is applied. Without a file, `roles` reads none.
    if source and (_is_saved(file) or (command == "roles" and not file)):
        file = os.path.relpath(source.path)
    return [shlex.quote(os.path.join(".", file) if file[0] == "-" else file)] if file else []


def _given_flags(given: _Invocation) -> dict[str, Any]:
    source = given.stack and given.stack._source
    flags = {flag: given.arguments.get(flag) for flag in ("provider", *_TARGET_FLAGS)}
    return {**(source.flags if source else {}), **{f: v for f, v in flags.items() if v}}


def _flags(given: _Invocation, named: Mapping[str, Any], **declared: Any) -> Iterator[str]:
    for flag, value in {**declared, **_given_flags(given)}.items():
        if value and not named.get(flag):
            yield f"--{flag} {shlex.quote(str(value))}"


def _variables(given: _Invocation, secret_only: bool = False) -> Iterator[str]:
    stack, values = given.stack, dict(given.arguments.get("variables") or {})
    files = given.arguments.get("var_files") or ()
    if stack and stack._source and _is_saved(given.arguments.get("file")):
        values, files = dict(stack._source.given), ()
    yield from (f"--var-file {shlex.quote(file)}" for file in files)
    for name, value in values.items():
        if stack is None or stack._secrets.overlaps(value):
            # The shell refuses this while that is unset, so no placeholder is ever applied.
            holder = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper()
            yield f'--var {shlex.quote(name)}="${{{holder}:?}}"'
        elif files or not secret_only:
            yield f"--var {shlex.quote(f'{name}={value}')}"


def _without_file(
    given: _Invocation, command: str, named: Mapping[str, Any]
) -> tuple[str, list[str]]:
    """What the stack file says of the target has to be said in flags."""
    added = []
    if (name := given.arguments.get("stack_name")) and not named.get("stack_name"):
        if "stack_name" in named:
            added.append(f"--stack {shlex.quote(name)}")
        elif "file" in named and command not in _NEED_NO_FILE:
            added.append("FILE")
    provider = given.stack._chosen if given.stack else None
    declared = {flag: getattr(provider, flag, None) for flag in _TARGET_FLAGS}
    if provider and "file" in named:
        declared = {"provider": provider.name, **declared}
    home = getattr(provider, "home", None)
    prefix = f"RAYINFRA_HOME={shlex.quote(home)} " if home else ""
    return prefix, [*added, *_flags(given, named, **declared)]
