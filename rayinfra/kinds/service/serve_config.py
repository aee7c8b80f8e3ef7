"""Serve's config: made from a declaration, and compared field by field."""

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve

from rayinfra.lifecycle.ray_env import with_env
from rayinfra.planning.diff import SENSITIVE, FieldChange
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Body, Path
from rayinfra.resources.outputs import UNKNOWN, filled
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.secret_fields import is_secret_in_serve
from rayinfra.resources.services import CODE_URI, Application, ServesDefault, Service, applications
from rayinfra.resources.volumes import VolumePath

Tree = dict[str, Any]
# Of jobs, by address.
Outputs = Mapping[str, Mapping[str, Any] | None]

# Apply adds it to each config that it changes, and Serve says which one it has.
CONFIG_ID = "config_id"
APP, OPTIONS, DEPLOYMENTS = "app", "serve_options", "deployments"
_ABSENT: Any = object()


def with_env_in_nodes(service: Service) -> Service:
    """Serve's config cannot name a Secret or a volume, so replicas inherit those from nodes."""
    late = {
        n: value for n, value in service.env.items() if isinstance(value, SecretRef | VolumePath)
    }
    plain = {name: value for name, value in service.env.items() if name not in late}
    cluster = evolve(service.cluster, env={**service.cluster.env, **late})
    return evolve(service, cluster=cluster, env=plain) if late else service


def config_of(service: Service, has_code: bool, values: Outputs) -> Body:
    env = filled(with_env_in_nodes(service).env, values)
    folder = CODE_URI if has_code else service.working_dir
    apps = [
        _application(evolve(app, args=filled(app.args, values, text=False)), folder, env)
        for app in applications(service)
    ]
    return {**service.serve_options, "applications": apps}


def _application(app: Application, folder: object, env: Mapping[str, str]) -> Tree:
    named = {"name": app.name, "route_prefix": app.route_prefix, "import_path": app.import_path}
    runtime_env = {**app.runtime_env, **({"working_dir": folder} if folder else {})}
    more = {
        "args": app.args,
        "runtime_env": with_env(runtime_env, env),
        DEPLOYMENTS: [{"name": name, **options} for name, options in app.deployments.items()],
    }
    return {
        **{key: value for key, value in named.items() if not isinstance(value, ServesDefault)},
        **{key: value for key, value in more.items() if value},
        **app.overrides,
    }


def by_name(config: Body) -> Tree:
    """With applications and deployments under their names, and their defaults filled in."""
    apps = {}
    for name, app in _named(config.get("applications")).items():
        filled_in = {key: app.get(key) or {} for key in ("args", "runtime_env")}
        deployments = _named(app.get(DEPLOYMENTS))
        apps[name] = {"route_prefix": "/", **app, **filled_in, DEPLOYMENTS: deployments}
    options = {k: value for k, value in config.items() if k not in ("applications", CONFIG_ID)}
    return {APP: apps, OPTIONS: options}


def _named(items: Any) -> Tree:
    found = [dict(item) for item in items if isinstance(item, dict)] if type(items) is list else []
    return {item.pop("name", "default"): item for item in found}


def edited(live: Body, desired: Body, ignored: Ignored) -> Body:
    """The config to send: the live one if it says the same, and with what is ignored kept."""
    before, wanted = by_name(live), by_name(desired)
    after = _keeping(before, wanted, (), ignored)
    if not any(changes(before, after)):
        return live
    if after == wanted:
        return desired
    apps = [
        {"name": name, **app, DEPLOYMENTS: [{"name": n, **d} for n, d in app[DEPLOYMENTS].items()]}
        for name, app in after[APP].items()
    ]
    return {**after[OPTIONS], "applications": apps}


def _keeping(before: Any, after: Any, path: Path, ignored: Ignored) -> Any:
    variable = ("env", *path[4:]) if path[2:4] == ("runtime_env", "env_vars") else ()
    if path and ignored.covers(path, variable):
        return before
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    kept = {
        key: _keeping(before.get(key, _ABSENT), after.get(key, _ABSENT), (*path, str(key)), ignored)
        for key in {**after, **before}
    }
    return {key: value for key, value in kept.items() if value is not _ABSENT}


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if type(tree) is list and dict in map(type, tree):
        tree = dict(enumerate(tree))
    if isinstance(tree, dict) and (tree or len(path) <= 3 or path[2:-1] == (DEPLOYMENTS,)):
        for key, value in tree.items():
            yield from leaves(value, (*path, str(key)))
    else:
        yield path, tree


def changes(before: Tree, after: Tree) -> Iterator[tuple[Path, Any, Any]]:
    old, new = dict(leaves(before)), dict(leaves(after))
    for path in {**new, **old}:
        one, other = old.get(path, _ABSENT), new.get(path, _ABSENT)
        if one != other or isinstance(one, bool) != isinstance(other, bool):
            yield path, old.get(path), new.get(path)


def shown(path: Path, value: Any) -> Any:
    secret = is_secret_in_serve(path[2:])
    return SENSITIVE if secret and value not in (None, UNKNOWN, CODE_URI) else value


def field_change(path: Path, before: Any, after: Any) -> FieldChange:
    return FieldChange(".".join(path), shown(path, before), shown(path, after))
