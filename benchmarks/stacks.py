"""The stacks that are measured. A namespace of None means the local provider."""

from rayinfra import Cluster, Job, SharedCluster, Stack
from rayinfra_kuberay import KubeRay
from tests.support import specs

ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}
SHORT_COMMAND = "expr 123456 + 654321"
SHORT_OUTPUT = "777777"


def source(builder, **arguments):
    """The text of a stack file that calls `builder`."""
    name = builder.__name__
    return f"from {builder.__module__} import {name}\n\nstack = {name}(**{arguments!r})\n"


def short_job(namespace, name, scope="warm"):
    pool = SharedCluster("pool", specs.spec(), scope=scope)
    provider = KubeRay(namespace=namespace) if namespace else None
    return Stack(name, [Job("short", SHORT_COMMAND, cluster=pool)], provider)


def idle_clusters(namespace, count, idle_ttl):
    spec = specs.unschedulable_spec(specs.group("a", replicas=0), specs.group("b", replicas=0))
    clusters = [Cluster(f"c{number}", spec, idle_ttl=idle_ttl) for number in range(count)]
    return Stack("idle", clusters, KubeRay(namespace=namespace))


def detached(namespace, count, chained=False):
    """The operator leaves them alone."""
    pool, jobs = SharedCluster("pool", specs.spec(overrides=ELSEWHERE), count=2), []
    for number in range(count):
        needs = jobs[-1:] if chained else []
        jobs.append(
            Job(f"j{number}", f"echo {number}", pool, depends_on=needs, overrides=ELSEWHERE)
        )
    return Stack("detached", jobs, KubeRay(namespace=namespace))
