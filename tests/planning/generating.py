"""Seeded stacks, and edits of them."""

import random

from rayinfra import Cluster, ClusterSpec, Job, SharedCluster, WorkerGroup
from tests.planning.declare import IMAGE, NEW_IMAGE, config, manifest

_KINDS = ("config", "secret", "cluster", "cluster", "shared", "job", "job", "job")
# The values that each choice can take.
_CHOICES = {
    "value": ("1", "2", ""),
    "extra": (False, True),
    "immutable": (False, False, True),
    "labels": ({}, {"team": "a"}, {"team": "b", "tier": ""}),
    "image": (IMAGE, IMAGE, NEW_IMAGE),
    "groups": ("", "a", "ab", "ba", "bc"),
    "elastic": (False, True),
    "size": (0, 1, 3),
    "memory": ("1Gi", "1024Mi", "2Gi"),
    "ttl": (None, "1h", "2h"),
    "on": (0, 1, 2),
}


class Generator:
    """`overrides` go into every cluster and job."""

    def __init__(self, seed, overrides=None):
        self._random, self._overrides = random.Random(seed), overrides or {}
        self._nodes, self._made, self._gate = [], 0, None
        for _ in range(self._random.randint(3, 9)):
            self._add()

    def edit(self):
        for _ in range(self._random.randint(1, 5)):
            self._random.choice([self._add, self._remove, self._move, *[self._change] * 5])()

    def wait_for(self, gate, chance):
        """From now on, about half of the resources depend on `gate`."""
        self._gate = gate
        for node in self._nodes:
            node["gated"] = chance.random() < 0.5

    def resources(self):
        built = {}
        for node in self._nodes:
            needs = [built[name] for name in node["needs"] if name in built]
            needs += [self._gate] * node.get("gated", False)
            built[node["name"]] = self._build(node, needs, list(built.values()))
        # Now and then a resource is held only by what refers to it.
        return [r for r in built.values() if not isinstance(r, SharedCluster) or r.labels] or [
            config()
        ]

    def _add(self):
        self._made += 1
        node = {key: self._random.choice(values) for key, values in _CHOICES.items()}
        node.update(name=f"r{self._made}", kind=self._random.choice(_KINDS))
        self._place(node)

    def _place(self, node):
        """A node depends only on earlier ones, so moving it can reverse an edge."""
        self._nodes.insert(self._random.randint(0, len(self._nodes)), node)
        node["needs"] = [n["name"] for n in self._nodes if self._random.random() < 0.4]

    def _remove(self):
        if len(self._nodes) > 1:
            self._nodes.remove(self._random.choice(self._nodes))

    def _move(self):
        self._place(self._nodes.pop(self._random.randrange(len(self._nodes))))

    def _change(self):
        node = self._random.choice(self._nodes)
        for key in self._random.sample(sorted(_CHOICES), 3):
            node[key] = self._random.choice(_CHOICES[key])

    def _spec(self, node):
        sizes = {"replicas": node["size"]}
        if node["elastic"]:
            sizes = {"min_replicas": node["size"], "max_replicas": 4 + node["size"]}
        return ClusterSpec(
            image=node["image"],
            workers=[WorkerGroup(name, memory=node["memory"], **sizes) for name in node["groups"]],
            env={"EXTRA": node["value"]} if node["extra"] else {},
            overrides=self._overrides,
        )

    def _build(self, node, needs, earlier):
        name, common = node["name"], {"depends_on": needs, "labels": node["labels"]}
        data = {"key": node["value"], **({"extra": "1"} if node["extra"] else {})}
        immutable = {"immutable": True} if node["immutable"] else {}
        if node["kind"] == "config":
            return manifest("ConfigMap", name, {"data": data, **immutable}, **common)
        if node["kind"] == "secret":
            return manifest("Secret", name, {"stringData": data, **immutable}, **common)
        if node["kind"] == "cluster":
            return Cluster(name, self._spec(node), idle_ttl=node["ttl"], **common)
        if node["kind"] == "shared":
            return SharedCluster(name, self._spec(node), idle_ttl=node["ttl"] or "5m", **common)
        places = [self._spec(node), *(r for r in earlier if isinstance(r, Cluster | SharedCluster))]
        return Job(
            name,
            f"echo {node['value']}",
            cluster=places[-node["on"] % len(places)],
            timeout=node["ttl"],
            overrides=self._overrides,
            **common,
        )
