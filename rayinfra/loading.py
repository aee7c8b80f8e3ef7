"""Running a stack file."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.planning import saved
from rayinfra.planning.errors import PlanError
from rayinfra.resources.errors import DeclarationError
from rayinfra.resources.variables import Source, running
from rayinfra.stack import Stack

DEFAULT_FILE = "infra.py"
_MAY_HOLD_SECRETS = re.compile(r"env|secret|stringData|token|password", re.IGNORECASE)
_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1).)*(?:\1|$)""")


def load(
    file: str | os.PathLike[str] = DEFAULT_FILE,
    *,
    var: Mapping[str, str] | None = None,
    provider: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> Stack:
    """The stack of a stack file, or of a saved plan. The arguments win over the file's."""
    path, given = Path(file), dict(var or {})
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
    if unread := sorted(set(given) - source.read):
        read = ", ".join(sorted(source.read)) or "none"
        raise DeclarationError(f"--var {unread[0]} is never read by {path}. It reads: {read}.")
    return stack


def provider_flags(
    provider: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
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
    if withheld := sorted({n for n, value in plan.variables.items() if value is None} - {*given}):
        raise PlanError(
            f"{path} does not hold the value of --var {withheld[0]}, because that goes into an env "
            "or a Secret. Pass it again."
        )
    stored = {name: value for name, value in plan.variables.items() if value is not None}
    return plan.stack_file, {**stored, **given}, {**plan.flags, **flags}


def _run(source: Source, shown: Path) -> dict[str, object]:
    folder = str(source.path.parent)
    sys.path.insert(0, folder)
    try:
        # What the file prints must not end up in JSON or YAML.
        with running(source), contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(str(source.path), run_name="__rayinfra__")
    except (Exception, SystemExit) as error:
        raise DeclarationError(_explain(error, source.path, shown)) from error
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def _explain(error: BaseException, path: Path, shown: Path) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    cause = str(error) if isinstance(error, RayInfraError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((error.filename or str(path), error.lineno))
        cause = f"{type(error).__name__}: {error.msg}"
    own = [(name, line) for name, line in places if name == str(path) or _is_users(name, path)]
    if not own or own[-1][1] is None:
        return f"{shown}: {cause}"
    name, line = own[-1][0], own[-1][1]
    linecache.checkcache(name)
    where = shown if name == str(path) else os.path.relpath(name)
    code = _without_secrets(linecache.getline(name, line).strip())
    return f"{where}, line {line}: {cause}\n    {code}"


def _is_users(name: str, stack_file: Path) -> bool:
    libraries = (
        sysconfig.get_path("purelib"),
        sysconfig.get_path("stdlib"),
        os.path.dirname(__file__),
    )
    return name.startswith(str(stack_file.parent)) and not name.startswith(libraries)


def _without_secrets(line: str) -> str:
    match = _MAY_HOLD_SECRETS.search(
        _QUOTED.sub(lambda m: m[0] if len(m[0]) < 14 else " " * len(m[0]), line)
    )
    if match is None:
        return line
    return _QUOTED.sub(lambda m: '"..."' if m.start() > match.start() else m[0], line)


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
