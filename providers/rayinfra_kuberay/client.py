"""The official Kubernetes client, as one `request` callable and one stream."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3
from kubernetes import client, config

from rayinfra import __version__
from rayinfra.provider import ProviderError
from rayinfra_kuberay.store.api import Response, raise_for

_SERVICE_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECT_SECONDS = 5
_CREDENTIALS_SECONDS = 1
_CONNECTIONS = 64
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _CapturedErrors(logging.Handler):
    """The client logs a failed credential plugin, and carries on without credentials."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "kubernetes" in record.pathname and record.thread == threading.get_ident():
            self.messages.append(record.getMessage())


class Client:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._lock = threading.Lock()
        self.context = self.namespace = ""
        self._credentials: dict[str, str] = {}
        self._log_in()
        self.server: str = self.configuration.host.rstrip("/")

    def _log_in(self) -> None:
        configuration = client.Configuration()
        paths = self._kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep) if path):
            self._load_kubeconfig(paths, configuration)
        elif "KUBERNETES_SERVICE_HOST" in os.environ and not (self._kubeconfig or self._context):
            self._load_service_account(configuration)
        else:
            raise ProviderError(
                f"there is no kubeconfig at {paths}. Pass --kubeconfig, set KUBECONFIG, or use "
                "--provider local."
            )
        configuration.connection_pool_maxsize = _CONNECTIONS
        self.configuration, self._credentials_until = configuration, 0.0
        self._pool = client.rest.RESTClientObject(configuration).pool_manager

    def _load_kubeconfig(self, paths: str, configuration: Any) -> None:
        errors = _CapturedErrors()
        logging.root.addHandler(errors)
        try:
            merger = config.kube_config.KubeConfigMerger(paths)
            names = [entry["name"] for entry in merger.config.value.get("contexts") or ()]
            if self._context and self._context not in names:
                raise ProviderError(
                    f"the kubeconfig {paths} has no context {self._context}. "
                    f"It has: {', '.join(names) or 'none'}."
                )
            loader = config.kube_config.KubeConfigLoader(
                merger.config, self._context, config_base_path=None
            )
            loader.load_and_set(configuration)
        except ProviderError:
            raise
        except Exception as error:  # the loader raises whatever a damaged file leads to
            # A parser's further lines quote the file, which holds credentials.
            cause = str(error).partition("\n")[0]
            raise ProviderError(
                f"the kubeconfig {paths} cannot be used: {cause}. Mend it, or pass --context."
            ) from None
        finally:
            logging.root.removeHandler(errors)
        if errors.messages:
            raise ProviderError(
                f"the kubeconfig's credential plugin failed: {errors.messages[0].strip()}. "
                "Log in again."
            )
        # Pinned, so that a later log-in cannot follow a change of the current context.
        self.context = self._context = loader.current_context["name"]
        self.namespace = loader.current_context["context"].get("namespace") or "default"

    def _load_service_account(self, configuration: Any) -> None:
        try:
            config.load_incluster_config(configuration)
            self.namespace = _SERVICE_ACCOUNT_NAMESPACE.read_text().strip()
        except (config.ConfigException, OSError) as error:
            raise ProviderError(
                f"this pod's service account cannot be used: {error} Mount its token, or pass "
                "--kubeconfig."
            ) from None
        self.context = "in-cluster"

    def credentials(self) -> dict[str, str]:
        """Renewed by the client when they are about to expire."""
        with self._lock:
            # Asking the client costs as much as a whole request, so a steady answer is kept.
            if time.monotonic() > self._credentials_until:
                settings = self.configuration.auth_settings().values()
                fresh = {setting["key"]: setting["value"] for setting in settings}
                if fresh == self._credentials:
                    self._credentials_until = time.monotonic() + _CREDENTIALS_SECONDS
                self._credentials = fresh
            return self._credentials

    def _open(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> urllib3.BaseHTTPResponse:
        def send() -> urllib3.BaseHTTPResponse:
            response: urllib3.BaseHTTPResponse = self._pool.urlopen(
                method,
                self.server + path,
                body=body,
                headers={"User-Agent": f"rayinfra/{__version__}", **self.credentials(), **headers},
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            return response

        used = self.configuration
        response = send()
        if response.status == 401 and "/proxy/" not in path:
            response.drain_conn()
            with self._lock:
                if self.configuration is used:
                    self._log_in()
            response = send()
        return response

    def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        if urlsplit(self.server).hostname not in _LOOPBACK:
            headers = {**headers, "Accept-Encoding": "gzip"}
        with _as_os_error():
            return _read(self._open(method, path, body, headers, timeout))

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
        self._pool.clear()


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
        cause = error.__cause__ or error
        raise OSError(getattr(cause, "strerror", None) or str(cause)) from error
