"""Times are seconds since the epoch on the store's clock, and are shown in UTC."""

from __future__ import annotations

from datetime import datetime, timezone

UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def format_duration(seconds: float, units: int = len(UNIT_SECONDS)) -> str:
    """Write a duration as users declare it, keeping at most `units` of its largest units."""
    left = max(0, round(seconds))
    parts = []
    for unit, size in UNIT_SECONDS.items():
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:units]) or "0s"
