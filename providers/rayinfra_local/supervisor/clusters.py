"""Brings a cluster's nodes in line with its body."""

from __future__ import annotations

import logging
import math
import time

from rayinfra_local import environment, specs
from rayinfra_local.database import Database, Row
from rayinfra_local.statuses import (
    ENDING,
    HEAD,
    STARTING,
    UP,
    WANTED,
    ClusterState,
    Node,
    Trouble,
    editing_cluster,
)
from rayinfra_local.supervisor import autoscaler_config, nodes

_BUSY_SECONDS, _STEADY_SECONDS = 0.05, 0.5
_LONGEST_BACKOFF_SECONDS = 60
# More at once only slow each other down, until Ray's own start-up limits are missed.
_MOST_STARTING = 4

log = logging.getLogger("rayinfra.supervisor")


def step(database: Database, cluster: Row) -> float:
    with editing_cluster(database, cluster.name, cluster.uid) as (cluster, state):
        had_head = any(node.phase == UP for node in state.members(HEAD))
        _observe(cluster, state)
        _resize(cluster, state)
        if had_head != any(node.phase == UP for node in state.members(HEAD)):
            state.head_changed_at = time.time()
        if not cluster.body.get("suspend") and state.ready(cluster.body):
            state.provisioned = True
    if head := state.head:
        autoscaler_config.write(database.folder, cluster, head)
    if ending := [node for node in state.nodes if node.phase == ENDING]:
        _end(database, cluster, ending, gently=head is not None)
        return 0
    if cluster.deleting:
        database.remove(cluster.uid)
        log.info("cluster %s is gone", cluster.name)
        return math.inf
    starting = sum(node.phase == STARTING for node in state.nodes)
    for node in _startable(state)[: max(0, _MOST_STARTING - starting)]:
        _start(database, cluster, node, head)
    if not state.nodes:
        return math.inf
    return _BUSY_SECONDS if starting else _STEADY_SECONDS


def _observe(cluster: Row, state: ClusterState) -> None:
    """Note which nodes have come up, and which have ended."""
    for node in state.nodes:
        if node.phase in (STARTING, UP) and not node.alive:
            _note_end(cluster, state, node)
        elif node.phase == STARTING and (report := nodes.report(node.files.up)) is not None:
            node.phase = UP
            if node.group == HEAD:
                node.address, node.dashboard = report["address"], report["dashboard"]
                node.logs = report["logs"]
            state.troubles.pop(node.group, None)
            log.info("cluster %s: node %s of %s is up", cluster.name, node.id, node.group)


def _note_end(cluster: Row, state: ClusterState, node: Node) -> None:
    was_up, node.phase = node.phase == UP, ENDING
    ending = nodes.report(node.files.ending) or {}
    if was_up and ending.get("drained") and cluster.body.get("autoscaling"):
        state.recount(cluster.body, node.group)
        return
    if not node.pid:
        return  # an earlier supervisor was killed while it started this node
    cause = ending.get("cause") or ("it was killed" if was_up else nodes.last_output(node))
    message = f"ended, and is started again: {cause}" if was_up else f"does not start: {cause}"
    _note_trouble(state, node.group, message, bool(ending.get("fatal")))
    log.info("cluster %s: node %s of %s %s", cluster.name, node.id, node.group, message)


def _note_trouble(state: ClusterState, group: str, message: str, fatal: bool = False) -> None:
    failures = state.troubles[group].failures if group in state.troubles else 0
    backoff = min(2 ** min(failures, 10) - 1, _LONGEST_BACKOFF_SECONDS)
    state.troubles[group] = Trouble(message, fatal, failures + 1, time.time() + backoff)


def _resize(cluster: Row, state: ClusterState) -> None:
    counts = {}
    if not cluster.deleting and not cluster.body.get("suspend"):
        groups = specs.groups(cluster.body)
        counts = {HEAD: range(1, 2)}
        counts |= {name: specs.node_counts(cluster.body, groups[name]) for name in groups}
    if not state.members(HEAD):
        # Workers cannot join another head.
        for node in state.nodes:
            if node.phase != WANTED:
                node.phase = ENDING
    for group in dict.fromkeys([*counts, *(node.group for node in state.nodes)]):
        allowed, members = counts.get(group, range(1)), state.members(group)
        if len(members) not in allowed:
            state.nodes += [Node(group) for _ in range(allowed[-1] - len(members))]
            for node in sorted(members, key=lambda node: node.phase != UP)[allowed[-1] :]:
                node.phase = ENDING
    state.troubles = {g: trouble for g, trouble in state.troubles.items() if state.members(g)}


def _startable(state: ClusterState) -> list[Node]:
    now, has_head = time.time(), state.head is not None
    waiting = {group for group, trouble in state.troubles.items() if trouble.retry_at > now}
    return [
        node
        for node in state.nodes
        if node.phase == WANTED and node.group not in waiting and (has_head or node.group == HEAD)
    ]


def _start(database: Database, cluster: Row, wanted: Node, head: Node | None) -> None:
    role = specs.groups(cluster.body).get(wanted.group) or cluster.body.get("head") or {}
    # The node is stored before it exists, so that no process or folder can be lost track of.
    with editing_cluster(database, cluster.name, cluster.uid) as (_, state):
        node = state.node(wanted.id)
        if node is None or node.phase != WANTED:
            return
        try:
            declared = environment.resolve(database, role)
        except environment.MissingSecret as error:
            state.troubles[node.group] = Trouble(f"waits: {error}")
            return
        if node.group in state.troubles and not state.troubles[node.group].failures:
            del state.troubles[node.group]
        node.phase, node.scratch = STARTING, nodes.scratch_for(node)
    problem = ""
    try:
        nodes.start(database, cluster, node, role, declared, head)
    except OSError as error:
        problem = f"does not start: {error}"
    with editing_cluster(database, cluster.name, cluster.uid) as (_, state):
        if stored := state.node(node.id):
            stored.pid, stored.born = node.pid, node.born
        if problem:
            _note_trouble(state, node.group, problem)


def _end(database: Database, cluster: Row, ending: list[Node], gently: bool) -> None:
    if nodes.end(ending, gently):
        ended = {node.id for node in ending}
        with editing_cluster(database, cluster.name, cluster.uid) as (_, state):
            state.nodes = [node for node in state.nodes if node.id not in ended]
