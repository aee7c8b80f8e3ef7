"""How Ray's autoscaler sees a local cluster. It edits the store; the supervisor does the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ray.autoscaler import tags
from ray.autoscaler.node_provider import NodeProvider

from rayinfra_local import specs
from rayinfra_local.database import Database
from rayinfra_local.folder import Folder
from rayinfra_local.statuses import ENDING, HEAD, UP, ClusterState, Node, editing_cluster


class StoredNodes(NodeProvider):  # type: ignore[misc]
    def __init__(self, provider_config: Mapping[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._database = Database(Folder(Path(provider_config["folder"])))
        self._uid = provider_config["uid"]
        self._listed: dict[str, Node] = {}

    def non_terminated_nodes(self, tag_filters: Mapping[str, str]) -> list[str]:
        cluster = self._database.find(self._uid)
        nodes = ClusterState.of(cluster).nodes if cluster else []
        self._listed = {node.id: node for node in nodes if node.phase != ENDING}
        return list(self._listed)

    def is_running(self, node_id: str) -> bool:
        return self._listed[node_id].phase == UP

    def node_tags(self, node_id: str) -> dict[str, str]:
        group = self._listed[node_id].group
        kind = tags.NODE_KIND_HEAD if group == HEAD else tags.NODE_KIND_WORKER
        return {tags.TAG_RAY_NODE_KIND: kind, tags.TAG_RAY_USER_NODE_TYPE: group}

    def create_node(self, node_config: Any, node_tags: Mapping[str, str], count: int) -> None:
        name = node_tags[tags.TAG_RAY_USER_NODE_TYPE]
        with editing_cluster(self._database, self.cluster_name, self._uid) as (cluster, state):
            group = specs.groups(cluster.body)[name]
            if len(state.members(name)) + count > group["max_replicas"] * group["num_hosts"]:
                raise ValueError(f"group {name} has no room for {count} more")
            state.nodes += [Node(name) for _ in range(count)]
            state.recount(cluster.body, name)

    def terminate_nodes(self, node_ids: Sequence[str]) -> None:
        with editing_cluster(self._database, self.cluster_name, self._uid) as (cluster, state):
            for node in state.nodes:
                if node.id in node_ids and node.group != HEAD and node.phase != ENDING:
                    node.phase = ENDING
                    state.recount(cluster.body, node.group)
