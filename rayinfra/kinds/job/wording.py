"""How a plan describes a job."""

from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.expiry_rules import KEPT, SIDES, describe_stage
from rayinfra.planning.summaries import of_role, of_spec, plural
from rayinfra.protocols import TIMEOUT, Dialect, Rendered
from rayinfra.resources.clusters import ClusterSpec
from rayinfra.resources.code import Code
from rayinfra.resources.jobs import Job, local_folder, local_modules
from rayinfra.resources.outputs import UNKNOWN, Output
from rayinfra.resources.pods import Submitter


def summary(job: Job, code: Code | None) -> dict[str, str]:
    lines = {"entrypoint": job.entrypoint}
    if code:
        shipped = {"working_dir": local_folder(job), "py_modules": ", ".join(local_modules(job))}
        lines |= {name: paths for name, paths in shipped.items() if paths}
        last = "py_modules" if shipped["py_modules"] else "working_dir"
        in_all = " in all" * all(shipped.values())
        lines[last] = f"{shipped[last]} ({plural(len(code.files), 'file')}{in_all})"
    for name, value in job.env.items():
        if isinstance(value, Output):
            lines[f"env.{name}"] = f"{UNKNOWN}: the output {value.key} of {value.address}"
    if job.outputs:
        lines["outputs"] = ", ".join(job.outputs)
    if job.submitter != Submitter() and not job.submitter.native:
        lines["submitter"] = of_role(job.submitter)
    if isinstance(job.cluster, ClusterSpec):
        return {**lines, "cluster": "its own", **of_spec(job.cluster)}
    return {**lines, "cluster": job.cluster.address}


def job_rules(stamp: Stamp, rendered: Rendered, dialect: Dialect) -> tuple[str, ...]:
    def by(rule: str) -> str:
        return f"(by {dialect.platform if rule in rendered.native else dialect.sweeper})"

    kept = KEPT if rendered.shape is None else f"its cluster is {KEPT}"
    success, failure = (
        ", then ".join(
            f"{describe_stage(s)} {by(f'{side}.{s.target}')}" for s in getattr(stamp, side)
        )
        or kept
        for side in SIDES
    )
    rules = [f"on success: {success}", f"on failure: {failure}"]
    if success == failure:
        rules = [f"when it ends: {success}"]
    if stamp.timeout:
        rules.append(f"stopped after {format_duration(stamp.timeout)} {by(TIMEOUT)}")
    return tuple(rules)
