"""The operator's rules for a cluster's add-ons: GCS storage, TLS, network policy and history."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rayinfra_kuberay.rendering.clusters import groups_of
from rayinfra_kuberay.store.objects import dig, env_entry, ray_container

Spec = Mapping[str, Any]

_TLS_ENV = ("RAY_USE_TLS", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
_COLLECTOR = "ray-history-collector"
_COLLECTOR_ENV = (
    *("POD_IP", "FQ_RAY_IP", "RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE", "RAY_ROLE"),
    *("OWNER_KIND", "OWNER_NAME", "EVENTS_PORT"),
)
_AZURE_STRING, _AZURE_URL = "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_URL"
# What the collector needs for each store: one variable of each tuple.
_STORE_ENV: dict[str, list[tuple[str, ...]]] = {
    "GCS": [("GCS_BUCKET",)],
    "S3": [("S3_REGION",)],
    "ALIYUNOSS": [("OSS_BUCKET",), ("OSS_ENDPOINT",), ("OSS_REGION",)],
    "AZUREBLOB": [(_AZURE_STRING, _AZURE_URL)],
}
_AZURE_MODES = {
    "connection_string": _AZURE_STRING,
    "workload_identity": _AZURE_URL,
    "default": _AZURE_URL,
}
_OPEN_DIRECTION = {"DenyAllEgress": "ingressRules", "DenyAllIngress": "egressRules"}


def problems(spec: Spec) -> Iterator[str]:
    if "gcsFaultToleranceOptions" in spec:
        yield from _gcs_storage(spec["gcsFaultToleranceOptions"], spec.get("headGroupSpec") or {})
    if dig(spec, "tlsOptions", "enabled"):
        for container in (*map(ray_container, groups_of(spec)), spec.get("autoscalerOptions", {})):
            yield from _reserved("tlsOptions", container, _TLS_ENV, ("ray-tls", "/etc/ray/tls"))
    if "networkPolicy" in spec:
        yield from _network_policy(spec["networkPolicy"], spec)
    if "historyServerOptions" in spec:
        yield from _collector(dig(spec, "historyServerOptions", "collectorOptions"), spec)


def _reserved(
    option: str, container: Spec, env: Collection[str], mount: Collection[str] = ()
) -> Iterator[str]:
    for name in env:
        if env_entry(container, name):
            yield f"with {option}, only KubeRay sets the env variable {name}. Remove it."
    for each in container.get("volumeMounts") or ():
        for taken in {each.get("name"), each.get("mountPath")} & set(mount):
            yield f"with {option}, only KubeRay mounts {taken}. Remove that volumeMount."


def _gcs_storage(options: Spec, head: Spec) -> Iterator[str]:
    standby = options.get("activePassiveHeadOptions") or {}
    keys = ("leaseDurationSeconds", "renewDeadlineSeconds", "retryPeriodSeconds")
    times = [standby[key] for key in keys if key in standby]
    if times != sorted(set(times), reverse=True):
        yield f"in activePassiveHeadOptions, it must hold that {' > '.join(keys)}."
    if options.get("backend") != "rocksdb":
        if "storage" in options:
            yield "gcsFaultToleranceOptions.storage needs the rocksdb backend. Set backend."
        elif not options.get("redisAddress"):
            yield "gcsFaultToleranceOptions.redisAddress is required. Add it."
        return
    for key in ("redisAddress", "redisUsername", "redisPassword", "externalStorageNamespace"):
        if options.get(key):
            yield f"gcsFaultToleranceOptions.{key} is for the redis backend. Remove it."
    if standby.get("enabled"):
        yield "activePassiveHeadOptions is for the redis backend. Remove it."
    storage = options.get("storage") or {}
    if storage.get("claimName") and storage.keys() & {"size", "storageClassName", "accessModes"}:
        yield "storage.claimName excludes size, storageClassName and accessModes. Keep one."
    env, volume = ("RAY_gcs_storage", "RAY_gcs_storage_path"), "gcs-storage"
    yield from _reserved("the rocksdb backend", ray_container(head), env, (volume, "/data/gcs"))
    if any(each.get("name") == volume for each in dig(head, "template", "spec", "volumes") or ()):
        yield f"with the rocksdb backend, only KubeRay adds the volume {volume}. Rename it."


def _network_policy(policy: Spec, spec: Spec) -> Iterator[str]:
    by_group, unused = policy.get("workerGroups") or (), _OPEN_DIRECTION.get(policy.get("mode", ""))
    if unused and any(
        dig(r, unused) for r in (policy.get("head"), policy.get("worker"), *by_group)
    ):
        yield f"networkPolicy: {unused} have no effect in mode {policy['mode']}. Remove them."
    names = {group.get("groupName", "") for group in spec.get("workerGroupSpecs") or ()}
    for name in sorted(names):
        if name != name.lower() or "_" in name or "." in name:
            yield f"networkPolicy needs group names of a-z, 0-9 and '-'. Rename {name}."
    for rules in by_group:
        if rules.get("groupName") not in names:
            yield f"networkPolicy.workerGroups names {rules.get('groupName')}, which is no group."


def _collector(options: Spec | None, spec: Spec) -> Iterator[str]:
    if not options:
        yield "historyServerOptions needs collectorOptions. Add them."
        return
    yield from _reserved("collectorOptions", options, _COLLECTOR_ENV)
    env = {each.get("name"): each for each in options.get("env") or ()}
    store = (dig(env, "STORAGE_BACKEND", "value") or "").upper()
    if not store:
        yield "collectorOptions.env needs STORAGE_BACKEND, as a plain value. Add it."
    mode = (dig(env, "AZURE_STORAGE_AUTH_MODE", "value") or "").strip().lower()
    by_mode: list[tuple[str, ...]]
    by_mode = [(_AZURE_MODES[mode],)] if store == "AZUREBLOB" and mode in _AZURE_MODES else []
    for names in by_mode or _STORE_ENV.get(store, []):
        if not any(dig(env, name, "value") or dig(env, name, "valueFrom") for name in names):
            yield f"for {store}, collectorOptions.env needs {' or '.join(names)}. Add it."
    for group in groups_of(spec):
        containers = dig(group, "template", "spec", "containers") or ()
        if any(container.get("name") == _COLLECTOR for container in containers):
            yield f"with collectorOptions, only KubeRay adds the container {_COLLECTOR}. Rename it."
