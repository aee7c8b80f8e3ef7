"""Which replicas an edit restarts, and so which kind of rollout it takes."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any

from attrs import frozen

from rayinfra.capacity.amounts import listing
from rayinfra.kinds.service.serve_config import APP, DEPLOYMENTS, OPTIONS, Tree, changes, leaves
from rayinfra.resources.serve_options import Release

# By application and deployment: the options that Serve reported, those of the code included.
Deployments = Mapping[str, Mapping[str, Mapping[str, Any]]]

SIZE_OPTIONS = ("num_replicas", "max_surge_percent", "rolling_update_percentage")
_READ_AT_START = (
    *("controller_options", "grpc_options", "http_options", "proxy_location", "tracing_config"),
)
_OF_THE_ACTOR = (
    *("gang_scheduling_config", "max_replicas_per_node", "placement_group_bundle_label_selector"),
    *("placement_group_bundles", "placement_group_strategy", "ray_actor_options"),
)
_FIRST_RAY_THAT_RESTORES_OPTIONS = (2, 60)
_USUAL_SHARE = 0.2


class Rollout(StrEnum):
    """From the least to the most disruptive."""

    NONE = "none"
    RESTART = "restart"
    NEW_CLUSTER = "new_cluster"
    OUTAGE = "outage"


@frozen
class Verdict:
    rollout: Rollout = Rollout.NONE
    # For the plan, in words.
    cause: str = ""
    new_cluster: bool = False


def judge(
    before: Tree,
    after: Tree,
    cluster_causes: Sequence[str],
    ends_workers: bool,
    in_place: bool,
    known: Deployments,
    ray: Release | None,
) -> Verdict:
    """`before` and `after` are Serve's config, by name. `cluster_causes` take a new cluster."""
    causes = [*cluster_causes, *_needing_a_new_serve(before, after, ray)]
    restarts = list(_restarts(before, after, known))
    names = [f"{name} of {app}" if name else f"all of {app}" for app, name in restarts]
    if causes:
        rollout = Rollout.OUTAGE if in_place else Rollout.NEW_CLUSTER
        return Verdict(rollout, f"{listing(causes)} cannot change in place", True)
    if ends_workers or (restarts and not in_place):
        cause = f"it restarts {listing(names)}" if restarts else "it ends workers that run"
        return Verdict(Rollout.OUTAGE if in_place else Rollout.NEW_CLUSTER, cause, not in_place)
    down = [
        words
        for words, (app, name) in zip(names, restarts, strict=True)
        if _goes_down(*(_options(tree, app, name, known) for tree in (before, after)))
    ]
    if down:
        return Verdict(Rollout.OUTAGE, f"{listing(down)} stops before its replacement is up")
    return Verdict(Rollout.RESTART, ", ".join(names)) if restarts else Verdict()


def _needing_a_new_serve(before: Tree, after: Tree, ray: Release | None) -> Iterator[str]:
    for key in _READ_AT_START:
        if any(changes(*({key: tree[OPTIONS].get(key) or {}} for tree in (before, after)))):
            yield f"{OPTIONS}.{key}"
    if ray is not None and ray >= _FIRST_RAY_THAT_RESTORES_OPTIONS:
        return
    for app in before[APP].keys() & after[APP].keys():
        old, new = before[APP][app], after[APP][app]
        for name, options in old[DEPLOYMENTS].items() if _build(old) == _build(new) else ():
            for key in sorted(options.keys() - new[DEPLOYMENTS].get(name, {}).keys()):
                yield f"the removal of {name}'s {key} (Ray before 2.60 keeps it)"


def _build(app: Tree) -> Tree:
    """Serve builds an application anew when any of this changes: its `get_app_code_version`."""
    deployments = app[DEPLOYMENTS].values()

    def each(key: str) -> list[Any]:
        return [options[key] for options in deployments if options.get(key) is not None]

    return {
        **{k: app.get(k) for k in ("import_path", "runtime_env", "args", "autoscaling_policy")},
        "policies": [scaling.get("policy") for scaling in each("autoscaling_config")],
        **{key: each(key) for key in ("request_router_config", "deployment_actors")},
        # It hashes JSON, in which 1, 1.0 and true all differ.
        "types": sorted((path, type(value).__name__) for path, value in leaves(app["args"])),
    }


def _restarts(before: Tree, after: Tree, known: Deployments) -> Iterator[tuple[str, str]]:
    """Applications and their deployments. No name stands for those that only the code knows."""
    for app in sorted(before[APP].keys() & after[APP].keys()):
        old, new = before[APP][app], after[APP][app]
        if _build(old) != _build(new):
            yield from ((app, name) for name in known.get(app) or [""])
            continue
        for name in {**new[DEPLOYMENTS], **old[DEPLOYMENTS]}:
            one, other = (each[DEPLOYMENTS].get(name, {}) for each in (old, new))
            if any(one.get(key) != other.get(key) for key in _OF_THE_ACTOR):
                yield app, name


def _options(tree: Tree, app: str, name: str, known: Deployments) -> Mapping[str, Any]:
    declared = tree[APP][app][DEPLOYMENTS].get(name, {})
    return {**known.get(app, {}).get(name, {}), **sizes(declared)}


def sizes(options: Mapping[str, Any]) -> dict[str, Any]:
    """What decides an outage. An autoscaled deployment counts at its least."""
    found = {key: options[key] for key in SIZE_OPTIONS if options.get(key) is not None}
    if (scaling := options.get("autoscaling_config")) or found.get("num_replicas") == "auto":
        found["num_replicas"] = (scaling or {}).get("min_replicas") or 1
    return found


def _goes_down(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Without a surge, Serve first stops a share of the replicas, and at least one."""
    old, new = before.get("num_replicas", 1), after.get("num_replicas", 1)
    stopped = max(int(after.get("rolling_update_percentage", _USUAL_SHARE) * new), 1)
    return not after.get("max_surge_percent") and stopped >= min(old, new)
