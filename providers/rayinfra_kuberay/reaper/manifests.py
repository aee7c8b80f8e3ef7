"""The reaper's objects. It needs no image of its own: its code is a zipapp in a ConfigMap."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from importlib import resources

from rayinfra import __version__
from rayinfra_kuberay.rbac import RBAC, REAPER_RULES, role
from rayinfra_kuberay.reaper.program import READY_FILE
from rayinfra_kuberay.store.api import Object

NAME, TOKENS = "rayinfra-reaper", "rayinfra-reaper-tokens"
DEFAULT_IMAGE = "python:3.13-slim"
VERSION_ANNOTATION = "rayinfra.io/version"
LABELS = {"app.kubernetes.io/name": NAME}
_MAIN = "from rayinfra_kuberay.reaper.program import main\n\nmain()\n"


def zipapp() -> bytes:
    files = {
        "__main__.py": _MAIN,
        "rayinfra/__init__.py": "from rayinfra.lifecycle.version import __version__\n",
        "rayinfra/provider.py": "from rayinfra.lifecycle.exports import *\n",
        "rayinfra_kuberay/__init__.py": "",
        "rayinfra_kuberay/reaper/__init__.py": "",
        "rayinfra_kuberay/reaper/program.py": (
            resources.files(__package__) / "program.py"
        ).read_text("utf-8"),
    }
    for package in ("rayinfra.lifecycle", "rayinfra_kuberay.store"):
        for module in resources.files(package).iterdir():
            if module.name.endswith(".py"):
                files[f"{package.replace('.', '/')}/{module.name}"] = module.read_text("utf-8")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _object(api_version: str, kind: str, name: str, **rest: object) -> Object:
    metadata = {"name": name, "labels": LABELS, "annotations": {VERSION_ANNOTATION: __version__}}
    return {"apiVersion": api_version, "kind": kind, **rest, "metadata": metadata}


def _binding(name: str, namespace: str) -> Object:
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


def objects(namespace: str, image: str) -> list[Object]:
    """All but the tokens' Role, in the order to create them."""
    code = zipapp()
    code_name = f"{NAME}-{hashlib.sha256(code).hexdigest()[:10]}"
    encoded = base64.b64encode(code).decode()
    return [
        _object("v1", "ServiceAccount", NAME),
        _object(f"{RBAC}/v1", "Role", NAME, rules=REAPER_RULES),
        _binding(NAME, namespace),
        _binding(TOKENS, namespace),
        _object("v1", "ConfigMap", code_name, immutable=True, binaryData={"reaper.pyz": encoded}),
        _object("apps/v1", "Deployment", NAME, spec=_deployment(image, code_name)),
    ]


def _deployment(image: str, code_name: str) -> Object:
    container = {
        "name": "reaper",
        "image": image,
        "command": ["python3", "-I", "-S", "/code/reaper.pyz"],
        # Each thread would otherwise get a heap of its own.
        "env": [{"name": "MALLOC_ARENA_MAX", "value": "1"}],
        "resources": {
            "requests": {"cpu": "50m", "memory": "64Mi"},
            "limits": {"cpu": "500m", "memory": "512Mi"},
        },
        "volumeMounts": [
            {"name": "code", "mountPath": "/code", "readOnly": True},
            {"name": "state", "mountPath": "/state"},
        ],
        "startupProbe": {
            "exec": {"command": ["python3", "-I", "-S", "-c", f"open({READY_FILE!r})"]},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 600,
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    pod = {
        "serviceAccountName": NAME,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [
            {"name": "code", "configMap": {"name": code_name}},
            {"name": "state", "emptyDir": {}},
        ],
    }
    return {
        "replicas": 1,
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
