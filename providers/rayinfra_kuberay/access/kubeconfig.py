"""Finding and merging kubeconfig files, by the rules of client-go's `clientcmd`."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from rayinfra.provider import ProviderError

T = TypeVar("T")

_OF_POD = "this pod's service account"
_YAML_NAMES = {str: "text", bool: "true or false", list: "a list", dict: "a mapping"}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves dates as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)


class Entry(NamedTuple):
    """A part of a kubeconfig, such as a cluster or a user, and the file that it came from."""

    title: str
    fields: dict[str, Any]
    file: Path
    name: str = ""

    def get(self, key: str, kind: type[T]) -> T:
        value = self.fields.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.refusal(f"{key} has to be {_YAML_NAMES[kind]}")
        return kind() if value is None else value

    def text(self, key: str) -> str:
        return self.get(key, str)

    def part(self, key: str) -> Entry:
        return self._replace(fields=self.get(key, dict))

    def path(self, key: str) -> Path | None:
        return self.file.parent / self.text(key) if self.text(key) else None

    def content(self, key: str) -> bytes:
        """What is given in place as `key`-data, or in the file that `key` names."""
        path, data = self.path(key), self.text(f"{key}-data")
        if path and data:
            raise self.refusal(f"both {key} and {key}-data are given")
        try:
            return path.read_bytes() if path else base64.b64decode(data)
        except OSError as error:
            raise self.refusal(f"cannot read {key} {path}: {error.strerror}") from None
        except ValueError:
            raise self.refusal(f"{key}-data is not base64") from None

    def refusal(self, problem: str, advice: str = "Mend it, or pass --context") -> ProviderError:
        where = f"{self.title}: " if self.title else ""
        return ProviderError(
            f"the kubeconfig {self.file} cannot be used: {where}{problem}. {advice}."
        )


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Entry
    user: Entry


def choose(kubeconfig: str | None, name: str | None) -> Context:
    """The context that kubectl would take, given these as --kubeconfig and --context."""
    listed = kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    paths = [os.path.expanduser(p) if kubeconfig else p for p in listed.split(os.pathsep) if p]
    files = [read(Path(os.path.abspath(path))) for path in paths if os.path.exists(path)]
    contexts, clusters, users = (_merged(files, kind) for kind in ("context", "cluster", "user"))
    name = name or next(filter(None, (file.text("current-context") for file in files)), "")
    if not name and (files or not kubeconfig) and (own := _service_account()):
        return own
    if not files:
        raise ProviderError(
            f"there is no kubeconfig at {listed}. Pass --kubeconfig, set KUBECONFIG, or use "
            "--provider local."
        )
    if name not in contexts:
        lacks = f"context {name}" if name else "current context, so pass --context"
        raise ProviderError(
            f"the kubeconfig {listed} has no {lacks}. It has: {', '.join(contexts) or 'none'}."
        )
    context = contexts[name]
    if (cluster := context.text("cluster")) not in clusters:
        raise context.refusal(f"there is no cluster {cluster!r}")
    user = context.text("user")
    return Context(
        name,
        # In a pod, kubectl prefers the pod's namespace to "default", whatever the cluster is.
        context.text("namespace") or (own.namespace if (own := _service_account()) else "default"),
        clusters[cluster],
        users.get(user) or Entry(f"user {user!r}", {}, context.file),
    )


def choose_again(kubeconfig: str | None, earlier: Context) -> Context:
    """That context as it is now, whichever has become the current one."""
    return earlier if earlier.user.title == _OF_POD else choose(kubeconfig, earlier.name)


def read(path: Path) -> Entry:
    file = Entry("", {}, path)
    try:
        document = next(yaml.load_all(path.read_bytes(), _Loader), None)
    except OSError as error:
        raise file.refusal(str(error.strerror)) from None
    except yaml.YAMLError as error:
        # The parser's own words quote the file, which holds credentials.
        mark = getattr(error, "problem_mark", None)
        raise file.refusal(f"line {mark.line + 1} is no YAML" if mark else "no text") from None
    if document is None:
        return file
    if not isinstance(document, dict) or (document.get("kind") or "Config") != "Config":
        raise file.refusal("it holds something else")
    return file._replace(fields=document)


def _merged(files: Sequence[Entry], kind: str) -> dict[str, Entry]:
    """The first file that has a name gives the whole entry."""
    return {entry.name: entry for file in reversed(files) for entry in entries(file, kind)}


def entries(file: Entry, kind: str) -> Iterator[Entry]:
    seen = set()
    for fields in file.get(f"{kind}s", list):
        if not isinstance(fields, dict):
            raise file.refusal(f"each of {kind}s has to be a mapping")
        item = Entry(f"{kind}s", fields, file.file)
        if (name := item.text("name")) in seen:
            raise file.refusal(f"two {kind}s are named {name!r}")
        seen.add(name)
        yield Entry(f"{kind} {name!r}", item.get(kind, dict), file.file, name)


def _service_account() -> Context | None:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        return None
    from kubernetes.config import incluster_config

    token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
    if not token.is_file():
        return None
    namespace = token.with_name("namespace")
    own = namespace.read_text().strip() if namespace.exists() else ""
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": incluster_config.SERVICE_CERT_FILENAME,
    }
    return Context(
        "in-cluster",
        os.environ.get("POD_NAMESPACE") or own or "default",
        Entry(_OF_POD, cluster, token),
        Entry(_OF_POD, {"tokenFile": str(token)}, token),
    )
