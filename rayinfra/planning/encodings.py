"""Finding a text inside another, also where it is URL-quoted, escaped, in hex or in base64."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote_to_bytes

# Enough for a pull secret: base64 in JSON in base64.
_MOST_LAYERS = 3
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{6,}")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_HEX = re.compile(rb"[0-9A-Fa-f]{8,}")
_ESCAPES = re.compile(rb'(?:\\u[0-9A-Fa-f]{4}|\\["\\/bfnrt])+')


def as_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def spellings(text: str) -> set[str]:
    """The text, and what it usually becomes when it is encoded by itself."""
    data = as_bytes(text)
    encoded = (base64.b64encode(data), base64.urlsafe_b64encode(data), data.hex().encode())
    quoted = (quote(data), quote(data, safe=""), quote_plus(data))
    return {text, json.dumps(text)[1:-1], repr(text)[1:-1], *quoted, *map(bytes.decode, encoded)}


def readings(texts: Iterable[str]) -> bytes:
    """The texts, and all that any part of them decodes to. Encodings vary; decoding does not."""
    found = layer = {b"\0".join(map(as_bytes, texts))}
    for _ in range(_MOST_LAYERS):
        layer = {decoded for data in layer for decoded in _decoded(data)} - found
        found = found | layer
    return b"\0".join(found)


def _decoded(data: bytes) -> Iterator[bytes]:
    if b"%" in data or b"+" in data:
        yield unquote_to_bytes(data)
        yield unquote_to_bytes(data.replace(b"+", b" "))
    yield _ESCAPES.sub(lambda match: as_bytes(json.loads(b'"%b"' % match[0])), data)
    yield data.replace(b"'\"'\"'", b"'")  # as a shell quotes it
    runs = _BASE64.findall(data.translate(_URL_SAFE, b"\r\n"))
    yield b"\0".join(_from_base64(run[start:]) for run in runs for start in range(4))
    runs = _HEX.findall(data)
    yield b"\0".join(_from_hex(run[start:]) for run in runs for start in range(2))


def _from_base64(run: bytes) -> bytes:
    return base64.b64decode(run + b"A" * (-len(run) % 4))


def _from_hex(run: bytes) -> bytes:
    return bytes.fromhex(run[: len(run) // 2 * 2].decode())
