"""Progress bars in a log. Ray turns carriage returns into line ends, so each tick is a line."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator

_QUIET_SECONDS = 30
_LONGEST_TICK = 1000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_BAR = re.compile(
    r"\d%\|[ #\d█▏▎▍▌▋▊▉]+\| +[\d.]+\w?/"  # tqdm, with a total
    r"| \[[\d:]+(<[\d:?]+)?, +(\?|\d+\.\d+) ?\w*( \w+)?/\w+[],]"  # tqdm's time and rate
    r"|\d+/\d+ \[[=>.]{10}"  # Keras 2
    r"|━{5}[━╸╺ ]* \d[\d.]*(%|/|m?s)"  # pip, rich and Keras 3
)
_COUNT = re.compile(r"(?<![\d.])([\d.]+[kMG]?)/([\d.]+[kMG]?)")
_NUMBERS = re.compile(r"[\d.]+")


def without_ticks(
    lines: Iterable[str], clock: Callable[[], float] = time.monotonic
) -> Iterator[str]:
    """Of each bar: its first state, one every 30 s, and its last. Other lines pass as they are."""
    # By bar: when it was last shown, and what it has become since.
    shown: dict[str, float] = {}
    held: dict[str, str] = {}
    after_tick, ended = False, None
    for whole in lines:
        line = whole.rstrip("\r").rpartition("\r")[2]
        plain = _ESCAPES.sub("", line) if len(line) <= _LONGEST_TICK else "a long line"
        bar = _BAR.search(plain)
        if bar is None:
            if plain.strip() or not after_tick:
                yield from held.values()
                yield line
                held, after_tick = {}, False
            continue
        title, after_tick = plain[: bar.start()], True
        name = _NUMBERS.sub("", title).strip(" =>")
        counts = _COUNT.findall(plain, bar.start()) or _COUNT.findall(title)[-1:]
        complete = counts[0][0] == counts[0][1] if counts else "100%" in plain
        held.pop(name, None)
        if complete and ended == title:
            continue  # tqdm draws a full bar once more when it closes
        ended = title if complete else None
        if complete or name not in shown or clock() - shown[name] >= _QUIET_SECONDS:
            shown[name] = clock()
            yield plain
        else:
            held[name] = plain
    yield from held.values()
