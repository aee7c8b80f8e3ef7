"""YAML and JSON, read as kubectl reads them, within limits. No message quotes a value."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from rayinfra.provider import DeclarationError
from rayinfra_kuberay import placeholders

MOST_BYTES, MOST_VALUES, MOST_LEVELS = 8 * 2**20, 250_000, 64

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_WORDS = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_SPACE = re.compile(r"\s*")
_MERGE = object()
_SLIPS = {
    r" *\t": "is indented with a tab, which YAML forbids. Use spaces.",
    r"```": "is a Markdown fence. Remove it, and the closing one.",
    r"[^:#]*?:?\xa0": "has a non-breaking space. Use an ordinary one.",
}
_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep, which is the limit."
_TOO_MUCH = (
    f"with its aliases expanded, it is above the limit of {MOST_VALUES:,} values or "
    f"{MOST_BYTES // 2**20} MiB. Import it in parts."
)


def decode(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise DeclarationError(
            f"it is larger than the limit of {MOST_BYTES // 2**20} MiB. Import it in parts."
        )
    try:
        # JSON's rules for telling UTF-8, UTF-16 and UTF-32 apart are YAML's too.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DeclarationError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def parse(text: str) -> tuple[list[Any], list[str]]:
    """The documents in a text, and notes on what was ambiguous."""
    # Files that were joined keep their byte-order marks.
    text = re.sub(r"(?m)^\ufeff", "", text)
    if text.lstrip()[:1] in ("{", "["):
        try:
            return _Json().read(text)
        except json.JSONDecodeError:
            pass  # YAML can begin like that too
    reader = _Yaml(text)
    try:
        return list(reader.documents()), reader.notes
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has its own limit
            raise DeclarationError(_TOO_DEEP) from None
        marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
        raise reader.refusal(f"is not valid YAML: {error.problem}. Mend it.", *marks) from None
    except (yaml.YAMLError, UnicodeError):
        raise DeclarationError("it has control characters, so it is not YAML or JSON.") from None


def _twice(key: str) -> str:
    return f"the key {key!r} is there twice (a duplicate). The last one counts, as with kubectl."


def _number(value: float) -> int | float:
    """kubectl sends JSON, in which 2.0 is 2."""
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def _plain(text: str) -> Any:
    """An unquoted scalar. Unlike Python's YAML, kubectl's has y and 1e3, but no 1:30 or dates."""
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = text.replace("_", "")
    if text[0] not in "+-.0123456789" or len(digits) > 300:
        return text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return _number(float(digits))
    return text


class _Json:
    def __init__(self) -> None:
        self._notes: list[str] = []
        self._values = 0

    def read(self, text: str) -> tuple[list[Any], list[str]]:
        decoder = json.JSONDecoder(
            object_pairs_hook=self._object, parse_float=_plain, parse_int=_plain, parse_constant=str
        )
        documents, position, text = [], 0, text.strip()
        while position < len(text):
            try:
                document, position = decoder.raw_decode(text, position)
            except RecursionError:
                raise DeclarationError(_TOO_DEEP) from None
            self._measure(document, 0)
            documents.append(document)
            position = gap.end() if (gap := _SPACE.match(text, position)) else position
        return documents, self._notes

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries:
                self._notes.append(_twice(key))
            entries[key] = value
        return entries

    def _measure(self, value: Any, level: int) -> None:
        self._values += 1
        if level > MOST_LEVELS or self._values > MOST_VALUES:
            raise DeclarationError(_TOO_DEEP if level > MOST_LEVELS else _TOO_MUCH)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._measure(item, level + 1)


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


class _Yaml:
    """Builds values from the parser's events, so that it can stop as soon as a limit is passed."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0
        self.notes: list[str] = []

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), 0)

    def refusal(self, problem: str, *numbers: int) -> DeclarationError:
        lines = self._text.splitlines()
        for number in numbers:
            line = "".join(lines[number : number + 1])
            if cause := placeholders.cause_in(line, may_be_secret=True):
                return DeclarationError(f"line {number + 1} {cause}")
        for number, line in enumerate(lines[: max(numbers, default=0)]):
            if line.lstrip().startswith(("{{-", "{%")) or line.startswith("{{"):
                return DeclarationError(f"line {number + 1} {placeholders.TEMPLATE}")
        # The parser notices some of these only on the next line.
        for number in (numbers[0], numbers[0] - 1) if numbers else ():
            for pattern, slip in _SLIPS.items():
                if re.match(pattern, "".join(lines[number : number + 1])):
                    return DeclarationError(f"line {number + 1} {slip}")
        return DeclarationError(f"line {numbers[0] + 1} {problem}" if numbers else f"it {problem}")

    def _count(self, values: int, characters: int, level: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, level)
        if level > MOST_LEVELS:
            raise DeclarationError(_TOO_DEEP)
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            raise DeclarationError(_TOO_MUCH)

    def _node(self, event: Any, level: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            known = self._anchors.get(str(event.anchor))
            if known is None:
                raise self.refusal(
                    "has an alias (*) with no finished anchor (&) before it in its document. "
                    "If it is text, put it in quotes.",
                    _line(event),
                )
            self._count(known.values, known.characters, level + known.height)
            return known.value
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = level
        self._count(1, len(getattr(event, "value", "")), level)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(level + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, level + 1) for item in self._until_end()]
        else:
            value = self._scalar(event)
        if event.anchor:
            sizes = self._values - values, self._characters - characters, self._deepest - level
            self._anchors[event.anchor] = _Anchored(value, *sizes)
        self._deepest = max(self._deepest, deepest)
        return value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _scalar(self, event: Any) -> Any:
        tag = (event.tag or "").removeprefix(_TAG)
        if tag == "binary":
            try:
                return base64.b64decode(event.value).decode()
            except ValueError:
                raise self.refusal("has a !!binary that is not text.", _line(event)) from None
        if tag not in ("int", "float", "bool", "null") and (tag or event.style):
            return event.value
        value = _plain(event.value)
        if value is math.nan:
            raise self.refusal("has a number that is not finite. Put it in quotes.", _line(event))
        return value

    def _mapping(self, level: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        written = set()
        for event in self._until_end():
            merges = isinstance(event, yaml.ScalarEvent) and event.value == "<<" and not event.style
            key = _MERGE if merges else self._node(event, level)
            if key is None or isinstance(key, dict | list):
                raise self.refusal("has a key that is not text. Put it in quotes.", _line(event))
            value = self._node(next(self._events), level)
            if key is not _MERGE:
                name = key if isinstance(key, str) else json.dumps(key)
                if name in written:
                    self.notes.append(f"line {_line(event) + 1}: {_twice(name)}")
                written.add(name)
                entries[name] = value
                continue
            # For kubectl, a merge also replaces the keys that stand before it.
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.refusal("merges (<<) something that is no mapping.", _line(event))
                entries.update(source)
        return entries


def _line(event: Any) -> int:
    return int(event.start_mark.line)
