"""Checking and rendering a stack without a target."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from rayinfra.applying.inventory import bundle_marks
from rayinfra.lifecycle.live import SIZE, STAMP
from rayinfra.observing import read_code
from rayinfra.planning.changes import Action, Change, work_of
from rayinfra.planning.context import Context, Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.planner import plan_changes
from rayinfra.planning.snapshot import Snapshot
from rayinfra.protocols import Body, Dialect
from rayinfra.resources.code import CodeReader
from rayinfra.resources.jobs import Job
from rayinfra.yaml_text import to_yaml


def first_plan(stack: str, graph: Graph, dialect: Dialect, reader: CodeReader) -> list[Change]:
    """The plan for a target where nothing exists yet, which runs every check."""
    code = read_code(graph, Options(), reader)
    return plan_changes(Context(stack, graph, Snapshot(0), dialect, Options(), code, offline=True))


def render(stack: str, changes: list[Change], dialect: Dialect) -> str:
    """YAML, after comments on what kubectl alone would not do."""
    comments = []
    for change in changes:
        work = work_of(change)
        if work.swept:
            comments.append(f"# {change.address} has rules that are left to `rayinfra reap`.\n")
        if work.stamp and any(need.startswith("job.") for need in work.stamp.depends_on):
            comments.append(
                f"# {change.address} depends on a job, which kubectl does not wait for.\n"
            )
    return "".join(comments) + to_yaml(_documents(stack, changes, dialect))


def _documents(stack: str, changes: list[Change], dialect: Dialect) -> Iterator[Body]:
    bundles: dict[str, int] = {}
    for change in changes:
        work = work_of(change)
        if change.action is not Action.CREATE or work.rendered is None or work.stamp is None:
            continue
        rendered = work.rendered
        if work.code and work.submission and isinstance(work.resource, Job):
            name = work.submission.bundle
            if name not in bundles:
                data = work.code.zip()
                bundles[name] = len(data)
                marks = {**bundle_marks(stack, name), SIZE: str(len(data))}
                yield from dialect.export_bundle(name, marks, data)
            submission = evolve(work.submission, bundle_size=bundles[name])
            rendered = dialect.render_job(work.resource, submission)
        yield from dialect.export(rendered, {STAMP: work.stamp.encode()})
