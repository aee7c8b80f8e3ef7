"""Hourly rates, and what demand costs at them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from attrs import frozen

from rayinfra.capacity.amounts import ZERO, listing
from rayinfra.capacity.demand import Demand, Pod, Size
from rayinfra.lifecycle.quantities import is_gpu

PRICES = "rayinfra-prices"
# KubeRay's default for a group's most replicas.
_UNBOUNDED = 2**31 - 1
_KEY = re.compile(r"cpu|memory|gpu|gpu\..+")
_RATE = re.compile(r"(\d{1,12}\.?\d*|\.\d+)([eE]-?\d)?", re.ASCII)
_CURRENCY = re.compile(r"\S.{0,15}")


@frozen
class Cost:
    """By the hour. Both ends are None if nothing has a rate, and `max` alone if it has no bound."""

    min: Decimal | None
    max: Decimal | None
    # What has no rate, and so is not in the figures.
    unpriced: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        least, most = (None if n is None else float(round(n, 6)) for n in (self.min, self.max))
        return {"min": least, "max": most, "unpriced": list(self.unpriced)}


@frozen
class Prices:
    # A damaged rate is None, so that no other takes its place.
    rates: Mapping[str, Decimal | None]
    currency: str = ""
    problems: tuple[str, ...] = ()

    @classmethod
    def read(cls, data: Mapping[str, str]) -> Prices:
        rates: dict[str, Decimal | None] = {}
        currency, problems = "", []
        for key, text in sorted(data.items()):
            text = text.removeprefix("\ufeff").strip()
            if key == "currency" and _CURRENCY.fullmatch(text):
                currency = text
            elif key == "currency":
                problems.append(f'{key} is {text[:20]!r}. Write it like "USD".')
            elif not _KEY.fullmatch(key):
                problems.append(f"{key} is none of cpu, memory, gpu, gpu.TYPE and currency.")
            elif _RATE.fullmatch(text):
                rates[key] = Decimal(text)
            else:
                rates[key] = None
                problems.append(f'{key} is {text[:20]!r}, which is no rate. Write it like "0.04".')
        return cls(rates, currency, tuple(f"ConfigMap {PRICES}: {text}" for text in problems))

    def of_pod(self, pod: Pod) -> Iterator[tuple[str, Decimal | None]]:
        """Each thing that it requests, and the cost of that."""
        requests = {name: amount for name, amount in pod.total("requests").items() if amount}
        if not requests:
            yield "pods without requests", None
        for name, amount in requests.items():
            key = self._gpu_key(pod) if is_gpu(name) else name
            rate = self.rates.get(key)
            yield key, None if rate is None else rate * amount / (2**30 if name == "memory" else 1)

    def _gpu_key(self, pod: Pod) -> str:
        """Of several types that the pod may get, the dearest."""
        types = [
            key
            for placement in pod.placements
            for requirement in placement
            for value in requirement.values
            if requirement.operator == "In" and (key := f"gpu.{value}") in self.rates
        ]
        return max(types, key=lambda key: self.rates[key] or ZERO, default="gpu")

    def figures(self, cost: Cost) -> str:
        if cost.min is None:
            return "unpriced"
        if cost.max is None:
            return f"at least {_money(cost.min)}"
        return " to ".join(dict.fromkeys([_money(cost.min), _money(cost.max)]))

    @property
    def unit(self) -> str:
        return f"{self.currency} an hour".lstrip()

    def format(self, cost: Cost) -> str:
        if cost.min is None:
            return "unpriced"
        rest = f" (unpriced: {listing(cost.unpriced)})" if cost.unpriced else ""
        return f"{self.figures(cost)} {self.unit}{rest}"


def _money(amount: Decimal) -> str:
    """What costs anything never shows as 0.00."""
    whole, _, part = f"{amount:,.{max(2, 1 - amount.adjusted())}f}".partition(".")
    return f"{whole}.{part.rstrip('0'):0<2}"


def price(demands: Iterable[Demand], prices: Prices, now: bool = False) -> Cost:
    """From their least size to their most; with `now`, at the size that they have."""
    sizes: tuple[Size, Size] = ("count", "count") if now else ("least", "most")
    least = most = ZERO
    priced = unbounded = False
    unpriced = set()
    for demand in demands:
        if demand.objects.get("requests.storage"):
            unpriced.add("storage")
        for pods in demand.all_pods():
            fewest, greatest = (getattr(pods, size) for size in sizes)
            for key, each in prices.of_pod(pods.pod) if greatest else ():
                if each is None:
                    unpriced.add(key)
                    continue
                least, most, priced = least + each * fewest, most + each * greatest, True
                unbounded |= greatest >= _UNBOUNDED
    if unpriced and not priced:
        return Cost(None, None, tuple(sorted(unpriced)))
    return Cost(least, None if unbounded else most, tuple(sorted(unpriced)))
