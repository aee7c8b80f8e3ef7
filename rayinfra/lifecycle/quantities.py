"""Kubernetes' quantities."""

import re
from decimal import Decimal
from functools import lru_cache

_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,2}))?")
_SUFFIXES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Decimal:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f'{text!r} is not a quantity. Write it like 2, "500m" or "8Gi".')
    number, suffix, exponent = match.groups()
    return Decimal(number).scaleb(int(exponent or 0)) * _SUFFIXES[suffix or " "]


def is_gpu(resource: str) -> bool:
    return resource.endswith("gpu") or resource.startswith("nvidia.com/mig-")
