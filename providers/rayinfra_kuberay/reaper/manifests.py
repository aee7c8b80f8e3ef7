"""The reaper's objects. It needs no image of its own: its code is a zipapp in a ConfigMap."""

from __future__ import annotations

import base64
import io
import zipfile
from collections.abc import Mapping
from functools import cache
from typing import Any

from rayinfra import __version__
from rayinfra.provider import digest
from rayinfra_kuberay.rbac import RBAC, REAPER_RULES, role
from rayinfra_kuberay.reaper.heartbeat import HEARTBEAT
from rayinfra_kuberay.reaper.program import ALIVE_FILE, READY_FILE, STATE_FOLDER
from rayinfra_kuberay.store.api import Object, group_path

NAME, TOKENS = "rayinfra-reaper", "rayinfra-reaper-tokens"
DEFAULT_IMAGE = "python:3.13-slim"
VERSION_ANNOTATION = "rayinfra.io/version"
LABELS = {"app.kubernetes.io/name": NAME}
SELECTOR = f"app.kubernetes.io/name={NAME}"
# The default image would run as root, which the restricted Pod Security profile refuses.
USER = 65532
CODE_VOLUME = "code"
_HUNG_SECONDS = 600
_PYTHON = ["python3", "-I", "-S"]
_MAIN = "from rayinfra_kuberay.reaper.program import main\n\nmain()\n"


@cache
def _sources() -> dict[str, str]:
    from importlib import metadata, resources  # slow to load, and many plans need no reaper

    files = {
        "__main__.py": _MAIN,
        "rayinfra/__init__.py": "from rayinfra.lifecycle.version import __version__\n",
        "rayinfra/provider.py": "from rayinfra.lifecycle.exports import *\n",
        "rayinfra_kuberay/__init__.py": "",
        "rayinfra_kuberay/reaper/__init__.py": "",
    }
    for name in ("program.py", "heartbeat.py"):
        source = resources.files(__package__) / name
        files[f"rayinfra_kuberay/reaper/{name}"] = source.read_text("utf-8")
    for package in ("rayinfra.lifecycle", "rayinfra_kuberay.store", "cronsim"):
        for module in resources.files(package).iterdir():
            if module.name.endswith(".py"):
                files[f"{package.replace('.', '/')}/{module.name}"] = module.read_text("utf-8")
    files["cronsim/LICENSE"] = metadata.distribution("cronsim").read_text("LICENSE") or ""
    return files


def code_name() -> str:
    """From the sources, since two machines may compress them differently."""
    return f"{NAME}-{digest(_sources(), 10)}"


def zipapp() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(_sources().items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _object(api_version: str, kind: str, name: str, **rest: object) -> Object:
    metadata = {"name": name, "labels": LABELS, "annotations": {VERSION_ANNOTATION: __version__}}
    return {"apiVersion": api_version, "kind": kind, **rest, "metadata": metadata}


def binding(name: str, namespace: str) -> Object:
    return _object(
        f"{RBAC}/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
    )


def tokens_role() -> Object:
    """It starts empty. Each cluster's token Secret is added by name."""
    return role(TOKENS, [])


def path(body: Mapping[str, Any], namespace: str) -> str:
    group = group_path(body["apiVersion"])
    return f"{group}/namespaces/{namespace}/{body['kind'].lower()}s/{body['metadata']['name']}"


def access(namespace: str) -> list[Object]:
    """Its account and what that may do, but for the tokens' Role, in the order to create them."""
    return [
        _object("v1", "ServiceAccount", NAME),
        _object(f"{RBAC}/v1", "Role", NAME, rules=REAPER_RULES),
        binding(NAME, namespace),
        binding(TOKENS, namespace),
    ]


def heartbeat() -> Object:
    return _object("v1", "ConfigMap", HEARTBEAT)


def code() -> Object:
    data = {"reaper.pyz": base64.b64encode(zipapp()).decode()}
    return _object("v1", "ConfigMap", code_name(), immutable=True, binaryData=data)


def deployment(template: Mapping[str, Any]) -> Object:
    spec = {
        "replicas": 1,
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": LABELS},
        "template": template,
    }
    return _object("apps/v1", "Deployment", NAME, spec=spec)


def pod_defaults() -> Object:
    """What an upgrade leaves as it finds it."""
    container = {
        "name": "reaper",
        "image": DEFAULT_IMAGE,
        # Each thread would otherwise get a heap of its own.
        "env": [{"name": "MALLOC_ARENA_MAX", "value": "1"}],
        "resources": {
            "requests": {"cpu": "50m", "memory": "64Mi"},
            "limits": {"cpu": "500m", "memory": "512Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    security = {
        "runAsNonRoot": True,
        "runAsUser": USER,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {"spec": {"securityContext": security, "containers": [container]}}


def pod_essentials() -> Object:
    """What goes with this version's code."""
    age = f"time.time() - os.path.getmtime('{STATE_FOLDER}/{ALIVE_FILE}')"
    container = {
        "name": "reaper",
        "command": [*_PYTHON, "/code/reaper.pyz"],
        "volumeMounts": [
            {"name": CODE_VOLUME, "mountPath": "/code", "readOnly": True},
            {"name": "state", "mountPath": STATE_FOLDER},
        ],
        "startupProbe": _probe(f"open('{STATE_FOLDER}/{READY_FILE}')", period=1, failures=600),
        "livenessProbe": _probe(
            f"import os, time; assert {age} < {_HUNG_SECONDS}, 'a sweep hangs'",
            period=30,
            failures=2,
        ),
    }
    pod = {
        "serviceAccountName": NAME,
        "containers": [container],
        "volumes": [
            {"name": CODE_VOLUME, "configMap": {"name": code_name()}},
            {"name": "state", "emptyDir": {}},
        ],
    }
    return {"metadata": {"labels": LABELS}, "spec": pod}


def _probe(program: str, period: int, failures: int) -> Object:
    return {
        "exec": {"command": [*_PYTHON, "-c", program]},
        "periodSeconds": period,
        "timeoutSeconds": 10,
        "failureThreshold": failures,
    }
