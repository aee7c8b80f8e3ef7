"""A user with only a published Role, in a namespace with the restricted Pod Security profile."""

import json
import urllib.request

import pytest
import yaml

from rayinfra import (
    Cluster,
    DeleteJob,
    Deletion,
    Forbidden,
    Job,
    SharedCluster,
    Stack,
    Submitter,
    reap,
)
from rayinfra.lifecycle.live import JOB
from rayinfra_kuberay import KubeRay
from tests.sandbox.waiting import wait_for
from tests.support import cli, specs
from tests.support.targets import OPERATOR_HAS_TOKENS, bearer

RESTRICTED = {
    "spec": {
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                }
            }
        ],
    }
}


def as_user(kubectl, role, folder):
    kubectl("create", "serviceaccount", role)
    account = f"--serviceaccount={kubectl.namespace}:{role}"
    kubectl("create", "rolebinding", role, f"--role={role}", account)
    config = yaml.safe_load(kubectl("config", "view", "--raw", "--flatten", "--minify"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", role).strip()}
    (folder / role).write_text(json.dumps(config))
    return KubeRay(namespace=kubectl.namespace, kubeconfig=folder / role)


def test_the_whole_lifecycle_needs_only_the_published_roles(kuberay, tmp_path):
    kubectl = kuberay.kubectl
    kubectl(
        "label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    kubectl("apply", "--filename=-", input=cli.rayinfra("roles").stdout)
    reader, writer = (as_user(kubectl, f"rayinfra-{role}", tmp_path) for role in ("plan", "apply"))
    (code := tmp_path / "code").mkdir()
    (code / "run.sh").write_text("echo as user $(id -u)\n")

    def stack(provider, groups=("spare",)):
        spec = specs.spec(head=specs.head(pod_template=RESTRICTED))
        pool = SharedCluster("pool", spec, idle_ttl="20s")
        workers = [specs.group(name, pod_template=RESTRICTED) for name in groups]
        parked = Cluster("parked", specs.spec(*workers, head=spec.head), suspend=True)
        common = {"cluster": pool, "submitter": Submitter(pod_template=RESTRICTED)}
        brief = Deletion(on_success=[DeleteJob()])
        jobs = [Job("work", "sh run.sh", working_dir=code, deletion=brief, **common)]
        return Stack("secure", [*jobs, Job("endless", "sleep 1000", **common), parked], provider)

    assert len(stack(reader).plan().changes) == 5
    with pytest.raises(Forbidden, match="Nothing was written"):
        stack(reader).apply()

    work = stack(writer).apply(target="job.work", on_event=lambda event: None)["job.work"]
    assert "as user 1000\n" in work.log_tail
    stack(writer).apply(no_wait=True)
    wait_for(lambda: stack(writer).status()["job.endless"].state == "running", "the endless job")
    assert not stack(reader).plan().has_changes
    assert "busy" in str(stack(reader).plan(destroy=True))
    with stack(writer).dashboard("pool") as ray:
        urllib.request.urlopen(
            urllib.request.Request(f"{ray.dashboard_url}/api/jobs/", headers=bearer(ray.token))
        )
    assert stack(writer).cancel("endless").state == "stopped"
    stack(writer, groups=("renamed",)).apply(target="cluster.parked")
    kuberay.until_gone(work.name, JOB)
    assert "as user 1000" in stack(writer).logs("work")

    def reaper_may(*what):
        account = f"--as=system:serviceaccount:{kubectl.namespace}:rayinfra-reaper"
        return kubectl("auth", "can-i", *what, account, check=False).strip() == "yes"

    assert reaper_may("get", f"secret/{work.cluster_name}") == OPERATOR_HAS_TOKENS
    assert not reaper_may("get", "secret/parked") and not reaper_may("list", "secrets")

    stack(writer).destroy()
    kuberay.until_gone(work.cluster_name)
    assert [decision.kind for decision in reap(writer, uninstall=True)] == ["reaper"]
    ours = {
        f"{kind}/rayinfra-{role}"
        for kind in ("role.rbac.authorization.k8s.io", "serviceaccount")
        for role in ("plan", "apply")
    }
    wait_for(lambda: set(kuberay.leftovers()) == ours, "all else to go", timeout=60)
