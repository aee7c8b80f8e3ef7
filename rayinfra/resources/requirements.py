"""The files of requirements that a runtime env names, read here because a cluster cannot."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources.base import Resource
from rayinfra.resources.jobs import Job
from rayinfra.resources.services import Service, applications

_MOST_BYTES = 2**20
_COMMENT = re.compile(r"(^|\s)#.*")
# An address, or a path that Ray expands, is for pip on the cluster to read.
_OTHER_FILE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(?![\s=]|\w+://|\$\{)(.+)")


def with_requirements_read(resource: Resource, root: Path) -> Resource:
    """The same resource, unless it names such a file."""
    try:
        # For KubeRay's own submitter, a path is one inside the pod.
        if isinstance(resource, Job) and resource.runtime_env and not resource.submitter.native:
            if (read := _with_files_read(resource.runtime_env, root)) != resource.runtime_env:
                return evolve(resource, runtime_env=read)
        elif isinstance(resource, Service):
            given = applications(resource)
            apps = [evolve(a, runtime_env=_with_files_read(a.runtime_env, root)) for a in given]
            if apps != given:
                return evolve(resource, app=apps)
    except DeclarationError as error:
        raise DeclarationError(f"{resource.address}: {error}") from None
    return resource


def _with_files_read(runtime_env: Mapping[str, Any], root: Path) -> dict[str, Any]:
    found = dict(runtime_env)
    for key in ("pip", "uv"):
        value = found.get(key)
        if isinstance(value, str):
            found[key] = list(_packages(root / os.path.expanduser(value)))
        elif isinstance(value, Mapping) and isinstance(value.get("packages"), str):
            path = root / os.path.expanduser(value["packages"])
            found[key] = {**value, "packages": list(_packages(path))}
    # Any other text is the name of an environment in the image.
    if isinstance(conda := found.get("conda"), str) and conda.endswith((".yml", ".yaml")):
        found["conda"] = _environment(root / os.path.expanduser(conda))
    return found


def _packages(path: Path, including: tuple[Path, ...] = ()) -> Iterator[str]:
    if path.resolve() in including:
        raise DeclarationError(f"runtime_env: {path} includes itself. Remove that line.")
    for line in re.sub(r"\\\r?\n", " ", _text(path)).splitlines():
        line = _COMMENT.sub("", line).strip()
        other = _OTHER_FILE.fullmatch(line)
        if other and other[1] in ("-c", "--constraint"):
            raise DeclarationError(
                f"runtime_env: {path} takes constraints from {other[2]}, which the cluster cannot "
                "read. Give their URL, or pin the versions in the file itself."
            )
        if other:
            yield from _packages(path.parent / other[2], (*including, path.resolve()))
        elif line:
            yield line


def _environment(path: Path) -> Any:
    import yaml

    try:
        environment = yaml.safe_load(_text(path))
    except yaml.YAMLError:
        environment = None
    if not isinstance(environment, dict):
        raise DeclarationError(f"runtime_env: {path} is no conda environment in YAML. Mend it.")
    return environment


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise DeclarationError(f"runtime_env: {path} is above the limit of 1 MiB.")
        # PowerShell's `pip freeze >` writes UTF-16.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    except OSError as error:
        raise DeclarationError(
            f"runtime_env: cannot read {path}: {error.strerror}. Name a file, or give a list."
        ) from None
