"""What all who ask Ray's dashboard have in common."""

from __future__ import annotations


def dashboard_headers(token: str | None, token_header: str = "Authorization") -> dict[str, str]:
    bearer = {token_header: f"Bearer {token}"} if token else {}
    return {"User-Agent": "rayinfra", **bearer}  # without an agent, Ray 2.46 answers 500
