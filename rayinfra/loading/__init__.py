"""Running a stack file."""

from __future__ import annotations

import contextlib
import difflib
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayinfra.lifecycle.errors import DeclarationError, PlanError
from rayinfra.loading import var_files
from rayinfra.loading.explaining import explain
from rayinfra.loading.isolation import own_modules
from rayinfra.planning import saved
from rayinfra.planning.secrets import SecretVariables
from rayinfra.resources.variables import Source, from_environment, running
from rayinfra.stack import Stack

DEFAULT_FILE = "infra.py"

File = str | os.PathLike[str]


def load(
    file: str | os.PathLike[str] = DEFAULT_FILE,
    *,
    var: Mapping[str, str] | None = None,
    var_file: File | Sequence[File] = (),
    provider: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> Stack:
    """The stack of a stack file, or of a saved plan. The arguments win over the file's.

    `var` wins over `var_file`, and a later var file over an earlier one.
    """
    path = Path(file)
    given: dict[str, str] = {}
    origins: dict[str, File] = {}
    for each in [var_file] if isinstance(var_file, str | os.PathLike) else var_file:
        values = var_files.read(each)
        given |= values
        origins |= dict.fromkeys(values, each)
    given |= var or {}
    flags = provider_flags(provider, namespace, context, kubeconfig)
    if saved.is_saved_plan(path):
        path, given, flags = _as_saved(path, given, flags)
    path = path / DEFAULT_FILE if path.is_dir() else path
    if not path.is_file():
        raise DeclarationError(
            f"there is no stack file {path}. Name one, or make one with `rayinfra init`."
        )
    if path.suffix in (".yaml", ".yml", ".json"):
        raise DeclarationError(f"{path} is no stack file. `rayinfra import {path}` prints one.")
    source = Source(path.resolve(), given, flags)
    stack = _pick(_run(source, path), path)
    _refuse_unread(source, origins, path)
    return stack


def unheld(stack: Stack) -> list[str]:
    """The addresses of what its file has built, and put in no stack."""
    source = stack._source
    return sorted(source.built - source.held) if source else []


def provider_flags(
    provider: str | None, namespace: str | None, context: str | None, kubeconfig: File | None
) -> dict[str, str]:
    path = os.path.abspath(os.path.expanduser(kubeconfig)) if kubeconfig else None
    flags = {"provider": provider, "namespace": namespace, "context": context, "kubeconfig": path}
    return {name: value for name, value in flags.items() if value is not None}


def _as_saved(
    path: Path, given: dict[str, str], flags: dict[str, str]
) -> tuple[Path, dict[str, str], dict[str, str]]:
    plan = saved.read(path)
    if plan.stack_file is None:
        raise PlanError(f"{path} was saved by a program, which applies it with stack.apply(path).")
    for name, value in sorted(plan.variables.items()):
        if value is None and name not in given and from_environment(name) is None:
            raise PlanError(
                f"{path} does not hold the value of --var {name}, because that is secret, or goes "
                "into an env or a Secret. Pass it again."
            )
    stored = {name: value for name, value in plan.variables.items() if value is not None}
    return plan.stack_file, {**stored, **given}, {**plan.flags, **flags}


def _run(source: Source, shown: Path) -> dict[str, object]:
    try:
        # What the file prints must not end up in JSON or YAML.
        with (
            own_modules(str(source.path.parent)),
            running(source),
            contextlib.redirect_stdout(sys.stderr),
        ):
            return runpy.run_path(str(source.path), run_name="__rayinfra__")
    except (Exception, SystemExit) as error:
        message = explain(error, source.path, shown)
        masked = SecretVariables(source.secrets.values()).mask(message)
        raise DeclarationError(masked) from (None if source.secrets else error)


def _refuse_unread(source: Source, origins: Mapping[str, File], path: Path) -> None:
    for name in sorted(set(source.given) - source.read):
        what = f"{name} in the var file {origins[name]}" if name in origins else f"--var {name}"
        close = difflib.get_close_matches(name, source.read, n=1)
        raise DeclarationError(
            f"{what} is never read by {path}. It reads: {', '.join(sorted(source.read)) or 'none'}."
            + "".join(f" Did you mean {other}?" for other in close)
        )


def _pick(names: dict[str, object], path: Path) -> Stack:
    stacks = {id(value): value for value in names.values() if isinstance(value, Stack)}
    chosen = names.get("stack")
    if isinstance(chosen, Stack):
        return chosen
    if len(stacks) == 1:
        return stacks.popitem()[1]
    problem = "several stacks" if stacks else "no stack"
    raise DeclarationError(
        f'{path} declares {problem}. Name the one to use: stack = Stack("name", [...]).'
    )
