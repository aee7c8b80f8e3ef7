"""The options of `ray start` for a node."""

from __future__ import annotations

import json
import math
import os

from rayinfra.provider import Body
from rayinfra_local import specs

LOOPBACK = "127.0.0.1"
# The system picks every port, so that no two clusters can clash.
_EVERY_NODE = {
    "node-ip-address": LOOPBACK,
    "dashboard-agent-listen-port": "0",
    "min-worker-port": "0",
    "max-worker-port": "0",
}
_HEAD = {
    "head": "true",
    "port": "0",
    "include-dashboard": "true",
    "dashboard-host": LOOPBACK,
    "dashboard-port": "0",
    "disable-usage-stats": "true",
}
_FIXED = {
    *_EVERY_NODE, *_HEAD, "address", "autoscaling-config", "block", "no-monitor", "temp-dir",
    "worker-port-list", "ray-debugger-external",
}  # fmt: skip
_RESOURCE_OPTIONS = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}
# Ray's own share of a node's memory, but within bounds that let many clusters fit.
_STORE_SHARE, _LEAST_STORE, _MOST_STORE = 0.3, 80 * 2**20, 2**30


def is_fixed(option: str) -> bool:
    """Whether the provider decides this option, whatever was declared."""
    return option in _FIXED or option.endswith("-port")


def _sized(role: Body) -> dict[str, str]:
    size = specs.amounts(role, "limits", "requests")
    store = min(max(size.get("memory", math.inf) * _STORE_SHARE, _LEAST_STORE), _MOST_STORE)
    options = {
        "num-cpus": math.ceil(size.get("cpu", os.cpu_count() or 1)),
        "num-gpus": math.ceil(size["gpu"]),
        "object-store-memory": int(store),
        **({"memory": int(size["memory"])} if "memory" in size else {}),
        **{k: v for k, v in (role.get("ray_start_params") or {}).items() if not is_fixed(k)},
    }
    return {key: str(value) for key, value in options.items()}


def for_head(role: Body) -> dict[str, str]:
    return {**_sized(role), **_EVERY_NODE, **_HEAD}


def for_worker(role: Body, head_address: str) -> dict[str, str]:
    return {**_sized(role), **_EVERY_NODE, "address": head_address}


def ray_resources(role: Body) -> dict[str, float]:
    """What a node of this role offers to Ray's scheduler."""
    options = _sized(role)
    resources = dict(json.loads(options.get("resources", "{}")))
    for resource, option in _RESOURCE_OPTIONS.items():
        count = options.get(option, "0")
        if not count.isdecimal():
            raise ValueError(f"ray_start_params: {option} must be a whole number, not {count!r}.")
        resources[resource] = int(count)
    return {resource: count for resource, count in resources.items() if count}


def ray_labels(role: Body) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in _sized(role).get("labels", "").split(","))
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}
