"""A plan as a comment on a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rayinfra.planning.presenting import Block, Line, Page
from rayinfra.planning.summaries import plural

# A comment on GitHub holds 65,536 characters. Bytes are never fewer.
_MOST_BYTES = 60_000
_LONGEST_LINE, _MOST_LINES_OF_A_CHANGE = 400, 120
_SYMBOL = re.compile(r"( *)(-/\+|[-+~!]) (.*)")


def markdown(stack: str, page: Page) -> str:
    """The plan goes in a fence, where nothing in it can become markup or a mention."""
    headline = next(line.text for line in page.totals if line.style == "bold")
    top, totals = _text(page.top), _text(page.totals)
    kept = _fitting(page.blocks, _MOST_BYTES - len(top.encode()) - len(totals.encode()))
    left_out = sum(block.changes for index, block in enumerate(page.blocks) if index not in kept)
    cut = f"(cut short: {plural(left_out, 'more change')} in the full plan)\n\n" * bool(left_out)
    body = top + "".join(text for _, text in sorted(kept.items())) + cut + totals
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
    return f"### rayinfra plan: `{stack}`\n\n**{headline}**\n\n{fence}diff\n{body}{fence}\n"


def _fitting(blocks: Sequence[Block], room: int) -> dict[int, str]:
    """By position. What ends something is the last to be left out."""
    kept = {}
    for index, block in sorted(enumerate(blocks), key=lambda item: not item[1].destructive):
        lines = block.lines
        if len(lines) > _MOST_LINES_OF_A_CHANGE:
            more = Line(
                f"      ... {len(lines) - _MOST_LINES_OF_A_CHANGE} more lines in the full plan"
            )
            lines = [*lines[: _MOST_LINES_OF_A_CHANGE - 20], more, *lines[-20:]]
        text = _text(lines)
        if (size := len(text.encode())) <= room:
            kept[index], room = text, room - size
    return kept


def _text(lines: Sequence[Line]) -> str:
    return "".join(f"{_for_diff(line)}\n" for line in lines)


def _for_diff(line: Line) -> str:
    """A diff block is coloured by its first column."""
    text = line.text[:_LONGEST_LINE] + "..." * (len(line.text) > _LONGEST_LINE)
    if match := _SYMBOL.fullmatch(text):
        indent, symbol, rest = match.groups()
        return f"{'!' if symbol == '~' else symbol}{indent} {rest}"
    return f"! {text}" if text.startswith("Warning: ") else text
