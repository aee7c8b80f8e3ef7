"""What Ray says of a job's end, made fit to store and to show."""

from __future__ import annotations

import re
from collections.abc import Iterable

SENSITIVE = "(sensitive)"
# Masking shorter values, such as "1" or "true", would garble every message.
SHORTEST_MASKED = 8
_FIRST_CHARACTERS, _LAST_CHARACTERS = 300, 1700
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]{1,500}@")
# As resources/output_collector.py reports them.
_REFUSED, _BAD_OUTPUTS = "exit code 86", re.compile(r"^rayinfra: (its outputs .*)", re.MULTILINE)


def cause(message: str, secrets: Iterable[str] = ()) -> str:
    """Without the log that Ray appends, which is kept anyway. A long one has its cause last."""
    message, _, log = message.partition(", last available logs")
    if message.endswith(_REFUSED) and (reasons := _BAD_OUTPUTS.findall(log)):
        message = reasons[-1]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_MASKED:
            message = message.replace(secret, SENSITIVE)
    message = _URL_CREDENTIALS.sub(f"{SENSITIVE}@", message).strip()
    if len(message) <= _FIRST_CHARACTERS + _LAST_CHARACTERS:
        return message
    # Cut between words, or half of a secret would be left that no later masking could find.
    first = message[:_FIRST_CHARACTERS].rsplit(None, 1)[0].partition("\n")[0]
    last = message[-_LAST_CHARACTERS:]
    return first + "\n...\n" + last.split("\n" if "\n" in last else None, 1)[-1]
