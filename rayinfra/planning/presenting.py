"""A plan as lines of text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rayinfra.capacity.amounts import listing
from rayinfra.capacity.demand import requested
from rayinfra.capacity.usage import Part
from rayinfra.planning import totals
from rayinfra.planning.assessment import Assessment, by_address
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.field_lines import Styled, field_lines, short

FORMAT_VERSION = "1.0"
_MOST_UNDER_WAY = 20
# Of many like changes: how many are shown whole, and how many more by their address.
_EXAMPLES, _MOST_NAMED = 2, 40
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOOKS = {
    Action.CREATE: ("+", "green", "will be created"),
    Action.UPDATE: ("~", "yellow", "will be updated in place"),
    Action.REPLACE: ("-/+", "magenta", "must be replaced"),
    Action.DELETE: ("-", "red", "will be deleted"),
    Action.REUSE: ("=", "cyan", "will reuse"),
    Action.RELEASE: ("<", "cyan", "will release"),
    Action.NO_OP: ("", "", ""),
}
_MOST_UNFOLDED = 20


class Line(NamedTuple):
    text: str
    # A colour's name, "bold" or "dim".
    style: str = ""


def printable(text: str) -> str:
    """Control characters written out, so that they cannot act on a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class Block(NamedTuple):
    """The lines of one change, or of `changes` like ones."""

    lines: list[Line]
    changes: int = 1
    destructive: bool = False


class Page(NamedTuple):
    top: list[Line]
    blocks: list[Block]
    totals: list[Line]

    def lines(self) -> list[Line]:
        return [*self.top, *(line for block in self.blocks for line in block.lines), *self.totals]


def page(
    stack: str, target: str, assessment: Assessment, warnings: Sequence[str], fold: bool = True
) -> Page:
    changes = [change for change in assessment.changes if change.action is not Action.NO_OP]
    parts = by_address(assessment.changed.after if assessment.room.prices else ())
    blocks = []
    for group in _folded(changes, assessment) if fold else ([c] for c in changes):
        found: list[Styled] = []
        for change in group[:_EXAMPLES]:
            found += [*_change(change, _price(change, parts[change.address], assessment)), ("", "")]
        destructive = bool(group[0].tears_down or group[0].busy)
        blocks.append(Block(_safe([*found, *_others(group)]), len(group), destructive))
    under_way = [c for c in assessment.changes if c.action is Action.NO_OP and c.wait and c.reason]
    if under_way:
        found = [line for change in under_way[:_MOST_UNDER_WAY] for line in _change(change)]
        if more := len(under_way[_MOST_UNDER_WAY:]):
            found.append((f"    and {more} more are under way", ""))
        blocks.append(Block(_safe([*found, ("", "")]), 0))
    top = _safe([(f"Stack {stack} on {target}", "bold"), ("", "")])
    end = [*((warning, "yellow") for warning in warnings), *totals.lines(assessment)]
    return Page(top, blocks, _safe(end))


def _safe(lines: Iterable[Styled]) -> list[Line]:
    return [Line(printable(text), style) for text, style in lines]


def _change(change: Planned, price: str = "") -> Iterator[Styled]:
    symbol, colour, verb = _LOOKS[change.action]
    heading = f"{symbol:>3} {change.address} {change.headline(verb)}".rstrip()
    yield heading + (f": {change.reason}" if change.reason else ""), colour
    width = max(map(len, change.summary), default=0)
    for name, value in change.summary.items():
        yield f"      {name:<{width}} = {short(value)}", ""
    for field in change.fields:
        yield from field_lines(field)
    for rule in filter(None, (price, *change.rules)):
        yield f"      # {rule}", "dim"
    for note in change.notes:
        warns = note.startswith("warning")
        yield f"      # {'' if warns else 'note: '}{note}", "yellow" if warns else "dim"
    if change.busy:
        yield "      ! busy, so apply refuses this without --force:", "red"
        yield from ((f"      !   {item}", "red") for item in change.busy)


def _price(change: Planned, parts: Sequence[Part], assessment: Assessment) -> str:
    prices = assessment.room.prices
    if prices is None or change.action is Action.RELEASE or not any(p.demand.pods for p in parts):
        return ""
    cost = assessment.cost(parts)
    passing = all(part.passing for part in parts if part.demand.pods)
    while_it_runs = " while it runs" * passing
    return f"costs {prices.format(cost)}{while_it_runs}" if cost.min is not None else "unpriced"


def _others(group: Sequence[Planned]) -> Iterator[Styled]:
    others = group[_EXAMPLES:]
    if not others:
        return
    symbol, colour, _ = _LOOKS[group[0].action]
    differing = _differences(group)
    but = f", but for {listing(differing)}" if differing else ""
    yield f"{symbol:>3} {len(others)} more like these{but}:", colour
    names = listing((change.address for change in others), _MOST_NAMED)
    for line in textwrap.wrap(names, 94, break_on_hyphens=False, break_long_words=False):
        yield f"      {line}", ""
    yield "      # `plan --verbose` shows each of them", "dim"
    yield "", ""


def _folded(changes: Sequence[Planned], assessment: Assessment) -> list[list[Planned]]:
    """In order, each change alone, or at the first of many like ones, all of those."""
    if len(changes) <= _MOST_UNFOLDED:
        return [[change] for change in changes]
    parts = by_address(assessment.changed.after)
    groups: dict[str, list[Planned]] = {}
    keys = []
    for change in changes:
        demands = [part.demand for part in parts[change.address]]
        keys.append(repr([_likeness(change), requested(demands), requested(demands, "most")]))
        groups.setdefault(keys[-1], []).append(change)
    return [
        group if len(group) > _MOST_UNFOLDED else [change]
        for change, key in zip(changes, keys, strict=True)
        if len(group := groups[key]) <= _MOST_UNFOLDED or change is group[0]
    ]


def _likeness(change: Planned) -> object:
    """Only texts may differ. A number, a size, a warning or running work sets a change apart."""
    fields = [
        (f.name, f.effect, [isinstance(value, str) or value for value in (f.before, f.after)])
        for f in change.fields
    ]
    kind, busy = change.address.partition(".")[0], change.busy and change.address
    texts = change.reason, change.rules, change.notes
    return [kind, change.action, fields, list(change.summary), texts, busy]


def _differences(group: Sequence[Planned]) -> list[str]:
    """The names of the values that are not the same in all."""
    first, *others = ({**c.summary, **{f.name: f for f in c.fields}} for c in group)
    return [name for name, value in first.items() if any(each[name] != value for each in others)]
