"""The stack that wrote the fixtures in v1/. Neither it nor they may ever change."""

from pathlib import Path

from rayinfra import (
    Cluster,
    ClusterSpec,
    DeleteCluster,
    DeleteWorkers,
    Deletion,
    Head,
    Job,
    Manifest,
    SecretRef,
    SharedCluster,
    WorkerGroup,
)

FIXTURES = Path(__file__).parent / "v1"
IMAGE = "rayproject/ray:2.61.0"
CODE = {"run.py": "print('hello')\n", "pkg/util.py": "", ".gitignore": "*.log\n", "a.log": "x"}


def write_code(root):
    for name, text in CODE.items():
        path = root / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def resources(overrides):
    token = Manifest(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "token"},
            "stringData": {"key": "not-a-secret"},
        }
    )
    gpu = WorkerGroup(
        "gpu",
        min_replicas=0,
        max_replicas=8,
        cpu=8,
        memory="64Gi",
        gpu=1,
        idle_timeout="5m",
        tolerations=[{"key": "gpu", "operator": "Exists"}],
    )
    large = ClusterSpec(
        image=IMAGE,
        head=Head(cpu=2, memory="8Gi"),
        workers=[gpu],
        env={"MODE": "fast", "TOKEN": SecretRef("token", "key")},
        overrides=overrides,
    )
    small = ClusterSpec(image=IMAGE, workers=[WorkerGroup("cpu", replicas=2)], overrides=overrides)
    pool = SharedCluster("pool", small, idle_ttl="45m", depends_on=[token])
    prepare = Job("prepare", "python run.py", cluster=pool, working_dir="src", overrides=overrides)
    train = Job(
        "train",
        "python run.py --epochs 3",
        cluster=large,
        depends_on=[prepare],
        env={"SEED": "1"},
        runtime_env={"pip": ["numpy"]},
        triggers={"day": 1},
        retries=2,
        timeout="2h",
        deletion=Deletion(on_failure=[DeleteWorkers(), DeleteCluster(after="1h")]),
        overrides=overrides,
    )
    return [pool, train, Cluster("main", large, labels={"team": "ml"}, ttl="7d", idle_ttl="1h")]
