"""Users' live objects carry these hashes. To change one is to replace or rerun what they have."""

import os

from rayinfra import ClusterSpec, Head, SharedCluster, WorkerGroup
from rayinfra.kinds.shared_cluster.identity import shared_name
from rayinfra.lifecycle.attempts import job_name
from rayinfra.lifecycle.stamps import Run
from rayinfra.planning.hashing import bundle_name
from rayinfra.planning.plan import basis_of
from rayinfra.resources.code import CodeReader
from tests.formats.declared import IMAGE, resources, write_code
from tests.planning.memory import MemoryBackend


def name_of(spec, **arguments):
    return shared_name(SharedCluster("pool", spec, **arguments), 0)


def test_promise_7_shared_names_are_pinned():
    plain = ClusterSpec(image=IMAGE)
    assert name_of(plain) == "shared-8b14c47a30c5b433-0"
    assert name_of(plain, idle_ttl="1h", count=2, annotations={"a": "b"}) == name_of(plain)
    assert name_of(plain, scope="x", labels={"a": "b"}) == "shared-7b1d0c048b8305ab-0"


def test_promise_7_differently_spelt_specs_have_one_name():
    env, sizes = {"A": "1"}, {"cpu": "500m", "memory": "2048Mi"}
    short = ClusterSpec(
        image=IMAGE,
        env=env,
        workers=[WorkerGroup("a", replicas=2, cpu=0.5, memory="2Gi"), WorkerGroup("b")],
    )
    long = ClusterSpec(
        image=IMAGE,
        ray_version="2.61.0",
        autoscaling=False,
        head=Head(env=env, image=IMAGE),
        workers=[
            WorkerGroup("b", replicas=1, env=env, gpu=0, node_selector={}),
            WorkerGroup("a", min_replicas=2, max_replicas=2, env=env, **sizes),
        ],
    )
    assert name_of(short) == name_of(long) == "shared-1cd1451ad6b95289-0"


def test_promise_5_the_code_digest_is_pinned_and_ignores_times(tmp_path):
    write_code(tmp_path)
    os.utime(tmp_path / "src" / "run.py", (0, 0))
    code = CodeReader(tmp_path, 10**6).read("src", [])
    assert code.digest == "24562995e4fe8e21e1a81e7593811fb9"
    assert bundle_name("demo", code) == "rayinfra-code-4fdb2c4428bbcdd21d45"


def test_promise_5_job_names_and_identities_are_pinned(tmp_path):
    write_code(tmp_path)
    plan = MemoryBackend().stack(*resources({}), root=tmp_path).plan()
    runs = {c.name: c.run.parts for c in basis_of(plan).changes if "job." in c.address}
    assert runs == {
        "demo-prepare-fd143f4c-1": {
            "entrypoint": "c616dbe0c7ea",
            "image": "f289059200c3",
            "working_dir": "f5d4f4327265",
        },
        "demo-train-85798a5b-1": {
            "depends_on": "d8d44bbb85da",
            "entrypoint": "c902b1ab7e5e",
            "env": "fba5a3139a17",
            "image": "d09ffe069ab1",
            "runtime_env": "864d18ffc959",
            "triggers": "1fdbe66ab4cf",
        },
    }
    longest = job_name("s" * 63, "j" * 40, Run({"entrypoint": "x"}, serial=2, attempt=10))
    assert longest == "sssssssssss-jjjjjjjjjjjjjjjjjjjjjjj-f0ec3052-10"
