"""Amounts by resource name: adding them up, and writing them out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal

from rayinfra.lifecycle.quantities import is_gpu, parse_quantity

Amounts = Mapping[str, Decimal]

ZERO = Decimal(0)
_BYTES = ("memory", "storage", "hugepages-")
_BYTE_UNITS = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}


def read_amounts(quantities: object) -> dict[str, Decimal]:
    """What is no quantity is left out: refusing it is the server's part."""
    found = {}
    for name, quantity in quantities.items() if isinstance(quantities, Mapping) else ():
        try:
            found[name] = parse_quantity(str(quantity))
        except ValueError:
            continue
    return found


def added(parts: Iterable[Amounts]) -> dict[str, Decimal]:
    total: dict[str, Decimal] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, ZERO) + amount
    return total


def times(amounts: Amounts, count: int) -> dict[str, Decimal]:
    return {name: amount * count for name, amount in amounts.items()}


def largest(first: Amounts, second: Amounts) -> dict[str, Decimal]:
    return {
        name: max(first.get(name, ZERO), second.get(name, ZERO)) for name in {**first, **second}
    }


def beyond(amounts: Amounts, others: Amounts) -> dict[str, Decimal]:
    """By how much each amount is above the other's."""
    return {name: max(ZERO, amount - others.get(name, ZERO)) for name, amount in amounts.items()}


def number(amount: Decimal) -> float:
    """For JSON."""
    return int(amount) if amount == int(amount) else float(amount)


def figure(resource: str, amount: Decimal) -> str:
    """An amount as Kubernetes' users write it: "1.5", "8Gi"."""
    unit = ""
    if any(word in resource.rpartition("/")[2] for word in _BYTES) and "count/" not in resource:
        unit = next((unit for unit, size in _BYTE_UNITS.items() if amount >= size), "")
    return f"{amount / _BYTE_UNITS.get(unit, 1):.3f}".rstrip("0").rstrip(".") + unit


def phrase(resource: str, amount: Decimal) -> str:
    """An amount with its resource: "2 CPUs", "8Gi of memory", "4 google.com/tpu"."""
    text = figure(resource, amount)
    if noun := {"cpu": "CPU", "gpu": "GPU", "nvidia.com/gpu": "GPU"}.get(resource):
        return f"{text} {noun}{'' if amount == 1 else 's'}"
    return f"{text} {'' if text[-1].isdigit() else 'of '}{resource}"


def listing(items: Iterable[str], most: int = 5) -> str:
    """As in a sentence: "a, b and c"."""
    found = list(items)
    if len(found) > most:
        found = [*found[: most - 1], f"{len(found) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(found[:-1]), *found[-1:]]))


def describe(amounts: Amounts) -> str:
    """All that is not zero, the usual resources first: "4 CPUs, 16Gi of memory and 1 GPU"."""
    names = sorted(amounts, key=lambda n: (n != "cpu", n != "memory", not is_gpu(n), n))
    return listing((phrase(name, amounts[name]) for name in names if amounts[name]), len(names))
