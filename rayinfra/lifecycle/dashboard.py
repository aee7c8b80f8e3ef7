"""What all who ask Ray's dashboard have in common."""

from __future__ import annotations

import re

_SHORTENED_INPUT = re.compile(r", input_value=.*\.\.\..*?(?=, input_type=|$)", re.MULTILINE)


def dashboard_headers(token: str | None, token_header: str = "Authorization") -> dict[str, str]:
    bearer = {token_header: f"Bearer {token}"} if token else {}
    return {"User-Agent": "rayinfra", **bearer}  # without an agent, Ray 2.46 answers 500


def without_shortened_input(refusal: str) -> str:
    """Ray quotes both ends of what it refuses. No masking would find that part of a secret."""
    return _SHORTENED_INPUT.sub("", refusal)
