"""The file from which Ray's autoscaler reads a cluster's groups and bounds, on every pass."""

from __future__ import annotations

import json
from typing import Any

from rayinfra.provider import Body
from rayinfra_local import specs, start_options
from rayinfra_local.database import Row
from rayinfra_local.folder import Folder, write_whole
from rayinfra_local.statuses import HEAD, Node

_REQUIRED_BUT_UNUSED = (
    "cluster_synced_files", "setup_commands", "head_setup_commands", "worker_setup_commands",
)  # fmt: skip


def write(folder: Folder, cluster: Row, head: Node) -> bool:
    """Bring the file up to date. False if the cluster does not autoscale."""
    if not cluster.body.get("autoscaling"):
        return False
    path, text = head.files.autoscaling, json.dumps(_config(folder, cluster))
    if not path.exists() or path.read_text() != text:
        write_whole(path, text)
    return True


def _config(folder: Folder, cluster: Row) -> dict[str, Any]:
    types = {name: _node_type(group) for name, group in specs.groups(cluster.body).items()}
    return {
        "cluster_name": cluster.name,
        "provider": {
            "type": "external",
            "module": "rayinfra_local.inside_ray.node_provider.StoredNodes",
            "folder": str(folder.path),
            "uid": cluster.uid,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": HEAD,
        "available_node_types": {HEAD: _node_type(cluster.body.get("head") or {}), **types},
        "max_workers": sum(node_type["max_workers"] for node_type in types.values()),
        # KubeRay's defaults.
        "idle_timeout_minutes": 1,
        "upscaling_speed": 1000,
        **{key: [] for key in _REQUIRED_BUT_UNUSED},
    }


def _node_type(role: Body) -> dict[str, Any]:
    hosts, idle_timeout = role.get("num_hosts", 1), role.get("idle_timeout")
    return {
        "node_config": {},
        "resources": start_options.ray_resources(role),
        "labels": start_options.ray_labels(role),
        "min_workers": role.get("min_replicas", 0) * hosts,
        "max_workers": role.get("max_replicas", 0) * hosts,
        **({} if idle_timeout is None else {"idle_timeout_s": idle_timeout}),
    }
