"""Python source, laid out as `ruff format` would. Text only ever becomes a literal or a comment."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from attrs import field, frozen
from rich.cells import cell_len

WIDTH = 88
_INDENT = "    "


@frozen(slots=False, eq=False)
class Call:
    """A call of one of rayinfra's classes, which can be both printed and made."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(factory=dict)

    @cached_property
    def value(self) -> Any:
        return self.function(*made(self.arguments), **made(self.keywords))

    def plus(self, **keywords: Any) -> Call:
        return Call(self.function, self.arguments, {**self.keywords, **keywords})


def made(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: made(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [made(item) for item in tree]
    return tree.value if isinstance(tree, Call) else tree


class Printer:
    """Prints assignments. A call that was assigned before is referred to by its variable."""

    def __init__(self) -> None:
        self._variables: dict[Call, str] = {}
        self.used: set[str] = set()

    def assignment(self, variable: str, call: Call) -> str:
        text = self._lines(f"{variable} = ", call, "", "")
        self._variables[call] = variable
        return text

    def imports(self, module: str, names: list[str]) -> str:
        line = f"from {module} import {', '.join(names)}"
        listed = "".join(f"{_INDENT}{name},\n" for name in names)
        return line if len(line) <= WIDTH else f"from {module} import (\n{listed})"

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        """What opens the value, its items each with what precedes it, and what closes it."""
        if isinstance(value, Call) and value in self._variables:
            return self._variables[value], [], ""
        if isinstance(value, Call):
            self.used.add(value.function.__name__)
            keywords = [(f"{key}=", item) for key, item in value.keywords.items()]
            items = [("", item) for item in value.arguments] + keywords
            return f"{value.function.__name__}(", items, ")"
        if isinstance(value, dict):
            return "{", [(f"{_quoted(key)}: ", item) for key, item in value.items()], "}"
        if isinstance(value, list):
            return "[", [("", item) for item in value], "]"
        if isinstance(value, str):
            return _block(value) if "\n" in value.strip("\n") else _quoted(value), [], ""
        return repr(value).replace("e+", "e"), [], ""

    def _flat(self, value: Any) -> Iterator[str]:
        opening, items, closing = self._parts(value)
        yield opening
        for index, (before, item) in enumerate(items):
            yield f", {before}" if index else before
            yield from self._flat(item)
        yield closing

    def _lines(self, before: str, value: Any, after: str, indent: str) -> str:
        opening, items, closing = self._parts(value)
        if not items:
            return f"{indent}{before}{opening}{closing}{after}"
        line = indent + before
        for piece in self._flat(value):
            line += piece
            if "\n" in piece or len(line) > 2 * WIDTH or cell_len(line + after) > WIDTH:
                break
        else:
            return line + after
        # With a comma after its last item, a formatter leaves it so at any line length.
        inner = [self._lines(key, item, ",", indent + _INDENT) for key, item in items]
        return "\n".join([f"{indent}{before}{opening}", *inner, f"{indent}{closing}{after}"])


def _escaped(text: str) -> str:
    if text.isprintable():
        return text.replace("\\", "\\\\")
    return "".join(c if c in "'\"" else repr(c)[1:-1] for c in text)


def _quoted(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + _escaped(text).replace(quote, f"\\{quote}") + quote


def _block(text: str) -> str:
    # Editors trim a space at the end of a line.
    lines = [_escaped(line) for line in text.split("\n")]
    body = "\n".join(f"{line[:-1]}\\x20" if line.endswith(" ") else line for line in lines)
    if '"""' in body and "'''" not in body and not body.endswith("'"):
        return f"'''\\\n{body}'''"
    ending = '\\"' if body.endswith('"') else ""
    body = body.removesuffix('"').replace('"""', '\\"\\"\\"') + ending
    return f'"""\\\n{body}"""'


def comment(text: str) -> str:
    """Callers put it below the first two lines, where Python looks for an encoding."""
    plain = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    lines = textwrap.wrap(plain, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)
