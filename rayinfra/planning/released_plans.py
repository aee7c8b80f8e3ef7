"""Recognising a run in a plan that version 0.1 saved.

Its digest covers that version's submitter, so it never matches. Its text is compared instead: a
run's name derives from its whole identity, and the rest is what its reviewer saw.
"""

import re
from collections.abc import Mapping, Sequence

from rayinfra.planning.changes import CREATES, Action, Planned

_HEADING = re.compile(r" {0,2}(?:-/\+|[-+~=<]) (\S+) (.*)")
_FIELD = re.compile(r" +(?:[-+~] )?(\S+) += (.*)")
_RULE = re.compile(r" +# (?!note: |warning)(.*)")
_ENFORCER = re.compile(r" \(by [^)]*\)")


def blocks(lines: Sequence[str]) -> dict[str, list[str]]:
    """The lines about each address that changes."""
    found: dict[str, list[str]] = {}
    block: list[str] = []
    for line in lines:
        if heading := _HEADING.fullmatch(line):
            block = found[heading[1]] = []
        block = block if line else []
        block.append(line)
    return found


def shows(shown: Mapping[str, Sequence[str]], change: Planned) -> bool:
    lines = shown.get(change.address, ())
    if not lines or change.action is Action.NO_OP:
        return not lines and change.action is Action.NO_OP
    values = {match[1]: match[2] for match in map(_FIELD.fullmatch, lines[1:]) if match}
    if change.action not in CREATES:
        return "updated" in lines[0] and set(values) == {field.name for field in change.fields}
    rules = [_ENFORCER.sub("", match[1]) for match in map(_RULE.fullmatch, lines) if match]
    return (
        change.name in lines[0].replace(":", " ").split()
        and values.keys() == change.summary.keys()
        # The entrypoint, which may have been cut short, is in the name.
        and all(
            change.summary[key] == value for key, value in values.items() if key != "entrypoint"
        )
        and rules == [_ENFORCER.sub("", rule) for rule in change.rules]
    )
