"""A plan as lines of text, as Markdown and as JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rayinfra.lifecycle.live import Shape
from rayinfra.lifecycle.version import __version__
from rayinfra.planning.changes import REMOVES, Action, Planned
from rayinfra.planning.diff import SENSITIVE, FieldChange
from rayinfra.planning.summaries import plural
from rayinfra.protocols import Dialect, Effect

FORMAT_VERSION = "1.0"
# A comment on GitHub holds 65,536 characters.
_MARKDOWN_CHARACTERS = 60_000
_MOST_UNDER_WAY = 20
_LONGEST_VALUE = 200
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


class Line(NamedTuple):
    text: str
    # A colour's name, "bold" or "dim".
    style: str = ""


def printable(text: str) -> str:
    """Control characters written out, so that they cannot act on a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def lines(
    stack: str, target: str, changes: Sequence[Planned], warnings: Sequence[str]
) -> list[Line]:
    found = [Line(f"Stack {stack} on {target}", "bold"), Line("")]
    under_way = []
    for change in changes:
        if change.action is not Action.NO_OP:
            found += [*_change(change), Line("")]
        elif change.wait and change.reason:
            under_way.append(change)
    found += [line for change in under_way[:_MOST_UNDER_WAY] for line in _change(change)]
    if len(under_way) > _MOST_UNDER_WAY:
        found.append(Line(f"    and {len(under_way) - _MOST_UNDER_WAY} more are under way"))
    found += [Line("")] * bool(under_way)
    found += [Line(warning, "yellow") for warning in warnings]
    found += _summary(changes)
    return [Line(printable(text), style) for text, style in found]


def _change(change: Planned) -> Iterator[Line]:
    symbol, colour, verb = _LOOKS[change.action]
    heading = f"{symbol:>3} {change.address} {change.headline(verb)}".rstrip()
    yield Line(heading + (f": {change.reason}" if change.reason else ""), colour)
    width = max(map(len, change.summary), default=0)
    for name, value in change.summary.items():
        yield Line(f"      {name:<{width}} = {_short(value)}")
    yield from _fields(change.fields)
    for rule in change.rules:
        yield Line(f"      # {rule}", "dim")
    for note in change.notes:
        warns = note.startswith("warning")
        yield Line(f"      # {'' if warns else 'note: '}{note}", "yellow" if warns else "dim")
    if change.busy:
        yield Line("      ! busy, so apply refuses this without --force:", "red")
        yield from (Line(f"      !   {item}", "red") for item in change.busy)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _value(value: Any) -> str:
    return SENSITIVE if value == SENSITIVE else _short(json.dumps(value, ensure_ascii=False))


def _fields(fields: Sequence[FieldChange]) -> Iterator[Line]:
    for field in fields:
        if field.before is None:
            symbol, colour, values = "+", "green", _value(field.after)
        elif field.after is None:
            symbol, colour, values = "-", "red", _value(field.before)
        elif field.before == field.after:
            symbol, colour, values = "~", "yellow", _value(field.after)
        else:
            symbol, colour, values = (
                "~",
                "yellow",
                f"{_value(field.before)} -> {_value(field.after)}",
            )
        remark = "" if field.effect is Effect.IN_PLACE else f"  # {field.effect.value}"
        yield Line(f"      {symbol} {field.name} = {values}{remark}", colour)


def _at_most(shape: Shape) -> Shape:
    if not shape.autoscaling:
        return shape
    return replace(
        shape, workers={n: replace(g, replicas=g.maximum) for n, g in shape.workers.items()}
    )


