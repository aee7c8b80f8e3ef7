"""Which environment variables reach the supervisor, a node and a job."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from rayinfra.provider import SECRET_KIND, Body, secret_values
from rayinfra_local import specs
from rayinfra_local.database import Database
from rayinfra_local.processes import NODE_VARIABLE

# The provider's promises rest on these, so nothing overrides them.
_SETTINGS = {
    # Without this, Ray trades 127.0.0.1 for the address of the default route.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports even that its statistics are off, unless it has nowhere to send that.
    "RAY_USAGE_STATS_REPORT_URL": "",
    "DASHBOARD_METRIC_PORT": "0",
    "AUTOSCALER_METRIC_PORT": "0",
    "RAY_enable_autoscaler_v2": "1",
    # Else a process that sets its title overwrites the variable by which its node finds it.
    "SPT_NOENV": "1",
    # A job's log is collected on the head.
    "RAY_JOB_ALLOW_DRIVER_ON_WORKER_NODES": "0",
}
FIXED = {
    *_SETTINGS, NODE_VARIABLE, "RAY_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN",
    "RAY_CLOUD_INSTANCE_ID", "RAY_NODE_TYPE_NAME",
}  # fmt: skip
_DEFAULTS = {
    # A job has a runtime env of its own, so workers started ahead of it would go unused.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "AUTOSCALER_UPDATE_INTERVAL_S": "2",
    # Else a driver could not set a variable that its job has inherited.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
}
# These describe the caller's shell, or a Ray cluster that the caller uses or runs on.
_CALLERS_OWN = {
    *FIXED, "_", "OLDPWD", "PWD", "SHLVL", "RAY_API_SERVER_ADDRESS", "RAY_DASHBOARD_ADDRESS",
    "RAY_GCS_SERVER_PORT", "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_JOB_HEADERS", "RAY_JOB_ID",
    "RAY_NODE_ID", "RAY_RAYLET_PID", "RAY_REDIS_ADDRESS", "RAY_CLIENT_MODE", "RAY_LD_PRELOAD",
}  # fmt: skip
# What it takes to run Python and to install packages. A node outlives its command and serves
# other commands' jobs, so it inherits only these.
_MACHINE = {
    "HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER", "VIRTUAL_ENV",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE",
}  # fmt: skip
_MACHINE_PREFIXES = (
    "CONDA_", "CUDA_", "DYLD_", "LC_", "LD_", "PIP_", "PYTHON", "RAY_", "SSL_", "UV_",
)  # fmt: skip
# Ray sets these for each task.
_DEVICE_SUFFIX = "_VISIBLE_DEVICES"


class MissingSecret(Exception):
    """A `SecretRef` cannot be read yet."""


def capture() -> dict[str, Any]:
    """This command's Python and environment, to be stored with what it creates."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _CALLERS_OWN and not name.startswith("RAY_AUTH_") and _is_text(name + value)
    }
    path = variables.get("PATH", os.defpath).split(os.pathsep)
    variables["PATH"] = os.pathsep.join(dict.fromkeys([os.path.dirname(sys.executable), *path]))
    variables.setdefault("HOME", os.path.expanduser("~"))
    if variables.get("PYTHONPATH"):
        entries = variables["PYTHONPATH"].split(os.pathsep)
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries))
    return {"python": sys.executable, "environment": variables}


def _is_text(value: str) -> bool:
    """Whether Ray can carry it: bytes that are not UTF-8 show as surrogates."""
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


def of_machine(captured: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in captured.items()
        if name.upper() in _MACHINE
        or name.startswith(_MACHINE_PREFIXES)
        or name.endswith(_DEVICE_SUFFIX)
    }


def _declared_names(cluster: Body) -> set[str]:
    return {name for role in specs.roles(cluster) for name in role.get("env") or ()}


def for_node(
    captured: Mapping[str, str], cluster: Body, declared: Mapping[str, str]
) -> dict[str, str]:
    # Jobs leave alone what any role declares, so the other roles get the user's value here.
    withheld = {name: captured[name] for name in _declared_names(cluster) & captured.keys()}
    own = {name: value for name, value in declared.items() if name not in FIXED}
    return {**_DEFAULTS, **of_machine(captured), **withheld, **own, **_SETTINGS}


def for_job(captured: Mapping[str, str], cluster: Body) -> dict[str, str]:
    """What a job inherits from the command that submitted it. A role's own `env` wins."""
    declared = _declared_names(cluster)
    return {
        name: value
        for name, value in captured.items()
        if name not in declared and not name.endswith(_DEVICE_SUFFIX)
    }


def resolve(database: Database, body: Body) -> dict[str, str]:
    """The `env` of a role or a job, with its Secrets read."""
    return {name: _value(database, name, *value) for name, value in (body.get("env") or {}).items()}


def _value(database: Database, variable: str, source: str, first: str, *rest: str) -> str:
    if source == specs.VOLUME:
        return str(database.folder.volume(first))
    return _secret(database, variable, first, *rest) if source == specs.SECRET else first


def _secret(database: Database, variable: str, name: str, key: str) -> str:
    secret = database.get(SECRET_KIND, name)
    if secret is None:
        raise MissingSecret(
            f"{variable} needs the Secret {name}, which does not exist. Declare it as a Manifest."
        )
    value = secret_values(secret.body).get(key)
    if value is None:
        raise MissingSecret(f"{variable} needs the key {key}, which the Secret {name} lacks.")
    text = value.decode(errors="surrogateescape")
    if "\0" in text or not _is_text(text):
        raise MissingSecret(f"{variable} needs text, but {key} of the Secret {name} is binary.")
    return text
