"""The patterns of a .gitignore file, read as git reads them: byte by byte."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    rb"""\*+
       | \[ [!^]?+ (?:\]|(?!\])) (?: \[:[^]]*?:\] | \\. | [^]\\] )*+ \]
       | \\?.""",
    re.VERBOSE | re.DOTALL,
)
_IN_BRACKETS = re.compile(rb"\[:([^]]*?):\]|(\\?.)(?:-(\\?.))?", re.DOTALL)
_TRAILING_SPACES = re.compile(rb"(\\.)| ++\Z", re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\0-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
# What git makes of a malformed pattern.
_NOTHING = rb"(?!)"


class _Rule(NamedTuple):
    pattern: re.Pattern[bytes]
    anchored: bool
    only_folders: bool
    ignores: bool


class Rules:
    def __init__(self, lines: Iterable[bytes], ignore_case: bool = False) -> None:
        flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        self._last_first = list(_rules(lines, flags))[::-1]

    @classmethod
    def of_file(cls, content: bytes, ignore_case: bool) -> Rules:
        lines = content.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        return cls((line.removesuffix(b"\r") for line in lines), ignore_case)

    def ignores(self, path: bytes, is_folder: bool) -> bool | None:
        """About this path alone, whatever holds for the folders above it. None if no rule says."""
        name = path.rpartition(b"/")[2]
        for pattern, anchored, only_folders, ignores in self._last_first:
            if (is_folder or not only_folders) and pattern.fullmatch(path if anchored else name):
                return ignores
        return None


def _rules(lines: Iterable[bytes], flags: int) -> Iterator[_Rule]:
    for line in lines:
        if line and not line.startswith(b"#"):
            line = _TRAILING_SPACES.sub(rb"\1", line)
            text = line.removeprefix(b"!").removesuffix(b"/")
            pattern = re.compile(_path_pattern(text.removeprefix(b"/")), flags)
            yield _Rule(pattern, b"/" in text, line.endswith(b"/"), not line.startswith(b"!"))


def _path_pattern(text: bytes) -> bytes:
    parts: list[list[bytes]] = [[]]
    for token in _TOKEN.findall(text):
        if token in (b"/", rb"\/"):
            parts.append([])
        else:
            parts[-1].append(token)
    pieces: list[bytes] = []
    for part in parts:
        is_last = part is parts[-1]
        if len(part) != 1 or not part[0].startswith(b"**"):
            pieces.append(_name_pattern(part) + (b"" if is_last else b"/"))
        elif (piece := b".+" if is_last else b"(?:[^/]+/)*") not in pieces[-1:]:
            pieces.append(piece)
    return b"".join(pieces)


def _name_pattern(tokens: list[bytes]) -> bytes:
    between_stars = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            between_stars.append(b"")
        else:
            between_stars[-1] += _one_byte(token)
    first, *rest = between_stars
    # Each star but the last takes as little as it can, for good, so that nothing backtracks.
    middle = b"".join(b"(?>[^/]*?%b)" % fixed for fixed in rest[:-1])
    return first + middle + (b"[^/]*" + rest[-1] if rest else b"")


def _one_byte(token: bytes) -> bytes:
    if token in (b"[", b"\\"):
        return _NOTHING
    if token == b"?":
        return b"[^/]"
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    negated, members = token[1:2] in b"!^", b""
    for match in _IN_BRACKETS.finditer(token[1 + negated : -1]):
        if match[2]:
            low, high = match[2][-1], (match[3] or match[2])[-1]
            members += rb"\x%02x-\x%02x" % (low, max(low, high))
        elif match[1] in _CLASSES:
            members += _CLASSES[match[1]]
        else:
            return _NOTHING
    return b"(?!/)[%b%b]" % (b"^" * negated, members)