def capacity(changes: Sequence[Planned]) -> dict[str, dict[str, float]]:
    """The CPUs and GPUs that the changes add, free, and may add by autoscaling."""
    totals = {side: {"cpu": 0.0, "gpu": 0.0} for side in ("adds", "frees", "may_add")}
    for change in changes:
        for resource in ("cpu", "gpu") if change.before or change.after else ():
            before, after = (s.total(resource) if s else 0 for s in (change.before, change.after))
            old, new = (
                _at_most(s).total(resource) if s else 0 for s in (change.before, change.after)
            )
            totals["adds"][resource] += max(0, after - before)
            totals["frees"][resource] += max(0, before - after)
            totals["may_add"][resource] += max(0, new - old - max(0, after - before))
    return {side: {r: round(n, 3) for r, n in sums.items()} for side, sums in totals.items()}


def _counts(changes: Sequence[Planned]) -> dict[str, int]:
    actions = Counter(change.action for change in changes)
    return {
        "add": actions[Action.CREATE] + actions[Action.REPLACE],
        "change": actions[Action.UPDATE],
        "destroy": actions[Action.DELETE] + actions[Action.REPLACE],
        "reuse": actions[Action.REUSE],
        "release": actions[Action.RELEASE],
    }


def _summary(changes: Sequence[Planned]) -> Iterator[Line]:
    counts = _counts(changes)
    if not any(counts.values()):
        yield Line("No changes. What is live matches the declaration.", "bold")
        return
    shown = [f"{n} to {verb}" for verb, n in counts.items() if n or not verb.startswith("re")]
    yield Line(f"Plan: {', '.join(shown)}.", "bold")
    verbs = {"adds": "adds", "frees": "frees", "may_add": "autoscaling may add another"}
    sizes = [
        f"{verbs[side]} {plural(sums['cpu'], 'CPU')} and {plural(sums['gpu'], 'GPU')}"
        for side, sums in capacity(changes).items()
        if any(sums.values())
    ]
    if sizes:
        yield Line(f"Capacity: {'; '.join(sizes)}.")


def markdown(stack: str, plan: Sequence[Line]) -> str:
    """The plan goes in a fence, where nothing in it can become markup or a mention."""
    headline = next(line.text for line in reversed(plan) if line.style == "bold")
    body = "\n".join(_for_diff(line.text) for line in plan)
    if len(body) > _MARKDOWN_CHARACTERS:
        body = (
            body[:_MARKDOWN_CHARACTERS].rpartition("\n")[0] + "\n\n(cut short: see the full plan)"
        )
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
    return f"### rayinfra plan: `{stack}`\n\n**{headline}**\n\n{fence}diff\n{body}\n{fence}\n"


def _for_diff(text: str) -> str:
    """A diff block is coloured by its first column."""
    match = re.match(r"( *)(-/\+|[-+~!]) (.*)", text)
    if not match:
        return text
    indent, symbol, rest = match.groups()
    return f"{'!' if symbol == '~' else symbol}{indent} {rest}"


def document(
    stack: str, target: str, changes: Sequence[Planned], dialect: Dialect
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "rayinfra_version": __version__,
        "stack": stack,
        "target": target,
        "resource_changes": [_resource_change(change, dialect) for change in changes],
        "summary": {**_counts(changes), "capacity": capacity(changes)},
    }


def _resource_change(change: Planned, dialect: Dialect) -> dict[str, Any]:
    fields = {"name": change.name, **change.attributes(dialect)}
    sides = {
        side: {
            name: value
            for name, value in {
                **fields,
                **{c.name: getattr(c, side) for c in change.fields},
            }.items()
            if value is not None
        }
        for side in ("before", "after")
    }
    if change.is_run and change.live and change.action in (Action.REPLACE, Action.DELETE):
        sides["before"] = {"name": change.live.name}
    category, _, name = change.address.partition(".")
    return {
        "address": change.address,
        "type": category,
        "name": name,
        "action_reason": change.reason or None,
        "change": {
            "actions": change.actions,
            "before": None if change.action is Action.CREATE else sides["before"],
            "after": None if change.action in REMOVES else sides["after"],
            "replace_paths": [[c.name] for c in change.fields if c.forces_replacement],
        },
        "rules": list(change.rules),
        "notes": list(change.notes),
        "busy": list(change.busy),
    }
