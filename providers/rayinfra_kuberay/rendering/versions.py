"""What depends on a cluster's version of Ray."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra_kuberay.store.objects import dig

OLDEST_RAY = (2, 38)
FIRST_RAY_WITH_TOKENS, FIRST_RAY_DEFAULTING_TO_TOKENS = (2, 52), (2, 61)
_FIRST_RAY_WITH_GROUP_TIMEOUTS, _FIRST_RAY_DEFAULTING_TO_V2 = (2, 40), (2, 47)
UNKNOWN = (0, 0)
_RAY_VERSION = re.compile(r"v?(\d+)\.(\d+)")


def ray_release(spec: Mapping[str, Any]) -> tuple[int, int]:
    """The major and minor number of a rendered spec's Ray, or `UNKNOWN`."""
    match = _RAY_VERSION.match(str(spec.get("rayVersion") or ""))
    return (int(match[1]), int(match[2])) if match else UNKNOWN


def _is_before(spec: Mapping[str, Any], release: tuple[int, int]) -> bool:
    return UNKNOWN < ray_release(spec) < release


def _groups_with(spec: Mapping[str, Any], key: str, usual: Any = None) -> str:
    groups = spec.get("workerGroupSpecs") or ()
    return ", ".join(str(g.get("groupName")) for g in groups if g.get(key, usual) != usual)


def _has_v2(spec: Mapping[str, Any] | None) -> bool:
    return bool(dig(spec, "autoscalerOptions", "version") == "v2")


def takes_autoscaler_v2(spec: Mapping[str, Any], live: Mapping[str, Any] | None) -> bool:
    """Where Ray itself does, where a group's idle timeout needs it, or where it already runs."""
    needed = bool(_groups_with(spec, "idleTimeoutSeconds"))
    return needed or _has_v2(live) or not _is_before(spec, _FIRST_RAY_DEFAULTING_TO_V2)


def warnings(spec: Mapping[str, Any]) -> Iterator[str]:
    ray = f"Ray {spec.get('rayVersion')}"
    if _is_before(spec, OLDEST_RAY):
        yield f"warning: {ray} is older than 2.38, the oldest that rayinfra supports."
    timed = _groups_with(spec, "idleTimeoutSeconds")
    if timed and _is_before(spec, _FIRST_RAY_WITH_GROUP_TIMEOUTS):
        yield (
            f"warning: {ray} ignores the idle_timeout of group {timed}. Use Ray 2.40 or later, or "
            'set one for all groups: overrides={"autoscalerOptions": {"idleTimeoutSeconds": 60}}.'
        )
    multi_host = _groups_with(spec, "numOfHosts", 1)
    if multi_host and _has_v2(spec) and _is_before(spec, _FIRST_RAY_DEFAULTING_TO_V2):
        yield (
            f"warning: with autoscaler v2, {ray} grows group {multi_host} too far, as it has "
            "num_hosts. Use Ray 2.47 or later; or remove each idle_timeout, and set "
            'overrides={"autoscalerOptions": {"version": "v1"}}.'
        )
