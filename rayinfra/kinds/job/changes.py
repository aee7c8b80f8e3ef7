"""What can be planned for a job: a new run, the run that stands, or its removal."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from attrs import evolve, frozen

from rayinfra.capacity.usage import Use
from rayinfra.kinds.job.runs import Runs
from rayinfra.kinds.named_object.planning import Editable, waits_for_a_job
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, RECORD, SIZE, STAMP, JobState
from rayinfra.lifecycle.records import Outcome, owes_outputs, run_of
from rayinfra.lifecycle.stamps import WORKERS, Run
from rayinfra.planning.changes import CREATES, Action, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.diff import flat_fields
from rayinfra.planning.snapshot import bundle_marks
from rayinfra.protocols import Body, Dialect, Rendered, Submission
from rayinfra.resources.clusters import Cluster
from rayinfra.resources.code import Code
from rayinfra.resources.jobs import Job
from rayinfra.resources.outputs import Output

# A cluster that stays for longer after its job is counted beside the jobs that follow.
_SOON_SECONDS = 300


@frozen(kw_only=True, repr=False)
class JobChange(Planned):
    is_run = True
    runs: Runs

    def permissions(self) -> Iterable[tuple[str, str]]:
        return [*self.writes_to(JOB), ("update", RECORD)]

    def footprint(self, context: Context) -> Iterable[Use]:
        return [Use(self.runs.jobs)]


class JobRemoval(JobChange):
    def fingerprint(self) -> object:
        return [self.action, self.name, None, None, []]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return {}


@frozen(kw_only=True, repr=False)
class RunChange(JobChange, Editable):
    """Of a declared job. A run that stands may yet be retried, so it can be submitted too."""

    job: Job
    submission: Submission
    code: Code | None
    # The zip of that code: made once for all the jobs that ship it.
    zipped: Callable[[], bytes]
    # The dependencies to store in the claim on its shared cluster.
    cluster_needs: tuple[str, ...]
    # By address, the keys of the runs that have to succeed first.
    upstream: Mapping[str, str]
    # A digest of what is declared besides its identity.
    declaration: Callable[[], str]

    @property
    def run(self) -> Run:
        assert self.stamp.run
        return self.stamp.run

    def permissions(self) -> Iterator[tuple[str, str]]:
        yield from super().permissions()
        if self.code and self.action is not Action.UPDATE:
            yield "create", BUNDLE
        if isinstance(self.job.cluster, Cluster):
            yield "update", CLUSTER

    def fingerprint(self) -> object:
        # Whether the earlier run is still there to be deleted does not matter.
        action = Action.CREATE if self.action is Action.REPLACE else self.action
        edits = sorted(self.diff.edits.values())
        return [action, self.name, self.stamp.encode(), self.rendered.body, edits]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return {**flat_fields(dialect, JOB, self.rendered.body), **self.summary}

    def footprint(self, context: Context) -> Iterable[Use]:
        ends = [stage.after for stage in self.stamp.on_success if stage.target != WORKERS]
        lingers = not ends or min(ends) > _SOON_SECONDS
        if self.action not in CREATES and (self.live or not self.wait):
            return [Use(self.runs.jobs, self.runs.jobs, passing=True, lingers=lingers)]
        bookkeeping = [] if self.runs.record else [Rendered(RECORD, self.address, {})]
        last = self.runs.latest
        if self.code and not (last and run_of(last).bundle == self.run.bundle):
            bookkeeping.append(Rendered(BUNDLE, self.run.bundle, {}))
        use = Use(self.runs.jobs, [self.rendered], bookkeeping=bookkeeping)
        return [evolve(use, passing=True, lingers=lingers)]


class NewRun(RunChange):
    @property
    def tears_down(self) -> bool:
        """A finished run stays, with its log, until the next one is about to start."""
        return any(not run.job.state.finished for run in self.runs.jobs)

    def headline(self, usual: str) -> str:
        return f"will run{' again' if self.reason else ''} as {self.name}"

    def documents(self, dialect: Dialect, bundle_sizes: dict[str, int]) -> Iterator[Body]:
        name = self.submission.bundle
        if self.code and name not in bundle_sizes:
            data = self.code.zip()
            bundle_sizes[name] = len(data)
            marks = {**bundle_marks(self.stamp.stack, name), SIZE: str(len(data))}
            yield from dialect.export_bundle(name, marks, data)
        submission = evolve(self.submission, bundle_size=bundle_sizes.get(name, 0))
        rendered = dialect.render_job(self.job, submission)
        yield from dialect.export(rendered, {STAMP: self.stamp.encode()})

    def left_undone(self) -> Iterable[str]:
        unset = [
            f"lacks {name}, as plain YAML cannot hold the output of {value.address}"
            for name, value in self.job.env.items()
            if isinstance(value, Output)
        ]
        return [*super().left_undone(), *waits_for_a_job(self.stamp), *unset]


@frozen(kw_only=True, repr=False)
class KeptRun(RunChange):
    record_marks: Mapping[str, str]
    # The address that some of its objects are still under.
    moves_from: str | None

    @property
    def unrecorded(self) -> bool:
        """It succeeded with nobody waiting."""
        if self.live is None or self.live.job.state is not JobState.SUCCEEDED:
            return False
        record = self.runs.record
        recorded = record and Outcome.of_record(record).state is JobState.SUCCEEDED
        return not recorded or owes_outputs(self.live, record)

    def data(self) -> Mapping[str, Any]:
        return {**super().data(), "state": self.runs.outcome and self.runs.outcome.state}

    def builds(self, used: bool) -> bool:
        return super().builds(used) or self.unrecorded
