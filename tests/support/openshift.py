"""OpenShift's rule, as admission policies: it picks a pod's user, and refuses any other."""

import json
from contextlib import contextmanager

from tests.sandbox.waiting import wait_for

USER = 1000650000
_PICK = f"[JSONPatch{{op: 'add', path: '/spec/securityContext/runAsUser', value: {USER}}}]"


@contextmanager
def picking_users(kubectl):
    name = f"pick-users-{kubectl.namespace}"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    match = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kubectl.namespace}},
        "resourceRules": [{**pods, "operations": ["CREATE"]}],
    }
    user = "object.spec.securityContext.runAsUser"
    refusal = f".spec.securityContext.runAsUser: must be in the ranges: [{USER}, {USER}]"
    specs = {
        ("v1beta1", "MutatingAdmissionPolicy"): {
            "matchConstraints": match,
            "matchConditions": [{"name": "no-user", "expression": f"!has({user})"}],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _PICK}}],
            "reinvocationPolicy": "Never",
        },
        ("v1beta1", "MutatingAdmissionPolicyBinding"): {"policyName": name},
        ("v1", "ValidatingAdmissionPolicy"): {
            "matchConstraints": match,
            "validations": [
                {"expression": f"{user} == {USER}", "message": refusal, "reason": "Forbidden"}
            ],
        },
        ("v1", "ValidatingAdmissionPolicyBinding"): {
            "policyName": name,
            "validationActions": ["Deny"],
        },
    }
    items = [
        {
            "apiVersion": f"admissionregistration.k8s.io/{version}",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        for (version, kind), spec in specs.items()
    ]
    policies = {"apiVersion": "v1", "kind": "List", "items": items}

    def admitted(**security):
        overrides = json.dumps({"spec": {"securityContext": security}})
        trial = ("run", "trial", "--image=none", "--dry-run=server", f"--overrides={overrides}")
        pod = kubectl.json(*trial, check=False)
        return pod and pod["spec"]["securityContext"]

    kubectl("create", "--validate=false", "--filename=-", input=policies)
    try:
        wait_for(lambda: admitted() and not admitted(runAsUser=1), "the policies to take effect")
        yield
    finally:
        kubectl("delete", "--filename=-", input=policies)
