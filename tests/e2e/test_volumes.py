"""A volume under a real job: it is shared, guarded while it is used, and guarded when it is not."""

import pytest

from rayinfra import ApplyError, BusyError, Cluster, EventKind, Job, Manifest, Volume
from rayinfra.resources.volumes import claim_of
from tests.support import specs

CLAIM = "v1/PersistentVolumeClaim"


def test_promise_4_a_claim_is_not_deleted_under_a_running_job(target):
    gate = target.gate()

    def stack(data, name="work", **more):
        cluster = Cluster("c", target.spec(volumes=[data], env={"DATA": data}))
        write = Job(name, f'echo kept > "$DATA/file"; {gate.command}', cluster, **more)
        read = Job("read", 'cat "$HERE/file"', cluster, env={"HERE": data}, depends_on=[write])
        return target.stack(read, name="demo")

    data = Volume("data", "1Gi", path="/data")
    stack(data).apply(no_wait=True)
    gate.until_started()
    with pytest.raises(
        BusyError, match=r"persistentvolumeclaim.data: cluster c mounts it, and job"
    ):
        stack(data).apply(replace=data)
    if not target.is_local:
        with pytest.raises(BusyError, match="cluster c mounts it"):
            stack(Volume("data", "1Gi", path="/data", access_mode="ReadWriteOnce")).apply()

    # The running job is renamed too, and the volume grows.
    renamed = stack(Volume("data", "2Gi", path="/data"), "write", moved_from="work")
    renamed.apply(no_wait=True)
    gate.open()
    assert "kept" in renamed.apply()["job.read"].log_tail
    assert gate.starts == 1
    assert not stack(Volume("data", "2Gi", path="/data"), "write").plan().has_changes

    with pytest.raises(BusyError, match="it holds data"):
        target.stack(Cluster("c", target.spec()), name="demo").apply()
    assert "its data is lost" in str(renamed.plan(destroy=True))
    renamed.destroy()
    assert target.backend.list(CLAIM) == []
    assert not target.is_local or not (target.backend.folder.path / "volumes" / "data").exists()


def test_a_claim_that_a_pod_still_holds_is_not_called_deleted(kuberay):
    data = Volume("data", "1Gi")
    claim = {
        **claim_of(data).body,
        "metadata": {"name": "data", "finalizers": ["example.com/hold"]},
    }
    stack, events = kuberay.stack(Manifest(claim)), []
    stack.apply()
    result = stack.destroy(no_wait=True, on_event=events.append)
    kuberay.kubectl(
        "patch", "pvc", "data", "--type=merge", '--patch={"metadata":{"finalizers":null}}'
    )
    assert result[data].state == "pending"
    assert [e.message for e in events if e.kind is EventKind.DONE] == ["being deleted"]


def test_apply_says_why_a_claim_is_not_bound(kuberay):
    data, events = Volume("data", "1Gi", storage_class="absent"), []
    stack = kuberay.stack(Cluster("c", specs.spec(volumes=[data])))
    with pytest.raises(ApplyError, match=r'the claim data is not bound: .*"absent" not found'):
        stack.apply(wait_timeout="20s", on_event=events.append)
    assert any(e.address == data.address and "not found" in e.message for e in events)
