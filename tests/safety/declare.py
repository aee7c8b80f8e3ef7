"""Clusters and jobs that the operator leaves alone, so that they start no pod."""

from rayinfra import Cluster, Job, SharedCluster
from tests.planning import declare
from tests.planning.declare import NEW_IMAGE, config, elastic, fixed, manifest

__all__ = ["cluster", "config", "elastic", "fixed", "job", "manifest", "pipeline", "spec"]

ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}


def spec(*groups, **arguments):
    return declare.spec(*groups, overrides=ELSEWHERE, **arguments)


def cluster(*groups, name="c", shape=None, **arguments):
    return Cluster(name, spec(*groups, **(shape or {})), **arguments)


def job(name="j", entrypoint="python run.py", on=None, **arguments):
    return Job(name, entrypoint, cluster=on or spec(), overrides=ELSEWHERE, **arguments)


def pipeline(code, edited=False):
    """Its edit has an update, a removed group, a replacement, a rerun, a release and prunes."""
    settings = config(data={"edited": str(edited)})
    if edited:
        renewed = cluster(name="renewed", shape={"image": NEW_IMAGE})
        resized = cluster(fixed("a"), name="resized", depends_on=[settings])
        return [renewed, job("first", "python new.py", on=resized, working_dir=f"{code}/new")]
    resized = cluster(fixed("a"), fixed("b"), name="resized", depends_on=[settings])
    first = job("first", on=resized, working_dir=f"{code}/old")
    needs = [first, manifest("Secret", "token", {"stringData": {"key": "value"}})]
    second = job("second", on=SharedCluster("pool", spec()), depends_on=needs)
    return [cluster(name="renewed"), second]
