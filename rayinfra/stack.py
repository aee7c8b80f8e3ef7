"""The stack: the unit of ownership, and all that can be done with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from attrs import evolve, field, frozen

from rayinfra import registry
from rayinfra.applying import apply
from rayinfra.applying.events import OnEvent
from rayinfra.applying.results import ApplyResult, ResourceResult
from rayinfra.applying.step import Settings, Step
from rayinfra.commands import cancel, connect, forget, logs, render, trigger
from rayinfra.commands import detach as detaching
from rayinfra.commands.history import stack_history
from rayinfra.commands.output import output
from rayinfra.commands.roles import roles
from rayinfra.commands.status import stack_status
from rayinfra.commands.trigger import Time
from rayinfra.history import History
from rayinfra.kinds.service import access as services
from rayinfra.kinds.table import PLANNING, STEPS
from rayinfra.lifecycle.errors import DeclarationError, PlanError, StalePlanError
from rayinfra.planner import Planner
from rayinfra.planning import saved, stack_labels
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Options
from rayinfra.planning.graph import Graph, suggest
from rayinfra.planning.plan import Approval, Plan, refuse_misfits
from rayinfra.planning.secrets import Secrets, masked_errors
from rayinfra.protocols import Backend, Connection, Dialect, Provider
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, address_of
from rayinfra.resources.checks import Declared, check, optional
from rayinfra.resources.clusters import AnyCluster, Cluster, SharedCluster
from rayinfra.resources.code import CodeReader
from rayinfra.resources.jobs import Job
from rayinfra.resources.schedules import Schedule
from rayinfra.resources.services import Service
from rayinfra.resources.units import Duration
from rayinfra.resources.variables import Source, current_source, secrets_of
from rayinfra.status import Status

Addresses = Resource | str | Iterable[Resource | str]


def _addresses(given: Addresses) -> tuple[str, ...]:
    return tuple(map(address_of, [given] if isinstance(given, Resource | str) else given))


def _provider(value: object) -> object:
    if isinstance(value, type) or not isinstance(value, Provider):
        raise ValueError("expected a provider, like Local() or KubeRay().")
    return value


@frozen(slots=False)
class Stack(Declared):
    """Holds what it lists and whatever that refers to. Without a provider, it runs locally.

    `root` is the base of relative paths: by default the stack file's folder, else the current one.
    `labels` go on all that it owns, and on the pods of the clusters that it makes.
    """

    name: str
    resources: Sequence[Resource] = ()
    provider: Provider | None = None
    root: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    labels: Mapping[str, str] = field(factory=dict, kw_only=True, hash=False)
    _source: Source | None = field(init=False, factory=current_source, repr=False, eq=False)
    _graph: Graph = field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        base = self._source.path.parent if self._source else Path.cwd()
        check(
            self,
            f"Stack({self.name!r})",
            name=checks.name(63),
            resources=checks.sequence(checks.instance(*(kind.resource for kind in PLANNING))),
            provider=optional(_provider),
            root=optional(checks.instance(str, os.PathLike)),
            labels=stack_labels.checked,
        )
        object.__setattr__(self, "root", base / (self.root or "."))
        with masked_errors(self._source):
            object.__setattr__(self, "_graph", Graph(self.resources, self.labels, root=self._root))
        if self._source:
            self._source.held.update(self._graph.resources)

    @property
    def all_resources(self) -> list[Resource]:
        """What it lists and whatever that refers to, each after all that it depends on."""
        return [self._graph.declared[address] for address in self._graph.resources]

    def __getitem__(self, address: str) -> Resource:
        resources = self._graph.declared
        if address not in resources:
            hint = suggest(str(address), resources)
            raise KeyError(f"stack {self.name} holds no {address}. {hint}")
        return resources[address]

    def __contains__(self, resource: Resource | str) -> bool:
        return address_of(resource) in self._graph.resources

    # Or Python would try the addresses 0, 1 and so on.
    __iter__ = None

    def plan(
        self,
        *,
        target: Addresses = (),
        replace: Addresses = (),
        destroy: bool = False,
        out: str | os.PathLike[str] | None = None,
        require_fit: bool = False,
        parallelism: int = 10,
        detach: bool = False,
    ) -> Plan:
        """What apply would do. It writes nothing, but for the saved plan `out`.

        With `require_fit`, what cannot start is a `PlanError`. `parallelism` and `detach` are
        those of the apply.
        """
        options = Options(_addresses(target), _addresses(replace), destroy, detach=detach)
        with self._open() as backend:
            plan = self._planner(backend, options, Settings(parallelism), require_fit)()
        if out is not None:
            saved.save(plan, Path(out), self._source, self._secrets)
        return plan

    def apply(
        self,
        plan: Plan | str | os.PathLike[str] | None = None,
        *,
        target: Addresses = (),
        replace: Addresses = (),
        parallelism: int = 10,
        force: bool = False,
        no_wait: bool = False,
        lock_timeout: Duration = "1m",
        wait_timeout: Duration | None = None,
        on_event: OnEvent | None = None,
        require_fit: bool = False,
        detach: bool = False,
    ) -> ApplyResult:
        """Carry out a plan, a saved plan, or else a new one. Raises `ApplyError` if a step fails.

        A plan that has gone stale is refused. `force` ends running work that is in the way.
        With `detach`, the jobs are handed over to the target, which starts each in its turn.
        """
        settings = Settings(
            parallelism, force, no_wait, lock_timeout, wait_timeout, on_event, detach=detach
        )
        if plan is None:
            options = Options(_addresses(target), _addresses(replace))
            return self._apply(options, settings, require_fit=require_fit)
        if target or replace:
            raise DeclarationError("a plan fixes --target and --replace. Give them when planning.")
        approval = Approval.of(plan) if isinstance(plan, Plan) else saved.read(Path(plan)).approval
        return self._apply(approval.options, settings, approval, require_fit)

    def destroy(
        self,
        *,
        target: Addresses = (),
        parallelism: int = 10,
        force: bool = False,
        no_wait: bool = False,
        lock_timeout: Duration = "1m",
        wait_timeout: Duration | None = None,
        on_event: OnEvent | None = None,
    ) -> ApplyResult:
        """Delete all that the stack owns, declared or not, and release its shared clusters."""
        settings = Settings(parallelism, force, no_wait, lock_timeout, wait_timeout, on_event)
        return self._apply(Options(_addresses(target), destroy=True), settings)

    def status(self) -> Status:
        """What runs, who uses it, and when it goes."""
        with self._open() as backend:
            return stack_status(backend, self.name, self._graph, self._secrets, self._root)

    @overload
    def logs(
        self, job: Job | Service | str, *, follow: Literal[False] = False, run: str | None = None
    ) -> str: ...
    @overload
    def logs(
        self, job: Job | Service | str, *, follow: Literal[True], run: str | None = None
    ) -> Iterator[str]: ...
    def logs(
        self, job: Job | Service | str, *, follow: bool = False, run: str | None = None
    ) -> str | Iterator[str]:
        """A job's log, or a service's. With `follow`, its lines as they come, until it ends.

        `run` is the name of a job's earlier run, or of a tick, as `history` gives it.
        """

        def lines() -> Iterator[str]:
            with self._open() as backend:
                if run is None and (service := self._service_name(job)):
                    yield from services.log_lines(backend, service, follow)
                    return
                address = _job_address(job)
                yield from logs.log_lines(backend, self.name, self._secrets, address, follow, run)

        return lines() if follow else "".join(f"{line}\n" for line in lines())

    def output(self, job: Job | str, key: str | None = None) -> Any:
        """An output of a job's latest successful run; without a key, all of them as a dict."""
        with self._open() as backend:
            return output(backend, self.name, _job_address(job), key)

    def history(self, of: Job | Schedule | str | None = None) -> History:
        """The runs of a job, the ticks of a schedule, or all of the stack's, newest first."""
        with self._open() as backend:
            address = None if of is None else address_of(of)
            return stack_history(backend, self.name, self._graph, self._secrets, address)

    def trigger(
        self,
        schedule: Schedule | str,
        *,
        at: Time | Iterable[Time] = (),
        replace: bool = False,
        detach: bool = False,
        wait_timeout: Duration | None = None,
        on_event: OnEvent | None = None,
    ) -> History:
        """Run a tick of an applied schedule: now, or for each time `at`. Returns those ticks.

        One that has succeeded runs again only with `replace`, and one that failed goes on from
        its failed jobs. Unless `detach`, it waits, and raises `JobFailedError` if one fails.
        """
        times = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
        address = f"schedule.{address_of(schedule).removeprefix('schedule.')}"
        with self._step(Settings(wait_timeout=wait_timeout, on_event=on_event)) as step:
            return trigger.trigger(step.at(address), self._secrets, times, replace, detach)

    def cancel(self, job: Job | Schedule | str) -> ResourceResult:
        """Stop a job, which the next apply runs again, or a schedule's ticks. It waits for that."""
        with self._step() as step:
            if stopped := trigger.cancel_ticks(step, self._graph, address_of(job)):
                return stopped
            result = cancel.cancel(step.at(_job_address(job)))
            return evolve(result, message=self._secrets.mask(result.message))

    def forget(self, resource: Resource | str, *, lock_timeout: Duration = "1m") -> None:
        """Give up ownership, and delete nothing. The resource's expiry rules end too."""
        with self._step(Settings(lock_timeout=lock_timeout)) as step:
            forget.forget(step, self._graph, address_of(resource))

    @contextmanager
    def connect(
        self, cluster: AnyCluster | Job | Service | str, *, on_event: OnEvent | None = None
    ) -> Iterator[Connection]:
        """Acquire a cluster, tunnel to it, and keep it from expiring until the block ends.

        Inside the block, the environment has the token, so `ray.init(cluster.address)` works.
        """
        resource, settings = self._find(cluster), Settings(on_event=on_event)
        if isinstance(resource, Cluster | SharedCluster):
            self._start_if_absent(resource, on_event)
        if isinstance(resource, Service):
            with self.dashboard(resource) as connection, connect.credentials(connection):
                yield connection
            return
        with self._step(settings) as step:
            live = connect.hold(step.at(resource.address), self._graph, resource)
            with step.backend.tunnel(live) as connection, connect.credentials(connection):
                yield connection

    @contextmanager
    def dashboard(
        self, cluster: AnyCluster | Job | Service | str, *, port: int = 0
    ) -> Iterator[Connection]:
        """A tunnel to a running cluster, or to a job's. It neither starts it nor keeps it alive."""
        with self._open() as backend:
            if isinstance(resource := self._find(cluster), Service):
                with services.tunnel(backend, resource.name, port) as connection:
                    yield connection
                return
            with backend.tunnel(connect.find(backend, self.name, resource), port) as connection:
                yield connection

    def validate(self, *, kuberay_version: str | None = None) -> list[str]:
        """Run every check that needs no target. Returns the notes that a plan would have."""
        provider = self._kuberay() if kuberay_version else self._chosen
        changes = self._first_plan(provider.offline(kuberay_version))
        return [f"{change.address}: {note}" for change in changes for note in change.notes]

    def render(self, *, kuberay_version: str | None = None) -> str:
        """The stack as Kubernetes YAML. Unlike a plan, this holds the values of secrets."""
        dialect = self._kuberay().offline(kuberay_version, exporting=True)
        return render.render(self._first_plan(dialect), dialect)

    def roles(self) -> str:
        """As Kubernetes YAML, the Roles for planning and for applying this stack."""
        return roles(self._kuberay(), self._first_plan(self._kuberay().offline()))

    def graph(self, *, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        """The dependencies. An arrow leads from a resource to one that waits for it."""
        if format not in ("mermaid", "dot"):
            raise DeclarationError(f'graph: format is "mermaid" or "dot", not {format!r}.')
        return self._graph.dot() if format == "dot" else self._graph.mermaid()

    @property
    def _root(self) -> Path:
        return Path(self.root or ".")

    @cached_property
    def _chosen(self) -> Provider:
        return registry.choose(self.provider, self._source.flags if self._source else {})

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(self._graph.resources.values(), secrets_of(self._source).values())

    def _kuberay(self) -> Provider:
        flags = self._source.flags if self._source else {}
        return registry.choose(self.provider, {**flags, "provider": registry.KUBERAY})

    @contextmanager
    def _open(self) -> Iterator[Backend]:
        with masked_errors(self._source), closing(self._chosen.open()) as backend:
            yield backend

    def _planner(
        self, backend: Backend, options: Options, settings: Settings, require_fit: bool
    ) -> Callable[[], Plan]:
        most = settings.parallelism
        planner = Planner(backend, self.name, self._graph, options, self._root, self._source, most)
        return (lambda: refuse_misfits(planner.plan())) if require_fit else planner.plan

    def _first_plan(self, dialect: Dialect) -> list[Planned]:
        reader = CodeReader(self._root, dialect.code_limit)
        with masked_errors(self._source):
            return render.first_plan(self.name, self._graph, dialect, reader)

    @contextmanager
    def _step(self, settings: Settings | None = None) -> Iterator[Step]:
        with (
            self._open() as backend,
            Step.open(backend, self.name, settings or Settings(), self._secrets) as step,
        ):
            yield step

    def _apply(
        self,
        options: Options,
        settings: Settings,
        approval: Approval | None = None,
        require_fit: bool = False,
    ) -> ApplyResult:
        with self._step(settings) as step:
            options = evolve(options, detach=settings.detach)
            make_plan = self._planner(step.backend, options, settings, require_fit)
            if settings.detach:
                return detaching.apply(step, make_plan, approval)
            return apply.apply(step, STEPS, make_plan, approval)

    def _start_if_absent(self, cluster: Cluster | SharedCluster, on_event: OnEvent | None) -> None:
        while connect.has_to_create(plan := self.plan(target=cluster), cluster.address):
            with suppress(StalePlanError):  # someone else is creating it too
                self.apply(plan, on_event=on_event)
                return

    def _service_name(self, wanted: Resource | str) -> str:
        """Empty unless it means a service. A bare name prefers a job."""
        name, resources = address_of(wanted), self._graph.resources
        bare = f"rayservice.{name}" in resources and f"job.{name}" not in resources
        return name.removeprefix("rayservice.") if bare or name.startswith("rayservice.") else ""

    def _find(self, wanted: Resource | str) -> Resource:
        resources, name = self._graph.resources, address_of(wanted)
        for prefix in ("", "cluster.", "shared_cluster.", "job.", "rayservice."):
            if prefix + name in resources:
                return resources[prefix + name]
        raise PlanError(f"stack {self.name} holds no {name}. {suggest(name, resources)}")


def _job_address(job: Resource | str) -> str:
    return f"job.{address_of(job).removeprefix('job.')}"
