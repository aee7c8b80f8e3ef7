"""Saying where a stack file failed, without quoting a secret."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.messages import SHORTEST_MASKED
from rayinfra.loading.isolation import is_users
from rayinfra.resources.secret_fields import is_secret

_HIDDEN = '"..."'


def explain(error: BaseException, path: Path, shown: Path) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    cause = str(error) if isinstance(error, RayInfraError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((error.filename or str(path), error.lineno))
        cause = f"{type(error).__name__}: {error.msg}"
    own = [
        (name, line)
        for name, line in places
        if name == str(path) or (name.startswith(str(path.parent)) and is_users(name))
    ]
    if not own or own[-1][1] is None:
        return f"{shown}: {cause}"
    name, line = own[-1][0], own[-1][1]
    linecache.checkcache(name)
    code, hidden = _quote(linecache.getlines(name), line)
    # Python's own errors quote a value that they refuse. The others name a file or a module.
    for value in hidden if isinstance(error, ValueError) else ():
        cause = cause.replace(value, "...") if len(value) >= SHORTEST_MASKED else cause
    where = shown if name == str(path) else os.path.relpath(name)
    return f"{where}, line {line}: {cause}\n    {code}"


def _quote(lines: list[str], number: int) -> tuple[str, list[str]]:
    """The line without its comment and what may be secret, and those texts."""
    line = "".join(lines[number - 1 : number]).encode()
    try:
        literals = list(_possible_secrets(ast.parse("".join(lines))))
    except (SyntaxError, ValueError):
        # Nothing says where a text ends.
        return re.sub(r"""["'#].*""", "...", line.decode().strip()), []
    here = [node for node in literals if node.lineno <= number <= (node.end_lineno or 0)]
    for node in sorted(here, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        start = node.col_offset if node.lineno == number else 0
        end = node.end_col_offset if node.end_lineno == number else len(line)
        line = line[:start] + _HIDDEN.encode() + line[end:]
    values = [str(node.value) for node in here if isinstance(node, ast.Constant)]
    return re.sub(r"\s#.*", "", line.decode()).strip(), values


def _possible_secrets(tree: ast.AST) -> Iterator[ast.expr]:
    """Any text can reach a secret field through a name, so all are, unless their place says not."""
    harmless: set[ast.expr | None] = set()
    values: set[ast.expr] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            harmless.update(node.keys)
            values.update(node.values)
        elif isinstance(node, ast.Subscript):
            harmless.add(node.slice)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id == "var":
                harmless.update(node.args[:1])
            elif node.func.id in sys.modules["rayinfra"].__all__:
                harmless.update(node.args)
                harmless.update(k.value for k in node.keywords if not is_secret("", [k.arg or ""]))
        elif isinstance(node, ast.JoinedStr):
            # Before Python 3.12, its parts have no places of their own.
            harmless.update(
                part for part in ast.walk(node) if isinstance(part, ast.expr) and part is not node
            )
            yield node
        elif isinstance(node, ast.Constant) and node not in harmless:
            # An env takes whole numbers too.
            kinds = (str, bytes, int) if node in values else (str, bytes)
            if type(node.value) in kinds:
                yield node
