"""Short ways to declare resources, and to read a plan."""

from rayinfra import Cluster, ClusterSpec, Job, Manifest, WorkerGroup

IMAGE, NEW_IMAGE = "rayproject/ray:2.61.0", "rayproject/ray:2.61.0-py312"


def spec(*groups, **arguments):
    return ClusterSpec(**{"image": IMAGE, "workers": groups, **arguments})


def fixed(name="a", replicas=2, **arguments):
    return WorkerGroup(name, replicas=replicas, **arguments)


def elastic(name="a", least=0, most=8, **arguments):
    return WorkerGroup(name, min_replicas=least, max_replicas=most, **arguments)


def cluster(*groups, name="c", shape=None, **arguments):
    """`shape` holds the arguments of its spec."""
    return Cluster(name, spec(*groups, **(shape or {})), **arguments)


def job(name="j", entrypoint="python run.py", on=None, **arguments):
    return Job(name, entrypoint, cluster=on or spec(), **arguments)


def manifest(kind, name, content, api_version="v1", **arguments):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}
    return Manifest(body, **arguments)


def config(name="settings", data=None, **arguments):
    return manifest("ConfigMap", name, {"data": data or {"key": "value"}}, **arguments)


def actions(plan):
    return {change.address: str(change.action) for change in plan.changes}


def effects(plan):
    return {field.name: field.effect.value for change in plan.changes for field in change.fields}
