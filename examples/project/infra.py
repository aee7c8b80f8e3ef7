"""Prepare data, train three models, pick the best, and serve it."""

from rayinfra import (
    Application,
    ClusterSpec,
    Head,
    Job,
    Manifest,
    SecretRef,
    Service,
    SharedCluster,
    Stack,
    Volume,
    var,
)

stage = var("stage")

data = Volume(f"data-{stage}", size=var("size"), path="/data")
token = Manifest(
    {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"warehouse-{stage}"},
        "stringData": {"token": var("token", secret=True)},
    }
)
spec = ClusterSpec(
    image=var("image", "rayproject/ray:2.61.0"),
    head=Head(cpu=1),
    volumes=[data],
    env={"DATA": data},
)
pool = SharedCluster("pool", spec, idle_ttl="5m")

prepare = Job(
    "prepare",
    f"python prepare.py {var('rows', 100)}",
    pool,
    working_dir="prepare",
    env={"WAREHOUSE_TOKEN": SecretRef(token.name, "token")},
    depends_on=[token],
)
trainers = [
    Job(
        f"train-{power}",
        f"python train.py {power}",
        pool,
        working_dir="train",
        py_modules=["mlkit"],
        outputs=["model"],
        depends_on=[prepare],
    )
    for power in (1, 2, 3)
]
evaluate = Job(
    "evaluate",
    "python evaluate.py",
    pool,
    working_dir="evaluate",
    py_modules=["mlkit"],
    env={f"MODEL_{index}": job.output("model") for index, job in enumerate(trainers)},
    outputs=["best"],
)
app = Application("app:build", args={"model": evaluate.output("best")})
api = Service(f"api-{stage}", app, spec, working_dir="serving", py_modules=["mlkit"])

stack = Stack(f"project-{stage}", [api])
