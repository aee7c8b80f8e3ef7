"""Installing, upgrading and repairing the reaper, as a user who has only a published Role."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from attrs import evolve

from rayinfra import Cluster, RayInfraError, Stack
from rayinfra_kuberay.reaper import installation, installer, manifests
from tests.e2e.test_least_privilege import as_user
from tests.sandbox.images import OLDEST_PYTHON_IMAGE
from tests.sandbox.waiting import wait_for
from tests.support import cli, openshift, specs

RELEASED_ROLES = Path(__file__).parents[1] / "formats" / "v1" / "roles.yaml"
DEPLOYMENT = "deployment/rayinfra-reaper"


def expiring(provider, name="expiring", ttl="1h"):
    return Stack(name, [Cluster(name, specs.spec(), suspend=True, ttl=ttl)], provider)


def pending(provider):
    changes = expiring(provider).plan().changes
    return "".join(change.reason for change in changes if change.address.startswith("reaper."))


def health(provider):
    with closing(provider.open()) as backend:
        return backend.reaper.health()


def pod_spec(kubectl):
    return kubectl.json("get", DEPLOYMENT)["spec"]["template"]["spec"]


@pytest.fixture
def users(kuberay, tmp_path):
    """A reader and a writer with the Roles of version 0.1, whose reaper has the oldest Python."""
    kuberay.kubectl("apply", f"--filename={RELEASED_ROLES}")
    users = [as_user(kuberay.kubectl, f"rayinfra-{role}", tmp_path) for role in ("plan", "apply")]
    return [evolve(user, reaper_image=OLDEST_PYTHON_IMAGE) for user in users]


def test_the_next_apply_repairs_whichever_part_is_gone(kuberay, users, monkeypatch):
    kubectl, (reader, writer) = kuberay.kubectl, users
    lasting = Stack("lasting", [Cluster("lasting", specs.spec())], reader)
    assert [change.address for change in lasting.plan().changes] == ["cluster.lasting"]
    assert "not installed" in pending(reader)
    expiring(writer).apply()
    assert pending(reader) == pending(writer) == ""
    assert health(reader).swept_at and not health(reader).faults
    assert expiring(reader).status()["reaper.rayinfra-reaper"].state == "ready"
    assert kubectl("exec", DEPLOYMENT, "--", "python3", "--version").startswith("Python 3.9.")

    for kind, name in [
        ("ServiceAccount", "rayinfra-reaper"),
        ("Role", "rayinfra-reaper"),
        ("Role", "rayinfra-reaper-tokens"),
        ("RoleBinding", "rayinfra-reaper-tokens"),
        ("ConfigMap", manifests.code_name()),
        ("ConfigMap", "rayinfra-reaper-heartbeat"),
    ]:
        kubectl("delete", kind, name)
        assert f"its {kind} {name} is gone" in pending(writer)
    kubectl("patch", "rolebinding/rayinfra-reaper", '--patch={"subjects": null}')
    assert "RoleBinding rayinfra-reaper grants too little" in pending(writer)
    expiring(writer).apply()
    assert pending(writer) == ""

    # The reader cannot see a RoleBinding, but sees that the heartbeat stops.
    kubectl("delete", "rolebinding/rayinfra-reaper")
    with monkeypatch.context() as impatient:
        impatient.setattr(installation, "_SILENT_SECONDS", 1)
        wait_for(lambda: "it has not swept since" in pending(reader), "the silence to show")
    kubectl("delete", DEPLOYMENT)
    status = expiring(reader).status()["reaper.rayinfra-reaper"]
    assert status.state == "broken" and status.swept_at
    assert status.message == "its Deployment is gone. `rayinfra apply` repairs it."
    expiring(writer, "due", ttl=0).apply()
    kuberay.until_gone("due")

    # Its liveness probe passes now, and fails once the loop has stood still.
    probe = pod_spec(kubectl)["containers"][0]["livenessProbe"]["exec"]["command"]
    kubectl("exec", DEPLOYMENT, "--", *probe)
    later = probe[-1].replace("time.time()", "(time.time() + 601)")
    with pytest.raises(Exception, match="a sweep hangs"):
        kubectl("exec", DEPLOYMENT, "--", *probe[:-1], later)

    assert "delete reaper" in cli.rayinfra("reap", "--uninstall", *kuberay.flags).stdout
    wait_for(lambda: not any("reaper" in name for name in kuberay.leftovers()), "its parts to go")
    assert health(reader) is None


def test_it_is_upgraded_by_version_and_by_code_and_never_downgraded(kuberay, monkeypatch):
    provider, kubectl = kuberay.provider, kuberay.kubectl

    def become(version, code="one"):
        for module in (installation, installer, manifests):
            monkeypatch.setattr(module, "__version__", version)
        monkeypatch.setitem(manifests._sources(), "edit.py", f"# {version} {code}")

    def upgrades(*release):
        become(*release)
        needed = pending(provider)
        expiring(provider).apply(no_wait=True)
        assert pending(provider) == ""
        return needed

    assert "not installed" in upgrades("0.9.0rc1")
    assert "0.9.0rc1 is installed, and this is 0.9.0" in upgrades("0.9.0")
    assert upgrades("0.9.0rc2") == ""
    assert "other code" in upgrades("0.9.0", "two")
    assert "0.9.0 is installed" in upgrades("0.10.0.dev1")
    newest = manifests.code_name()
    names = kubectl("get", "configmaps", f"--selector={manifests.SELECTOR}", "--output=name")
    assert set(names.split()) == {f"configmap/{newest}", "configmap/rayinfra-reaper-heartbeat"}

    kubectl("delete", "rolebinding/rayinfra-reaper")
    assert "RoleBinding rayinfra-reaper is gone" in upgrades("0.9.0")
    assert newest in json.dumps(pod_spec(kubectl))
    kubectl("delete", "configmap", newest)
    assert "only rayinfra 0.10.0.dev1 or later" in health(provider).faults[-1]


def test_its_pod_is_customised_and_starts_where_the_platform_picks_the_user(kuberay):
    kubectl = kuberay.kubectl
    toleration = {"key": "gpu", "operator": "Exists"}
    limits = {"resources": {"limits": {"memory": "200Mi"}}}
    template = {"spec": {"tolerations": [toleration], "containers": [limits]}}
    custom = evolve(kuberay.provider, reaper_pod_template=template)
    with openshift.picking_users(kubectl):
        expiring(custom).apply()
        (pod,) = kubectl.json("get", "pods", f"--selector={manifests.SELECTOR}")["items"]
        assert pod["spec"]["securityContext"]["runAsUser"] == openshift.USER
        assert toleration in pod["spec"]["tolerations"]
        assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "200Mi"
        assert pending(custom) == pending(kuberay.provider) == ""

        # A stack that says nothing of the pod leaves it as it is, even in a repair.
        kubectl("scale", DEPLOYMENT, "--replicas=0")
        expiring(kuberay.provider).apply(no_wait=True)
        assert pod_spec(kubectl)["tolerations"] == [toleration]
        assert pending(custom) == ""

        misspelt = evolve(custom, reaper_pod_template={"spec": {"toleration": [toleration]}})
        with pytest.raises(RayInfraError, match=r'unknown field "spec.template.spec.toleration"'):
            expiring(misspelt).apply(no_wait=True)
        plain = evolve(custom, reaper_pod_template={})
        assert "reaper_pod_template" in pending(plain)
        expiring(plain).apply(no_wait=True)
        assert "tolerations" not in pod_spec(kubectl)
