"""Serve's options. Serve drops a key that it does not know, so they are checked here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.resources import checks
from rayinfra.resources.checks import Check, optional

Release = tuple[int, int]


def _options(**known: Check) -> Check:
    def key(name: Any) -> None:
        if checks.text(name) not in known:
            from difflib import get_close_matches

            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
            raise ValueError(f"Serve has no option {name!r} here. {hint}")

    def rule(value: Any) -> dict[str, Any]:
        given: dict[str, Any] = checks.mapping(key, checks.data)(value)
        for name, item in given.items():
            try:
                optional(known[name])(item)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return given

    return rule


def _number(least: float = 0, most: float | None = None) -> Check:
    def rule(value: Any) -> Any:
        if type(value) not in (int, float) or not least <= value <= (most or value):
            span = f"from {least} to {most}" if most else f"of at least {least}"
            raise ValueError(f"expected a number {span}, but got {value!r}.")
        return value

    return rule


def _each(rule: Check, names: str) -> dict[str, Check]:
    return dict.fromkeys(names.split(), rule)


def _replicas(value: Any) -> Any:
    return value if value == "auto" else checks.count(1)(value)


_LOGGING = _options(
    encoding=checks.one_of("TEXT", "JSON"),
    enable_access_log=checks.flag,
    **_each(checks.data, "log_level logs_dir additional_log_standard_attrs"),
)
_AUTOSCALING = _options(
    max_replicas=checks.count(1),
    **_each(checks.count(), "min_replicas initial_replicas"),
    **_each(checks.data, "aggregation_function policy"),
    **_each(
        _number(),
        """target_ongoing_requests target_num_ongoing_requests_per_replica metrics_interval_s
        look_back_period_s smoothing_factor upscale_smoothing_factor downscale_smoothing_factor
        upscaling_factor downscaling_factor downscale_delay_s downscale_to_zero_delay_s
        upscale_delay_s""",
    ),
)
_DEPLOYMENT = _options(
    num_replicas=_replicas,
    autoscaling_config=_AUTOSCALING,
    logging_config=_LOGGING,
    max_queued_requests=checks.count(-1),
    max_surge_percent=checks.count(),
    rolling_update_percentage=_number(0, 1),
    placement_group_strategy=checks.one_of("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"),
    user_config=checks.data,
    ray_actor_options=_options(
        **_each(_number(), "num_cpus num_gpus memory object_store_memory"),
        **_each(checks.document, "runtime_env resources label_selector"),
        **_each(checks.data, "accelerator_type fallback_strategy"),
    ),
    backpressure_config=_options(status_code=checks.count(), retry_after_s=_number()),
    gang_scheduling_config=_options(
        **_each(checks.data, "gang_size gang_placement_strategy runtime_failure_policy")
    ),
    request_router_config=_options(
        **_each(
            checks.data,
            """request_router_class request_router_kwargs request_routing_stats_period_s
            request_routing_stats_timeout_s initial_backoff_s backoff_multiplier max_backoff_s""",
        )
    ),
    **_each(checks.count(1), "max_ongoing_requests max_concurrent_queries max_replicas_per_node"),
    **_each(
        _number(),
        """graceful_shutdown_wait_loop_s graceful_shutdown_timeout_s health_check_period_s
        health_check_timeout_s""",
    ),
    **_each(
        checks.sequence(checks.document),
        "placement_group_bundles placement_group_bundle_label_selector deployment_actors",
    ),
)
application_options = _options(
    logging_config=_LOGGING, autoscaling_policy=checks.document, external_scaler_enabled=checks.flag
)
top_level_options = _options(
    proxy_location=checks.one_of("EveryNode", "HeadOnly", "Disabled"),
    target_capacity=_number(0, 100),
    logging_config=_LOGGING,
    http_options=_options(
        port=checks.count(1),
        **_each(_number(), "request_timeout_s keep_alive_timeout_s"),
        **_each(
            checks.text, "host root_path ssl_keyfile ssl_certfile ssl_keyfile_password ssl_ca_certs"
        ),
    ),
    grpc_options=_options(
        port=checks.count(1),
        grpc_servicer_functions=checks.sequence(checks.text),
        request_timeout_s=_number(),
        enable_reflection=checks.flag,
    ),
    **_each(checks.document, "controller_options tracing_config"),
)


def deployment_options(value: Any) -> dict[str, Any]:
    options: dict[str, Any] = _DEPLOYMENT(value)
    scaling = options.get("autoscaling_config")
    if scaling is not None and type(options.get("num_replicas")) is int:
        raise ValueError("a fixed num_replicas excludes autoscaling_config. Keep one.")
    least, most = ((scaling or {}).get(key) for key in ("min_replicas", "max_replicas"))
    if least and most and least > most:
        raise ValueError(f"min_replicas {least} is above max_replicas {most}.")
    return options


# The first Ray whose schema has each, and the first that is known to lack it again.
_ADDED: dict[str, Release] = {
    name: (2, minor)
    for minor, names in {
        10: "max_ongoing_requests max_queued_requests target_ongoing_requests",
        48: "request_router_config",
        50: "downscale_to_zero_delay_s policy ssl_ca_certs ssl_certfile ssl_keyfile",
        51: "aggregation_function autoscaling_policy",
        53: "external_scaler_enabled",
        54: "fallback_strategy label_selector placement_group_bundle_label_selector",
        55: "backoff_multiplier deployment_actors gang_scheduling_config initial_backoff_s "
        "max_backoff_s",
        56: "controller_options rolling_update_percentage",
        58: "backpressure_config",
        59: "tracing_config",
        60: "enable_reflection max_surge_percent",
    }.items()
    for name in names.split()
}
_REMOVED_BY = (2, 40)
_REMOVED = {
    "max_concurrent_queries": "Use max_ongoing_requests.",
    "target_num_ongoing_requests_per_replica": "Use target_ongoing_requests.",
    "object_store_memory": "Remove it.",
}
_FREE_FORM = ("user_config", "controller_options", "tracing_config")


def lacking(options: Mapping[str, Any], ray: Release | None) -> Iterator[str]:
    """What this Ray would drop, of checked options. An unknown Ray is taken for a recent one."""
    for key, value in options.items():
        if ray and ray < _ADDED.get(key, ray):
            yield f"Ray 2.{ray[1]} has no option {key}. Use Ray 2.{_ADDED[key][1]} or later."
        elif key in _REMOVED and (ray or _REMOVED_BY) >= _REMOVED_BY:
            yield f"Serve no longer has the option {key}. {_REMOVED[key]}"
        elif isinstance(value, dict) and key.endswith(("_config", "_options")):
            yield from () if key in _FREE_FORM else lacking(value, ray)
