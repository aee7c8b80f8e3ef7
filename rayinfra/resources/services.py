"""Ray Serve: a service, and its applications."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks, runtime_envs, serve_options
from rayinfra.resources.base import Resource, check_resource
from rayinfra.resources.checks import Declared, check, optional
from rayinfra.resources.clusters import ClusterSpec, ray_version
from rayinfra.resources.jobs import env_with_outputs
from rayinfra.resources.outputs import Output
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.runtime_envs import is_uri
from rayinfra.resources.units import Duration

IN_PLACE = "in_place"
# Stands for the service's code in Serve's config. It is the same for all versions, so that no
# cluster can be sent a config that names code which it lacks.
CODE_URI = "file:///rayinfra/code/code.zip"


class ServesDefault(str):
    """A value that was not given, and so stays out of Serve's config."""


def _import_path(value: Any) -> str:
    module, _, attribute = checks.text(value).rpartition(":" if ":" in value else ".")
    # A folder that is imported by name may have a '-' in it.
    importable = re.fullmatch(r"[-\w]+(\.[-\w]+)*", module) and not module.endswith(".py")
    if not importable or not attribute.isidentifier() or value == f"{module}.py":
        raise ValueError(
            f'{value!r} is not valid. Write "module:name", like "app:build" for build in app.py.'
        )
    return str(value)


def _argument(value: Any) -> Any:
    """JSON data, in which any value may be a job's output."""
    if isinstance(value, Mapping):
        return checks.mapping(checks.text, _argument)(value)
    if isinstance(value, list | tuple):
        return list(map(_argument, value))
    return value if isinstance(value, Output) else checks.data(value)


_route = checks.matching(
    r"/|/[^{}\s]*[^{}\s/]", 'a path like "/v1/chat", with no wildcard and no "/" at its end'
)
_APPLICATION_CHECKS: dict[str, checks.Check] = {
    "import_path": _import_path,
    "name": checks.word,
    "route_prefix": optional(_route),
    "args": checks.mapping(checks.text, _argument),
    "runtime_env": runtime_envs.document,
    "deployments": checks.mapping(checks.text, serve_options.deployment_options),
    "overrides": serve_options.application_options,
}


@frozen(kw_only=True)
class Application(Declared):
    """One Serve application. `deployments` holds Serve's options by deployment name."""

    import_path: str = field(kw_only=False)
    name: str = ServesDefault("default")
    route_prefix: str | None = ServesDefault("/")
    args: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    runtime_env: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    deployments: Mapping[str, Mapping[str, Any]] = field(factory=dict, hash=False, repr=False)
    overrides: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)

    def __attrs_post_init__(self) -> None:
        check(self, f"Application({self.import_path!r})", **_APPLICATION_CHECKS)


def _applications(value: Any) -> Any:
    one = checks.instance(str, Application)
    return checks.sequence(one)(value) if isinstance(value, list | tuple) else one(value)


def _own_cluster(value: Any) -> ClusterSpec:
    if not isinstance(value, ClusterSpec):
        raise ValueError("a service has a cluster of its own. Give it a ClusterSpec.")
    return value


_SERVICE_CHECKS: dict[str, checks.Check] = {
    "name": checks.name(47),
    "app": _applications,
    "cluster": _own_cluster,
    "working_dir": optional(runtime_envs.path),
    "excludes": checks.sequence(checks.text),
    "py_modules": checks.sequence(runtime_envs.local_module),
    "env": env_with_outputs,
    "rollout": checks.matching("blue_green|in_place", '"blue_green" or "in_place"'),
    "start_timeout": optional(checks.positive_duration),
    "serve_options": serve_options.top_level_options,
    "overrides": checks.document,
    "adopt": checks.flag,
}


@frozen(kw_only=True)
class Service(Resource):
    """Ray Serve on a cluster of its own."""

    name: str = field(kw_only=False)
    app: str | Application | Sequence[str | Application] = field(kw_only=False)
    cluster: ClusterSpec = field(kw_only=False)
    working_dir: str | os.PathLike[str] | None = None
    excludes: Sequence[str] = ()
    py_modules: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str | SecretRef | Output] = field(factory=dict, hash=False, repr=False)
    rollout: Literal["blue_green", "in_place"] = "blue_green"
    start_timeout: Duration | None = "30m"
    serve_options: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    overrides: Mapping[str, Any] = field(factory=dict, hash=False, repr=False)
    adopt: bool = False

    def __attrs_post_init__(self) -> None:
        check_resource(self, **_SERVICE_CHECKS)
        try:
            problem = next(_problems(self), "")
        except DeclarationError as error:
            problem = str(error)
        if problem:
            raise DeclarationError(f"{self.address}: {problem}")

    @property
    def address(self) -> str:
        return f"rayservice.{self.name}"


def applications(service: Service) -> list[Application]:
    given = [service.app] if isinstance(service.app, str | Application) else service.app
    return [Application(app) if isinstance(app, str) else app for app in given]


def local_folder(service: Service) -> str | None:
    folder = service.working_dir
    return None if folder is None or is_uri(folder) else str(folder)


def ray_release(service: Service) -> serve_options.Release | None:
    match = re.match(r"v?(\d+)\.(\d+)", ray_version(service.cluster) or "")
    return (int(match[1]), int(match[2])) if match else None


def _problems(service: Service) -> Iterator[str]:
    apps = applications(service)
    if not apps:
        yield 'it has no application. Give one, like "app:build".'
    for what, taken in (
        ("route_prefix", [app.route_prefix for app in apps if app.route_prefix]),
        ("name", [app.name for app in apps]),
    ):
        for twice in sorted({value for value in taken if taken.count(value) > 1}):
            yield f"two applications have the {what} {twice!r}. Give each its own."
    if "serveConfigV2" in service.overrides:
        yield "overrides: give serveConfigV2 as Application and serve_options instead."
    if service.excludes and not (local_folder(service) or service.py_modules):
        yield "excludes has no effect without a local working_dir. Add one, or remove excludes."
    if service.py_modules and is_uri(service.working_dir):
        yield "py_modules travel in its working_dir, which is a URI. Give both as folders, or URIs."
    release = ray_release(service)
    yield from serve_options.lacking(service.serve_options, release)
    for app in apps:
        for options in (app.overrides, *app.deployments.values()):
            yield from serve_options.lacking(options, release)
        for problem in _runtime_env_problems(service, app.runtime_env):
            yield f"application {app.name}: {problem}"


def _runtime_env_problems(service: Service, runtime_env: Mapping[str, Any]) -> Iterator[str]:
    folder = runtime_env.get("working_dir")
    if folder is not None and (service.working_dir is not None or service.py_modules):
        yield "its runtime_env has a working_dir, and the service has code too. Keep one."
    if folder is not None and not is_uri(folder):
        yield "runtime_env: working_dir takes only a URI. Give a folder as Service(working_dir=)."
    yield from filter(None, [runtime_envs.env_problem(runtime_env, service.env)])
    if not all(map(is_uri, runtime_env.get("py_modules") or ())):
        yield "runtime_env: py_modules takes only URIs. Give packages as Service(py_modules=)."
