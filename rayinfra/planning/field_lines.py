"""A changed field, written so that the change can be seen."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from rayinfra.planning.diff import SENSITIVE, FieldChange
from rayinfra.planning.summaries import plural
from rayinfra.protocols import Effect

# A line's text and its style.
Styled = tuple[str, str]

_LONGEST_VALUE, _LEAD_IN = 200, 40
_CONTEXT_LINES, _MOST_SHOWN_LINES = 2, 60
# Matching lines takes quadratic time. Beyond this, all between the first and last edit differs.
_MOST_MATCHED_LINES = 1000
_COLOURS = {"+": "green", "-": "red", "~": "yellow", " ": "dim"}


def short(text: str, start: int = 0) -> str:
    end = start + _LONGEST_VALUE
    return f"{'...' * (start > 0)}{text[start:end]}{'...' * (len(text) > end)}"


def _same_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _where_they_part(texts: Sequence[str]) -> int:
    """From where to show long texts, so that their first difference is in view."""
    same = _same_start(texts[0], texts[-1]) if len(set(texts)) > 1 else 0
    return same - _LEAD_IN if same > _LONGEST_VALUE - _LEAD_IN else 0


def _literal(value: Any) -> str:
    return SENSITIVE if value == SENSITIVE else json.dumps(value, ensure_ascii=False)


def field_lines(field: FieldChange) -> Iterator[Styled]:
    symbol = "+" if field.before is None else "-" if field.after is None else "~"
    remark = "" if field.effect is Effect.IN_PLACE else f"  # {field.effect.value}"
    values = [value for value in (field.before, field.after) if value is not None]
    texts = all(isinstance(value, str) for value in values) and field.before != field.after
    if texts and any("\n" in value.rstrip("\n") for value in values):
        yield f"      {symbol} {field.name}{remark}", _COLOURS[symbol]
        yield from _line_diff(field.before, field.after)
    else:
        literals = list(dict.fromkeys(map(_literal, values)))
        shown = " -> ".join(short(text, _where_they_part(literals)) for text in literals)
        yield f"      {symbol} {field.name} = {shown}{remark}", _COLOURS[symbol]


def _line_diff(before: str | None, after: str | None) -> Iterator[Styled]:
    texts = [text for text in (before, after) if text is not None]
    end = "\n" if all(text.endswith("\n") for text in texts) else ""
    old, new = ([] if t is None else t.removesuffix(end).split("\n") for t in (before, after))
    rows = list(_rows(old, new))
    for symbol, text in rows[:_MOST_SHOWN_LINES]:
        yield f"          {symbol} {text}".rstrip(" " * (symbol == " ")), _COLOURS[symbol]
    if left_out := sum(symbol != " " for symbol, _ in rows[_MOST_SHOWN_LINES:]):
        yield f"            ... and {plural(left_out, 'more changed line')}", "dim"


def _rows(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    for tag, old_lines, new_lines, first, last in _spans(old, new):
        if tag == "equal":
            head = [] if first else old_lines[:_CONTEXT_LINES]
            tail = [] if last else old_lines[len(head) :][-_CONTEXT_LINES:]
            skipped = len(old_lines) - len(head) - len(tail)
            yield from ((" ", f"| {short(line)}") for line in head)
            yield from [(" ", f"... {plural(skipped, 'unchanged line')}")] * bool(skipped)
            yield from ((" ", f"| {short(line)}") for line in tail)
            continue
        for symbol, own, other in (("-", old_lines, new_lines), ("+", new_lines, old_lines)):
            for index, line in enumerate(own):
                start = _where_they_part([line, *other[index : index + 1]])
                yield symbol, f"| {short(line, start)}"


def _spans(
    old: list[str], new: list[str]
) -> Iterator[tuple[str, list[str], list[str], bool, bool]]:
    """Runs of equal and of differing lines, and whether each is the first and the last."""
    head = _same_start(old, new)
    tail = _same_start(old[head:][::-1], new[head:][::-1])
    was, now = old[head : len(old) - tail], new[head : len(new) - tail]
    spans = [("replace", was, now)]
    if max(len(was), len(now)) <= _MOST_MATCHED_LINES:
        edits = difflib.SequenceMatcher(None, was, now).get_opcodes()
        spans = [(tag, was[a:b], now[c:d]) for tag, a, b, c, d in edits]
    yield "equal", old[:head], [], True, False
    yield from ((*span, False, False) for span in spans)
    yield "equal", old[len(old) - tail :], [], False, True
