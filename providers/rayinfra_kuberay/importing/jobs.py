"""A RayJob, as a `Job` that KubeRay's own command submits."""

from __future__ import annotations

from rayinfra import Cluster, ClusterSpec, Job, Submitter
from rayinfra.provider import Submission, format_duration, local_folder, stages
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.importing import deletion, pods
from rayinfra_kuberay.importing.equivalence import runtime_env, tidy
from rayinfra_kuberay.importing.overrides import accepting, is_valid, remainder
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.rendering.pods import SUBMITTER_CONTAINER
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import ray_container

_TEMPLATE = "submitterPodTemplate"
_NATIVE = Call(Submitter, (), {"native": True})


def rendered(call: Call, dialect: KubeRayDialect) -> Object:
    job: Job = call.value
    if isinstance(job.cluster, ClusterSpec):
        submission = Submission(job.name, *stages(job))
    else:
        owned = job.cluster if isinstance(job.cluster, Cluster) else None
        body = dialect.render_cluster(owned, owned.name, None).body if owned else None
        submission = Submission(job.name, *stages(job), job.cluster.name, body)
    return dict(dialect.render_job(job, submission).body)


def job_call(
    body: Object, cluster: Call, dialect: KubeRayDialect, marks: Object, notes: list[str]
) -> Call:
    spec, own = tidy(body["spec"]), cluster.function is ClusterSpec
    arguments = (body["metadata"]["name"], spec.get("entrypoint", ""))
    call = Call(Job, arguments, {"cluster": cluster, "submitter": _NATIVE, **marks})
    call = _with_runtime_env(call, runtime_env(spec))
    timeout, start = spec.get("activeDeadlineSeconds"), spec.get("preRunningDeadlineSeconds")
    call = accepting(
        call.plus(start_timeout=None),
        retries=spec.get("backoffLimit"),
        timeout=timeout and format_duration(timeout),
        start_timeout=start and format_duration(start),
    )

    def got(call: Call) -> Object:
        tidied: Object = tidy(rendered(call, dialect)["spec"])
        return tidied

    if _TEMPLATE in spec:
        image = ray_container(spec.get("rayClusterSpec", {}).get("headGroupSpec")).get("image")
        role = pods.with_pod(
            _NATIVE, spec[_TEMPLATE], SUBMITTER_CONTAINER, image if own else None, {}
        )
        rest = remainder(got(call.plus(submitter=role)).get(_TEMPLATE, {}), spec[_TEMPLATE])
        call = call.plus(submitter=accepting(role, pod_template=rest))

    said = {"rayClusterSpec"} if own else set()
    found = deletion.stages(spec)
    if found is not None:
        call = call.plus(deletion=deletion.call(found))
    if found is not None and _keeps_its_stages(got(call), spec):
        said.update(deletion.FIELDS)
    else:
        call = call.plus(deletion=deletion.call(deletion.KEEP_ALL)) if own else call
        notes += _on_clean_up(spec, own)
    if runtime_env(got(call)) == runtime_env(spec):
        said.add("runtimeEnvYAML")
    unsaid = (
        {key: value for key, value in s.items() if key not in said} for s in (got(call), spec)
    )
    return accepting(call, overrides=remainder(*unsaid))


def _keeps_its_stages(got: Object, spec: Object) -> bool:
    """A suspended or queued job is given only the shutdown flag, which it needs."""
    needs_flag = spec.get("suspend") and not got.get("shutdownAfterJobFinishes")
    return deletion.stages(got) == deletion.stages(spec) and not needs_flag


def _on_clean_up(spec: Object, own: bool) -> list[str]:
    if not spec.keys() & set(deletion.FIELDS):
        return []
    if not own:
        return [
            "KubeRay cleans up nothing after a job with a clusterSelector, so the deletion fields "
            "in its overrides have no effect. DeleteJob() in a Deletion does."
        ]
    note = "no Deletion renders to just its deletion fields, so they are in overrides."
    if "DeleteSelf" in str([spec.get(key) for key in deletion.FIELDS]):
        note += " DeleteSelf can erase the outcome before it is recorded: apply then runs it again."
    return [note]


def _with_runtime_env(call: Call, whole: Object) -> Call:
    rest, typed = dict(whole), {}
    if "://" in str(rest.get("working_dir")):
        typed["working_dir"] = rest.pop("working_dir")
    variables = rest.get("env_vars")
    # Ray expands $NAME in env_vars, and `env` would keep it from that.
    if isinstance(variables, dict) and variables and all(map(_is_plain, variables.values())):
        typed["env"] = rest.pop("env_vars")
    split = call.plus(**typed, **({"runtime_env": rest} if rest else {}))
    fits = is_valid(split) and local_folder(split.value) is None
    return split if fits else accepting(call, runtime_env=whole)


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and "$" not in value and "`" not in value
