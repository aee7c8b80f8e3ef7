"""The Kubernetes API on top of one `request` callable: retries, pages, errors and the clock."""

from __future__ import annotations

import contextlib
import http.client
import json
import random
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlencode

from rayinfra.provider import Conflict, Forbidden, Gone, ProviderError, Unreachable

Object = dict[str, Any]

PAGE_SIZE = 500
# What to accept: whole objects, or a list of their metadata alone.
WHOLE = "application/json, */*"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
_TIMEOUT = 60
# A server that has answered before may be restarting. One that never has is likely a wrong address.
_PATIENCE, _FIRST_PATIENCE = 60, 1
_LONGEST_PAUSE = 5
_TRANSIENT = (429, 500, 502, 503, 504)
_CLOCK_STEP = 5


class Response(NamedTuple):
    status: int
    # With lower-case names.
    headers: Mapping[str, str]
    data: bytes


class Request(Protocol):
    def __call__(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        """Send one request, once. Raises OSError if no response arrives."""


class Expired(ProviderError):
    """The server has forgotten the version that a list or a watch went on from."""


class Unavailable(Unreachable):
    """The server is overloaded or failing. It may have said how long to stay away."""

    retry_after = 0


class NotServed(Gone):
    """The server has no such kind."""


class Api:
    def __init__(self, request: Request, server: str, patience: float = _PATIENCE) -> None:
        self._request, self.server, self.patience = request, server, patience
        self._clock_offset: float | None = None

    def now(self) -> float:
        """The server's time, from the Date of its responses. Never ahead, and up to 1 s behind."""
        if self._clock_offset is None:
            self.send("GET", "/version")
        return time.time() + (self._clock_offset or 0)

    def send_once(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = _TIMEOUT,
    ) -> Response:
        return self._request(method, path, body, headers or {}, timeout)

    def send(self, method: str, path: str, body: object = None, accept: str = WHOLE) -> Response:
        """Send with retries. Writes are safe to repeat: each has a name or a version."""
        payload = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": accept, "Content-Type": media}
        started, pause = time.monotonic(), 0.1
        while True:
            wait = random.uniform(pause / 2, pause)
            known = self._clock_offset is not None
            try:
                response = self.send_once(method, path, payload, headers)
            except OSError as error:
                cause, patience = str(error), self.patience if known else _FIRST_PATIENCE
            else:
                self._read_clock(response)
                if response.status not in _TRANSIENT:
                    return response
                cause, patience = f"{response.status} {_message(response)}", self.patience
                wait += _retry_after(response)
            if time.monotonic() + wait > started + patience:
                raise Unreachable(
                    f"the Kubernetes API server at {self.server} does not answer: {cause}. "
                    "Check your network and --context, then try again."
                )
            time.sleep(wait)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def call(self, method: str, path: str, body: object = None, accept: str = WHOLE) -> Object:
        response = self.send(method, path, body, accept)
        raise_for(response, method, path)
        try:
            answer: Object = json.loads(response.data)
        except ValueError:
            raise ProviderError(
                f"{self.server} did not answer in JSON, so it is no Kubernetes API server. "
                "Check --context and --kubeconfig."
            ) from None
        return answer

    def find(self, path: str) -> Object | None:
        try:
            return self.call("GET", path)
        except NotServed:
            raise
        except Gone:
            return None

    def save(self, path: str, body: Object, live: Object | None, query: str = "") -> None:
        """Create the object at `path`, or replace `live`. `Conflict` if that is out of date."""
        if live is None:
            self.call("POST", path.rpartition("/")[0] + query, body)
            return
        metadata = {**body["metadata"], "resourceVersion": live["metadata"]["resourceVersion"]}
        try:
            self.call("PUT", path + query, {**body, "metadata": metadata})
        except Gone as error:
            raise Conflict(str(error)) from error

    def remove(self, path: str, options: Object | None = None) -> bool:
        """False if it was not there."""
        with contextlib.suppress(Gone):
            return bool(self.call("DELETE", path, options))
        return False

    def pages(self, path: str, accept: str = WHOLE, /, **query: str) -> Iterator[Object]:
        """The pages of a list. Raises `Expired` if reading them took too long."""
        query.setdefault("limit", str(PAGE_SIZE))
        while True:
            page = self.call("GET", f"{path}?{urlencode(query)}", accept=accept)
            yield page
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def list(self, path: str, accept: str = WHOLE, /, **query: str) -> tuple[list[Object], str]:
        """All items of a list, and its version."""
        for tries_left in (2, 1, 0):
            items = []
            try:
                for page in self.pages(path, accept, **query):
                    items += [slim(item) for item in page["items"] or ()]
            except Expired:
                if not tries_left:
                    raise
            else:
                break
        return items, page["metadata"].get("resourceVersion", "")

    def _read_clock(self, response: Response) -> None:
        try:
            offset = parsedate_to_datetime(response.headers["date"]).timestamp() - time.time()
        except (KeyError, TypeError, ValueError):
            offset = self._clock_offset or 0
        known = self._clock_offset
        # Date is rounded down, so the highest reading is the best, unless a clock was set.
        if known is None or offset > known or offset < known - _CLOCK_STEP:
            self._clock_offset = offset


def exchange(
    connection: http.client.HTTPConnection,
    method: str,
    path: str,
    body: bytes | None,
    headers: Mapping[str, str],
) -> Response:
    """One request on a connection of its own."""
    try:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        received = {name.lower(): value for name, value in response.getheaders()}
        return Response(response.status, received, response.read())
    except http.client.HTTPException as error:
        raise OSError(repr(error)) from error
    finally:
        connection.close()


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def plural_of(kind: str) -> str:
    """Plurals follow English for nearly all kinds, which saves asking the server."""
    noun = kind.lower()
    if noun == "endpoints":
        return noun
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else f"{noun}s"


def watch_path(path: str, version: int | str, seconds: int, query: Mapping[str, str]) -> str:
    options = {"resourceVersion": version, "timeoutSeconds": seconds, **query}
    return f"{path}?watch=true&allowWatchBookmarks=true&{urlencode(options)}"


def slim(item: Object) -> Object:
    item["metadata"].pop("managedFields", None)
    return item


def status_of(response: Response) -> Object:
    """The Status in which the API server itself explains an error; empty if there is none."""
    try:
        status = json.loads(response.data)
    except ValueError:
        return {}
    return status if isinstance(status, dict) and status.get("kind") == "Status" else {}


def _retry_after(response: Response) -> int:
    after = response.headers.get("retry-after", "")
    return int(after) if after.isdecimal() else 0


def _message(response: Response) -> str:
    fallback = response.data[:200].decode(errors="replace")
    return str(status_of(response).get("message") or fallback).strip().rstrip(".")


def how_to_be_allowed(namespaced: bool) -> str:
    if not namespaced:
        return "No Role can allow that: ask for a ClusterRole that does"
    # Its holder may have one from another version, or for another stack.
    return "Ask for the Role that `rayinfra roles` prints now"


def raise_for(response: Response, method: str, path: str) -> None:
    if 200 <= response.status < 300:
        return
    message, details = _message(response), status_of(response).get("details") or {}
    if response.status == 401:
        raise Forbidden(
            "Kubernetes did not accept your credentials. Log in again, or check --context."
        )
    if response.status == 403 and " cannot " in message:
        advice = how_to_be_allowed(namespaced="at the cluster scope" not in message)
        raise Forbidden(f"Kubernetes refused: {message}. {advice}.")
    if response.status == 403:
        raise Forbidden(f"Kubernetes refused: {message}.")
    if response.status == 404 and details.get("kind") == "namespaces" and method == "POST":
        raise ProviderError(
            f"the namespace {details.get('name')} does not exist. Create it, or pass --namespace."
        )
    if response.status == 404 and details.get("name"):
        raise Gone(message)
    if response.status == 404 and path.startswith("/apis/ray.io/"):
        raise ProviderError(
            "KubeRay is not installed: the server has no ray.io/v1 resources. Install the KubeRay "
            "operator, or check --context."
        )
    if response.status == 404:
        raise NotServed(f"the server has no {path.partition('?')[0]}")
    if response.status == 409:
        raise Conflict(message)
    if response.status == 410:
        raise Expired(message)
    if response.status in _TRANSIENT:
        error = Unavailable(f"Kubernetes answers {response.status}: {message}. Try again later.")
        error.retry_after = _retry_after(response)
        raise error
    raise ProviderError(f"Kubernetes refused with status {response.status}: {message}.")
