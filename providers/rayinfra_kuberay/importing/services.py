"""A RayService as a `Service`."""

from __future__ import annotations

from typing import Any

from rayinfra.provider import CODE_URI, IN_PLACE, Application, DeclarationError, Service
from rayinfra_kuberay.importing import clusters
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.rendering.services import NO_NEW_CLUSTER, RayServices
from rayinfra_kuberay.store.api import Object

_ARGUMENTS = ("name", "route_prefix", "args", "runtime_env")


def service_call(body: Object, services: RayServices, keywords: Object, notes: list[str]) -> Call:
    parts = services.split(body)
    options = dict(parts.config)
    apps = _mappings(options.pop("applications", None), "applications")
    if options.pop("config_id", None):
        notes.append("config_id is left out, because apply sets its own.")
    if parts.release.bundle:
        notes.append("its code came from a local folder. Add that as working_dir.")
    calls = [_application(app, bool(parts.release.bundle)) for app in apps]
    overrides = {key: body["spec"][key] for key in parts.options if key in body["spec"]}
    if overrides.get("upgradeStrategy") == {"type": NO_NEW_CLUSTER}:
        del overrides["upgradeStrategy"]
    in_place = parts.options["upgradeStrategy"]["type"] == NO_NEW_CLUSTER
    more = {"rollout": in_place and IN_PLACE, "serve_options": options, "overrides": overrides}
    cluster = clusters.spec_call(dict(parts.cluster["spec"]), services.features, notes)
    return Call(
        Service,
        (body["metadata"]["name"], calls[0] if len(calls) == 1 else calls, cluster),
        {**{key: value for key, value in more.items() if value}, **keywords},
    )


def _mappings(items: Any, what: str) -> list[Object]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise DeclarationError(f"its serveConfigV2 has no list of {what}.")
    return [dict(item) for item in items]


def _application(app: Object, had_code: bool) -> Call:
    path = app.pop("import_path", None)
    keywords = {key: app.pop(key) for key in _ARGUMENTS if key in app}
    if had_code and (keywords.get("runtime_env") or {}).get("working_dir") == CODE_URI:
        del keywords["runtime_env"]["working_dir"]
    listed = _mappings(app.pop("deployments", None) or [], "deployments")
    deployments = {each.pop("name", None): each for each in listed}
    if len(deployments) < len(listed):
        raise DeclarationError("its serveConfigV2 has two deployments of one name.")
    keywords |= {"deployments": deployments, "overrides": app}
    said = {key: value for key, value in keywords.items() if value or key == "route_prefix"}
    return Call(Application, (path,), said)
