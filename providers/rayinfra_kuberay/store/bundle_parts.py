"""The Secrets that hold a bundle, each below Kubernetes' limit of 1 MiB."""

from __future__ import annotations

PART_BYTES = 1_000_000
PART_KEY = "part"


def part_names(bundle: str, size: int) -> list[str]:
    return [f"{bundle}-{index}" for index in range(max(1, -(-size // PART_BYTES)))]
