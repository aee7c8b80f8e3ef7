"""Small manifests, and the way from one to a stack."""

import json
from pathlib import Path

import yaml

from rayinfra_kuberay import import_text
from tests.support.specs import IMAGE

MANIFESTS = Path(__file__).parent / "manifests"


def template(container=None, **pod):
    return {"spec": {"containers": [{"name": "ray", "image": IMAGE, **(container or {})}], **pod}}


def group(**fields):
    return {"groupName": "cpu", "template": template(), **fields}


def cluster_spec(container=None, pod=None, head=None, **fields):
    head = {"template": template(container, **(pod or {})), **(head or {})}
    return {"headGroupSpec": head, **fields}


def manifest(kind, spec, **metadata):
    metadata = {"name": "demo", **metadata}
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def cluster(metadata=None, **fields):
    return manifest("RayCluster", cluster_spec(**fields), **(metadata or {}))


def job(metadata=None, **fields):
    own = {} if "clusterSelector" in fields else {"rayClusterSpec": cluster_spec()}
    return manifest("RayJob", {"entrypoint": "python go.py", **own, **fields}, **(metadata or {}))


def config_map(data, **metadata):
    metadata = {"name": "settings", **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def rule(policy, after=0, **condition):
    return {"policy": policy, "condition": {**condition, "ttlSeconds": after}}


def imported(*bodies, **options):
    return import_text("\n".join(map(json.dumps, bodies)), **options)


def stack_of(stack_file):
    variables = {}
    exec(stack_file.text, variables)
    return variables["stack"]


def resource_of(*bodies):
    return stack_of(imported(*bodies)).resources[-1]


def rendered(stack_file):
    return list(yaml.safe_load_all(stack_of(stack_file).render()))
