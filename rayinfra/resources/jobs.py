"""Jobs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.ray_env import with_env
from rayinfra.lifecycle.stamps import JOB_ITSELF, Stage
from rayinfra.resources import checks, runtime_envs
from rayinfra.resources.base import Resource, check_resource
from rayinfra.resources.checks import optional
from rayinfra.resources.clusters import (
    AnyCluster,
    Cluster,
    ClusterSpec,
    ExistingCluster,
    SharedCluster,
)
from rayinfra.resources.deletion import Deletion, resolve
from rayinfra.resources.outputs import Output, output_keys
from rayinfra.resources.pods import SecretRef, Submitter, env_name, env_value
from rayinfra.resources.units import Duration

_DEFAULT_SUBMITTER, _DEFAULT_DELETION = Submitter(), Deletion()


env_with_outputs = checks.mapping(
    env_name, lambda value: value if isinstance(value, Output) else env_value(value)
)
_JOB_CHECKS: dict[str, checks.Check] = {
    "name": checks.name(63),
    "moved_from": optional(lambda name: checks.name(63)(checks.text(name).removeprefix("job."))),
    "entrypoint": checks.text,
    "cluster": checks.instance(ClusterSpec, Cluster, SharedCluster, ExistingCluster),
    "working_dir": optional(runtime_envs.path),
    "excludes": checks.sequence(checks.text),
    "runtime_env": runtime_envs.document,
    "py_modules": checks.sequence(runtime_envs.local_module),
    "env": env_with_outputs,
    "submitter": lambda value: checks.instance(Submitter)(value or _DEFAULT_SUBMITTER),
    "deletion": lambda value: checks.instance(Deletion)(value or _DEFAULT_DELETION),
    "retries": checks.count(),
    "timeout": optional(checks.positive_duration),
    "start_timeout": optional(checks.positive_duration),
    "triggers": checks.data,
    "overrides": checks.document,
    "outputs": output_keys,
}


@frozen(kw_only=True)
class Job(Resource):
    """One run of an entrypoint. Given a `ClusterSpec`, it gets a cluster of its own."""

    name: str = field(kw_only=False)
    entrypoint: str = field(kw_only=False)
    cluster: ClusterSpec | AnyCluster = field(kw_only=False)
    working_dir: str | os.PathLike[str] | None = None
    excludes: Sequence[str] = ()
    runtime_env: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    env: Mapping[str, str | SecretRef | Output] = field(factory=dict, hash=False, repr=False)
    submitter: Submitter = _DEFAULT_SUBMITTER
    deletion: Deletion = _DEFAULT_DELETION
    retries: int = 0
    timeout: Duration | None = None
    start_timeout: Duration | None = "30m"
    triggers: Any = field(default=None, hash=False, repr=False)
    overrides: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    outputs: Sequence[str] = ()
    moved_from: str | None = None
    py_modules: Sequence[str | os.PathLike[str] | ModuleType] = ()

    def __attrs_post_init__(self) -> None:
        check_resource(self, **_JOB_CHECKS)
        if problem := _problem(self):
            raise DeclarationError(f"{self.address}: {problem}")

    @property
    def address(self) -> str:
        return f"job.{self.name}"

    def output(self, key: str) -> Output:
        """One of its `outputs`, as a value for whatever is to run after it."""
        if key not in self.outputs:
            declared = f"It declares {', '.join(self.outputs)}. " if self.outputs else ""
            raise DeclarationError(
                f"{self.address} has no output {key!r}. {declared}Add the key to its outputs=[...]."
            )
        return Output(self, key)


def former_address(job: Job) -> str:
    return f"job.{job.moved_from or job.name}"


def stages(job: Job) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
    """The stages on success and on failure, with defaults filled in."""
    own = isinstance(job.cluster, ClusterSpec)
    return resolve(job.deletion.on_success, own), resolve(job.deletion.on_failure, own)


def local_folder(job: Job) -> str | None:
    """The folder on this machine that travels with the job."""
    # For KubeRay's own submitter, the runtime env's path is one inside the pod.
    inherited = None if job.submitter.native else job.runtime_env.get("working_dir")
    folder = inherited if job.working_dir is None else job.working_dir
    return None if folder is None or runtime_envs.is_uri(folder) else str(folder)


def local_modules(job: Job) -> list[str]:
    """The packages on this machine that travel with the job."""
    inherited = () if job.submitter.native else job.runtime_env.get("py_modules") or ()
    return [str(each) for each in (*job.py_modules, *inherited) if not runtime_envs.is_uri(each)]


def without_local_code(job: Job) -> dict[str, Any]:
    """Its runtime env, less what says which files travel."""
    runtime_env, local = dict(job.runtime_env), local_modules(job)
    if local_folder(job) is not None:
        runtime_env.pop("working_dir", None)
        runtime_env.pop("excludes", None)
    if local and (remote := [m for m in runtime_env.pop("py_modules", ()) or () if m not in local]):
        runtime_env["py_modules"] = remote
    return runtime_env


def ray_runtime_env(job: Job) -> dict[str, Any]:
    """The runtime env to give Ray, without the local code and the values of secrets."""
    runtime_env = without_local_code(job)
    if local_folder(job) is None and job.working_dir is not None:
        runtime_env["working_dir"] = job.working_dir
    return with_env(
        runtime_env, {k: value for k, value in job.env.items() if isinstance(value, str)}
    )


def _problem(job: Job) -> str:
    targets = {stage.target for side in stages(job) for stage in side}
    if not job.entrypoint.strip() and not job.submitter.native:
        return 'the entrypoint is empty. Give a command, like "python train.py".'
    if not isinstance(job.cluster, ClusterSpec) and targets - {JOB_ITSELF}:
        return (
            f"its deletion stages would delete or scale {job.cluster.address}, which is not the "
            "job's own. Use only DeleteJob here, or give the job a ClusterSpec."
        )
    if job.prevent_destroy and JOB_ITSELF in targets:
        return "prevent_destroy contradicts its DeleteJob stage. Keep one."
    if job.excludes and local_folder(job) is None and not local_modules(job):
        return "excludes has no effect without a local working_dir. Add one, or remove excludes."
    if job.working_dir is not None and "working_dir" in job.runtime_env:
        return "working_dir is given twice, once in runtime_env. Keep one."
    return runtime_envs.env_problem(job.runtime_env, job.env)
