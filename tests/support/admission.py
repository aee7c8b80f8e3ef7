"""Mutating admission in one namespace, as a webhook would do it."""

import json
from contextlib import contextmanager

from tests.sandbox.grace_period import API_VERSION
from tests.sandbox.shell import run
from tests.sandbox.waiting import wait_for

_HEAD = "/spec/headGroupSpec/template/spec"
_PODS = "object.spec.headGroupSpec.template.spec"


def _patch(operation, path, value):
    return f"JSONPatch{{op: '{operation}', path: '{path}', value: {value}}}"


def sidecar(position="-"):
    """On creation only, so that a write which lost it would show."""
    container = f"{{'name': dyn('audit'), 'image': dyn({_PODS}.containers[0].image), "
    container += "'command': dyn(['sh', '-c', 'trap exit TERM; sleep 86400 & wait'])}"
    return (
        "rayclusters",
        ["CREATE"],
        "true",
        _patch("add", f"{_HEAD}/containers/{position}", container),
    )


def mirror():
    image = "object.spec.workerGroupSpecs[0].template.spec.containers[0].image"
    return (
        "rayclusters",
        ["CREATE", "UPDATE"],
        f"has(object.spec.workerGroupSpecs) && !{image}.startsWith('registry.invalid/')",
        _patch(
            "replace",
            "/spec/workerGroupSpecs/0/template/spec/containers/0/image",
            f"'registry.invalid/' + {image}",
        ),
    )


def relabel(plural):
    labels = "object.metadata.labels"
    applies = f"has({labels}) && 'team' in {labels}"
    return (
        plural,
        ["CREATE", "UPDATE"],
        applies,
        _patch("replace", "/metadata/labels/team", "'vetted'"),
    )


@contextmanager
def mutating(namespace, *rules):
    """Each rule is (plural, operations, condition, patch), the last two in CEL."""
    probe = "configmaps", ["CREATE"], "object.metadata.name == 'probe'"
    items = []
    for number, rule in enumerate([*rules, (*probe, _patch("add", "/data", "{'seen': 'yes'}"))]):
        items += _policy(f"{namespace}-{number}", namespace, *rule)
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    run("kubectl", "create", "--validate=false", "--filename=-", input=manifest)
    try:
        ask = ["kubectl", "-n", namespace, "create", "configmap", "probe", "--dry-run=server"]
        wait_for(lambda: "seen" in run(*ask, "--output=json"), "the policies to take effect")
        yield
    finally:
        run("kubectl", "delete", "--wait=false", "--filename=-", input=manifest)


def _policy(name, namespace, plural, operations, condition, patch):
    group = "ray.io" if plural.startswith("ray") else ""
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": [plural]}
    specs = {
        "MutatingAdmissionPolicy": {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "resourceRules": [{**rule, "operations": operations}],
            },
            "matchConditions": [{"name": "applies", "expression": condition}],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": f"[{patch}]"}}],
            "reinvocationPolicy": "Never",
        },
        "MutatingAdmissionPolicyBinding": {"policyName": name},
    }
    return [
        {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]
