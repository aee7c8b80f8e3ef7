"""Quick pod deletion: Ray's autoscaler ignores SIGTERM, so its pod lasts the whole grace period."""

import json

from tests.sandbox.shell import run

API_VERSION = "admissionregistration.k8s.io/v1beta1"
NAME = "short-grace-period"
DEFAULT_SECONDS = 30
SHORT_SECONDS = 3

_POD_CREATION = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "resources": ["pods"],
    "operations": ["CREATE"],
}
_HAS_DEFAULT = f"object.spec.terminationGracePeriodSeconds == {DEFAULT_SECONDS}"
_SHORTEN = (
    "[JSONPatch{op: 'replace', path: '/spec/terminationGracePeriodSeconds',"
    f" value: {SHORT_SECONDS}}}]"
)


def shorten_default():
    """Pods that ask for any other grace period than the default keep theirs."""
    specs = {
        "MutatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [_POD_CREATION]},
            "matchConditions": [{"name": "has-default", "expression": _HAS_DEFAULT}],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _SHORTEN}}],
            "reinvocationPolicy": "Never",
        },
        "MutatingAdmissionPolicyBinding": {"policyName": NAME},
    }
    items = [
        {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": NAME}, "spec": spec}
        for kind, spec in specs.items()
    ]
    manifest = {"apiVersion": "v1", "kind": "List", "items": items}
    run("kubectl", "create", "--validate=false", "--filename=-", input=json.dumps(manifest))
