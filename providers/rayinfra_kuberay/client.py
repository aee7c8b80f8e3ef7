"""The API server of a kubeconfig's context, as one `request` callable and one stream."""

from __future__ import annotations

import contextlib
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3

from rayinfra import __version__
from rayinfra.provider import ProviderError
from rayinfra_kuberay.access import credentials, kubeconfig, routes
from rayinfra_kuberay.store.api import Response, raise_for

_CONNECT_SECONDS = 5


class _Login:
    """Credentials, and the connections that carry them."""

    def __init__(self, context: kubeconfig.Context, server: str) -> None:
        credentials.refuse_contradictions(context.user)
        self.cluster, self.proxy = context.cluster, routes.proxy_of(context.cluster)
        self.headers = [("User-Agent", f"rayinfra/{__version__}")]
        self.headers += credentials.impersonation(context.user)
        self.tls, given = None, credentials.Credentials()
        # Like kubectl, it sends no credentials in the clear.
        if server.startswith("https:"):
            self.tls = routes.trusting(context.cluster, "certificate-authority")
            given = credentials.log_in(context)
            if given.certificate:
                routes.present(self.tls, context.user, given.certificate, given.key)
            if given.authorization:
                self.headers.append(("Authorization", given.authorization))
        self.good_until, self.pool = given.good_until, self.new_pool()

    def new_pool(self) -> urllib3.PoolManager:
        return routes.pool(self.tls, self.proxy, self.cluster.text("tls-server-name"))


class Client:
    def __init__(self, file: str | None, context: str | None) -> None:
        chosen = kubeconfig.choose(file, context)
        self._file, self._chosen, self._lock = file, chosen, threading.Lock()
        self.context, self.namespace = chosen.name, chosen.namespace
        self.server = routes.server_of(chosen.cluster)
        self._login = _Login(chosen, self.server)
        self._unused = True
        plain = routes.is_loopback(self.server) or chosen.cluster.get("disable-compression", bool)
        self._encodings = {} if plain else {"Accept-Encoding": "gzip"}

    def _current_login(self, refused: _Login | None = None) -> _Login:
        with self._lock:
            expired = time.time() > self._login.good_until and not self._unused
            if expired or self._login is refused:
                # By name, so that it cannot follow a change of the current context.
                context = kubeconfig.choose_again(self._file, self._chosen)
                if routes.server_of(context.cluster) != self.server:
                    raise context.cluster.refusal("its server changed meanwhile", "Try again")
                self._login = _Login(context, self.server)
            self._unused = False
            return self._login

    def _open(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> urllib3.BaseHTTPResponse:
        def send(login: _Login) -> urllib3.BaseHTTPResponse:
            fields = [*login.headers, *headers.items()]
            return _send(login.pool, method, self.server + path, body, fields, timeout)

        login = self._current_login()
        response = send(login)
        if response.status == 401 and "/proxy/" not in path:
            response.drain_conn()
            response = send(self._current_login(refused=login))
        return response

    def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        with _as_os_error():
            return _read(self._open(method, path, body, {**headers, **self._encodings}, timeout))

    def require_websockets(self) -> None:
        scheme = self._login.proxy and self._login.proxy.scheme
        if scheme == "https" or (scheme == "http" and not self._login.tls):
            raise ProviderError(
                f"a tunnel to {self.server} through an {scheme}:// proxy is not supported. "
                "Use `kubectl port-forward`."
            )

    def websocket(self, path: str, protocol: str) -> Any:
        """On a connection that a request has opened, so by the same route and as the same user."""
        from websocket import WebSocket, WebSocketException

        login, websocket = self._current_login(), WebSocket()
        with login.new_pool() as pool, _as_os_error():
            response = _send(pool, "GET", f"{self.server}/version", None, login.headers, 30)
            connection: Any = response.connection
            response.drain_conn()
            opened, connection.sock = connection.sock, None
        if opened is None:
            raise OSError(f"{self.server} keeps no connection open")
        try:
            websocket.connect(
                "ws" + self.server.removeprefix("http") + path,
                socket=opened,
                header=[f"{name}: {value}" for name, value in login.headers],
                subprotocols=[protocol],
                redirect_limit=0,
            )
        except WebSocketException as error:
            raise OSError(str(error)) from error
        websocket.settimeout(None)
        return websocket

    def stream(self, path: str, stop: threading.Event, silence: float) -> Iterator[bytes]:
        """The lines of a response, until it ends, `stop` is set, or it is silent for too long."""
        with _as_os_error():
            response = self._open("GET", path, None, {}, silence)
            if response.status != 200:
                raise_for(_read(response), "GET", path)
            ended = threading.Event()
            threading.Thread(target=_interrupt, args=(response, stop, ended), daemon=True).start()
            try:
                pending = b""
                for chunk in response.stream(amt=None if response.chunked else 1):
                    if stop.is_set():
                        return  # once it is shut down, a TLS socket gives its bytes undecrypted
                    *lines, pending = (pending + chunk).split(b"\n")
                    yield from lines
                if pending and not stop.is_set():
                    yield pending
            except (OSError, urllib3.exceptions.HTTPError):
                if not stop.is_set():
                    raise
            finally:
                ended.set()
                response.close()

    def close(self) -> None:
        self._login.pool.clear()


def _send(
    pool: urllib3.PoolManager,
    method: str,
    url: str,
    body: bytes | None,
    fields: list[tuple[str, str]],
    timeout: float | None,
) -> urllib3.BaseHTTPResponse:
    headers = urllib3.HTTPHeaderDict()
    for name, value in fields:
        # Python writes headers as Latin-1, and the server reads them as UTF-8.
        headers.add(name, value.encode().decode("latin-1"))
    return pool.urlopen(
        method,
        url,
        body=body,
        headers=headers,
        timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout),
        retries=False,
        redirect=False,
        preload_content=False,
    )


def _read(response: urllib3.BaseHTTPResponse) -> Response:
    headers = {name.lower(): value for name, value in response.headers.items()}
    return Response(response.status, headers, response.read())


def _interrupt(
    response: urllib3.BaseHTTPResponse, stop: threading.Event, ended: threading.Event
) -> None:
    while not ended.is_set():
        if stop.wait(1):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                response.shutdown()
            return


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.HTTPError as error:
        if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
            raise ProviderError(
                f"the Kubernetes API server's certificate is not trusted: "
                f"{error.args[0].verify_message.rstrip('.')}. Check the kubeconfig's "
                "certificate-authority and tls-server-name."
            ) from None
        cause = error.__cause__ or error
        raise OSError(getattr(cause, "strerror", None) or str(cause)) from error
