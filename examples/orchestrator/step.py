"""The body of a task in Airflow, Dagster, Flyte or Prefect.

Run it with `python step.py`, or on Kubernetes with `python step.py NAMESPACE`.
"""

import sys
from pathlib import Path

import rayinfra
from rayinfra import ClusterSpec, Head, Job, SharedCluster
from rayinfra_kuberay import KubeRay

# Every step with this spec, in any process, gets the same warm cluster.
spec = ClusterSpec(image="rayproject/ray:2.61.0", head=Head(cpu="500m"))
pool = SharedCluster("steps", spec, idle_ttl="10m")


def score(day, provider=None):
    job = Job(
        "score",
        "python score.py",
        cluster=pool,
        working_dir=Path(__file__).parent / "src",
        env={"DAY": day},
    )
    # It raises JobFailedError if the job fails, which fails the task.
    return rayinfra.run(job, provider=provider, on_event=show_log)


def show_log(event):
    if event.kind == "log":
        print(event.message)


if __name__ == "__main__":
    result = score("2026-01-31", KubeRay(namespace=sys.argv[1]) if sys.argv[1:] else None)
    print(f"{result.name} {result.state} on {result.cluster_name}")
