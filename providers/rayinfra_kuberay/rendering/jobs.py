"""A RayJob."""

from __future__ import annotations

from typing import Any

from rayinfra.provider import (
    JOB,
    RETRIES,
    TIMEOUT,
    WORKERS,
    ClusterSpec,
    DeclarationError,
    ExistingCluster,
    Job,
    Rendered,
    Submission,
    collecting,
    local_folder,
    local_modules,
    ray_runtime_env,
    seconds,
    to_yaml,
    with_collector,
)
from rayinfra_kuberay import field_types, kueue
from rayinfra_kuberay.equivalence import START_DEADLINE_MARGIN
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.clusters import cluster_spec, object_body
from rayinfra_kuberay.rendering.deletion import Rules, deletion_fields
from rayinfra_kuberay.rendering.merging import merged, without_empty
from rayinfra_kuberay.rendering.submitter_pod import (
    native_template,
    scripted_template,
    submit_options,
    with_auth_env,
)
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, dig, has_submitter_pod, shape_of

_CLEAN_UP_FIELDS = ("shutdownAfterJobFinishes", "ttlSecondsAfterFinished", "deletionStrategy")


def render_job(job: Job, submission: Submission, features: Features, rules: Rules) -> Rendered:
    field_types.check_overrides(job.overrides, field_types.JOB)
    runtime_env = ray_runtime_env(job)
    spec = without_empty(
        entrypoint=job.entrypoint,
        runtimeEnvYAML=runtime_env and to_yaml([runtime_env]),
        activeDeadlineSeconds=seconds(job.timeout),
        preRunningDeadlineSeconds=seconds(job.start_timeout) if features.start_deadline else None,
    )
    notes: tuple[str, ...] = ()
    native = set()
    if isinstance(job.cluster, ClusterSpec):
        spec["rayClusterSpec"], notes = cluster_spec(job.cluster, features)
        if job.retries:
            spec["backoffLimit"] = job.retries
            native.add(RETRIES)
            if "preRunningDeadlineSeconds" in spec:
                spec["preRunningDeadlineSeconds"] += START_DEADLINE_MARGIN
        # At the deadline the operator only marks the job as failed. The cluster's end stops it.
        if any(stage.target != WORKERS and stage.after == 0 for stage in submission.on_failure):
            native.add(TIMEOUT)
    elif job.labels.get(kueue.QUEUE_LABEL) and not isinstance(job.cluster, ExistingCluster):
        raise DeclarationError(
            f"{kueue.NOT_QUEUED}. Move the label {kueue.QUEUE_LABEL} to the cluster, or give the "
            "job a ClusterSpec."
        )
    else:
        spec["clusterSelector"] = {CLUSTER_LABEL: submission.cluster_name}

    suspended = kueue.QUEUE_LABEL in job.labels or job.overrides.get("suspend")
    if suspended or not features.deletion_rules:
        rules = Rules.NONE  # suspending needs the shutdown flag, which excludes rules
    autoscaling = bool(dig(spec, "rayClusterSpec", "enableInTreeAutoscaling"))
    clean_up, stages = deletion_fields(submission, rules, autoscaling)
    spec.update(clean_up)
    if any(key in job.overrides for key in _CLEAN_UP_FIELDS):
        stages = set()  # whatever the operator now does, the declared stages are still kept
    if "deletionStrategy" in clean_up:
        notes += ("a stopped job matches none of KubeRay's rules: it is left to `rayinfra reap`",)

    template = _submitter(job, submission, merged(spec, job.overrides), runtime_env)
    spec = merged({**spec, **without_empty(submitterPodTemplate=template)}, job.overrides)
    if job.submitter.native and has_submitter_pod(spec) and not features.at_least(1, 8):
        cluster = dig(submission.cluster_body, "spec") or spec.get("rayClusterSpec")
        told = with_auth_env(spec.get("submitterPodTemplate"), cluster)
        spec.update(without_empty(submitterPodTemplate=told))
    own = None if "clusterSelector" in spec else spec.get("rayClusterSpec")
    body = object_body("RayJob", submission.name, job, spec)
    notes += kueue.warnings(body)
    shape = shape_of(own) if own else None
    return Rendered(JOB, submission.name, body, shape, notes, frozenset(native | stages))


def _submitter(job: Job, submission: Submission, spec: Object, runtime_env: Any) -> Object | None:
    cluster = dig(submission.cluster_body, "spec") or spec.get("rayClusterSpec")
    if job.submitter.native or not has_submitter_pod(spec):
        mode = spec.get("submissionMode")
        who = "Submitter(native=True)" if job.submitter.native else f"submissionMode {mode}"
        _refuse_without_script(job, who)
        return native_template(job, cluster)
    if "runtimeEnvYAML" in job.overrides:
        raise DeclarationError("overrides: give runtimeEnvYAML as runtime_env instead.")
    submit = {
        "entrypoint": collecting(spec.get("entrypoint", ""), job.outputs),
        "runtime_env": with_collector(runtime_env, job.outputs),
    }
    return scripted_template(job, submission, cluster, {**submit, **submit_options(spec)})


def _refuse_without_script(job: Job, who: str) -> None:
    if job.outputs:
        raise DeclarationError(
            f"outputs are collected by rayinfra's submitter, which {who} turns off. Remove one."
        )
    if local_folder(job) is not None or local_modules(job):
        what = "package" if local_folder(job) is None else "working_dir"
        raise DeclarationError(
            f"a local {what} travels with rayinfra's submitter, which {who} turns off. "
            "Remove that, or give a URI."
        )
    for name, value in job.env.items():
        if not isinstance(value, str) or "$" in value or "`" in value:
            raise DeclarationError(
                f"env: {name} would not arrive unchanged without rayinfra's submitter, which {who} "
                "turns off. Remove that, or set the variable in the cluster's env."
            )
