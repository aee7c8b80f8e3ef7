"""Volumes: a claim on Kubernetes, and a folder on this machine."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any, Self

from attrs import Factory, field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, check_resource
from rayinfra.resources.manifests import CLAIM, Manifest
from rayinfra.resources.units import Quantity, amount

_ACCESS_MODES = ("ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany", "ReadWriteOncePod")
# With its prefix, the name of a pod's volume is at most 63 characters.
_LONGEST_NAME = 56


def _size(value: Any) -> Any:
    if amount(checks.quantity(value)) < 2**20:
        raise ValueError(f'{value!r} is less than a mebibyte. Write it like "100Gi".')
    return value


def _path(value: Any) -> str:
    path = PurePosixPath(checks.text(str(value) if isinstance(value, PurePosixPath) else value))
    if not (path.is_absolute() and path.name) or ".." in path.parts or ":" in str(path):
        raise ValueError(f'{str(value)!r} is no place to mount it. Write it like "/data".')
    return str(path)


@frozen(kw_only=True)
class Volume(Resource):
    """Storage that outlives clusters. `volumes=` mounts it; in an `env`, it stands for its path."""

    name: str = field(kw_only=False)
    size: Quantity = field(kw_only=False)
    path: str = Factory(lambda volume: f"/mnt/{volume.name}", takes_self=True)
    storage_class: str | None = None
    access_mode: str = _ACCESS_MODES[0]
    adopt: bool = False

    def __attrs_post_init__(self) -> None:
        check_resource(
            self,
            name=checks.name(_LONGEST_NAME),
            size=_size,
            path=_path,
            storage_class=checks.optional(lambda name: name and checks.subdomain(name)),
            access_mode=checks.one_of(*_ACCESS_MODES),
            adopt=checks.flag,
        )

    @property
    def address(self) -> str:
        return f"{CLAIM.lower()}.{self.name}"

    def __format__(self, _: str) -> str:
        raise DeclarationError(
            f"{self.address} cannot be part of a text, as its path depends on where the stack "
            "runs. Give it as a whole value in env, and use the variable."
        )


class VolumePath(str):
    """What a `Volume` in an `env` becomes: its path in a pod, which knows where it came from."""

    volume: Volume

    @classmethod
    def of(cls, volume: Volume) -> Self:
        path = cls(volume.path)
        path.volume = volume
        return path


class VolumeClaim(Manifest):
    """The object behind a `Volume`."""


def claim_of(volume: Volume) -> VolumeClaim:
    spec = {
        "accessModes": [volume.access_mode],
        "resources": {"requests": {"storage": str(volume.size)}},
        **({} if volume.storage_class is None else {"storageClassName": volume.storage_class}),
    }
    body = {"apiVersion": "v1", "kind": CLAIM, "metadata": {"name": volume.name}, "spec": spec}
    return VolumeClaim(body, labels=volume.labels, annotations=volume.annotations)


volume_list = checks.sequence(checks.instance(Volume))


def mounted(*lists: Sequence[Volume]) -> list[Volume]:
    """What one pod mounts."""
    by_path: dict[str, Volume] = {}
    for volume in (volume for volumes in lists for volume in volumes):
        if (first := by_path.setdefault(volume.path, volume)).name != volume.name:
            raise DeclarationError(
                f"{first.address} and {volume.address} are both mounted at {volume.path}. Give one "
                "of them another path."
            )
    return sorted(by_path.values(), key=lambda volume: volume.path)


def volumes_in(values: Iterable[object]) -> list[Volume]:
    return [value.volume for value in values if isinstance(value, VolumePath)]
