"""Stacks that never run. Like a user's stack file, this imports nothing but rayinfra."""

from rayinfra import Cluster, ClusterSpec, Head, Job, Stack, WorkerGroup
from rayinfra_kuberay import KubeRay


def _distinct_spec(number):
    return ClusterSpec(
        image="rayproject/ray:2.61.0",
        head=Head(cpu=2, memory=f"{4096 + number}Mi"),
        workers=[
            WorkerGroup("cpu", replicas=1 + number % 5, cpu=4, memory=f"{8192 + number}Mi"),
            WorkerGroup("gpu", replicas=1, cpu=8, memory=f"{16384 + number}Mi", gpu=1),
        ],
    )


def fleet(namespace, count, chained=False):
    clusters = []
    for number in range(count):
        needs = clusters[-1:] if chained else []
        clusters.append(Cluster(f"c{number}", _distinct_spec(number), depends_on=needs))
    return Stack("fleet", clusters, KubeRay(namespace=namespace))


def chain(namespace, count):
    """Each job depends on the one before, and the stack lists only the last."""
    last = []
    for number in range(count):
        last = [Job(f"j{number}", "true", cluster=_distinct_spec(number), depends_on=last)]
    return Stack("chain", last, KubeRay(namespace=namespace, reaper=False))


def independent_jobs(namespace, count, working_dir=None):
    jobs = [
        Job(f"j{number}", "true", cluster=_distinct_spec(number), working_dir=working_dir)
        for number in range(count)
    ]
    return Stack("jobs", jobs, KubeRay(namespace=namespace, reaper=False))
