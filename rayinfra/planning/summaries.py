"""What is to be created, in a few lines."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from rayinfra.resources.clusters import ClusterSpec, autoscales
from rayinfra.resources.pods import GPU_RESOURCE, Role, bounds, sizes
from rayinfra.resources.units import amount

_MAIN_FIELD = re.compile(r"\.(image|replicas|requests\..+|port)$")
_SAID_ELSEWHERE = re.compile(r"(labels|annotations|metadata)\.|(apiVersion|kind)$")
_MOST_FIELDS = 8


def plural(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'' if count == 1 else 's'}"


def of_role(role: Role) -> str:
    requests, limits = sizes(role)
    parts = []
    for name, quantity in {**limits, **requests}.items():
        if name in ("cpu", GPU_RESOURCE):
            parts.append(plural(float(amount(quantity)), "CPU" if name == "cpu" else "GPU"))
        else:
            parts.append(str(quantity) if name == "memory" else f"{quantity} {name}")
    return ", ".join([*parts, *([role.image] if role.image else [])]) or "no requests"


def of_spec(spec: ClusterSpec) -> dict[str, str]:
    lines = {"image": spec.image} if spec.image else {}
    lines["head"] = of_role(spec.head)
    for group in spec.workers:
        replicas, least, most = bounds(group)
        count = f"{least} to {most}" if autoscales(spec) and least != most else str(replicas)
        hosts = f" x {group.num_hosts} hosts" if group.num_hosts > 1 else ""
        lines[f"workers.{group.name}"] = f"{count}{hosts} x ({of_role(group)})"
    return lines


def of_fields(fields: Mapping[str, Any]) -> dict[str, str]:
    """The main ones of an object's fields: images and sizes first, and then the least nested."""
    names = [name for name in fields if not _SAID_ELSEWHERE.match(name)]
    ranked = sorted(names, key=lambda name: (not _MAIN_FIELD.search(name), name.count(".")))
    main = set(ranked[:_MOST_FIELDS])
    lines = {name: _text(fields[name]) for name in names if name in main}
    if more := len(names) - len(main):
        lines["..."] = plural(more, "more field")
    return lines


def _text(value: Any) -> str:
    """Whole, so that a secret in it can still be recognised."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
