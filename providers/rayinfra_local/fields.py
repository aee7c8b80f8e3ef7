"""What each path in a body is called, and what it takes to change it."""

from __future__ import annotations

from rayinfra.provider import CLUSTER, SERVICE, Effect, Field, Path, is_secret

_GROUP_EFFECTS = {
    "name": Effect.CAPACITY,
    "replicas": Effect.CAPACITY,
    "min_replicas": Effect.CAPACITY,
    "max_replicas": Effect.CAPACITY,
    "idle_timeout": Effect.IN_PLACE,
}


def _unbracketed(path: Path) -> Path:
    return tuple(key.strip("[]") for key in path)


def cluster_field(path: Path) -> Field:
    match path := _unbracketed(path):
        case ("labels" | "annotations", *_):
            return Field(path, Effect.IN_PLACE)
        case ("suspend",):
            return Field(path, Effect.CAPACITY, default=False)
        case ("autoscaling",):
            return Field(path, Effect.RESTART, default=False)
        case ("workers",) | ("workers", _):
            return Field(path, Effect.CAPACITY)
        case ("workers", _, key) if key in _GROUP_EFFECTS:
            return Field(path, _GROUP_EFFECTS[key])
        case ("workers", group, *rest):
            return _role_field(("workers", group), tuple(rest))
        case ("head", *rest):
            return _role_field(("head",), tuple(rest))
    return Field(path, Effect.RESTART, sensitive=is_secret(CLUSTER, path))


def _role_field(role: Path, path: Path) -> Field:
    return Field(
        (*role, *path),
        Effect.RESTART,
        sensitive=is_secret(CLUSTER, path),
        quantity=path[:1] in (("requests",), ("limits",)),
    )


def manifest_field(kind: str, path: Path) -> Field:
    if (kind, path) == (SERVICE, ("apiVersion",)):
        # A `Manifest` in the place of a `Service` is only stored, so that ends the service.
        return Field(path, Effect.RESTART)
    if path[:2] in (("metadata", "labels"), ("metadata", "annotations")):
        return Field(path[1:], Effect.IN_PLACE, sensitive=is_secret(kind, path))
    sized = path[-2:-1] in (("requests",), ("limits",))
    return Field(_unbracketed(path), Effect.IN_PLACE, None, is_secret(kind, path), quantity=sized)
