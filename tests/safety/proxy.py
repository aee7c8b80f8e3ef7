"""An HTTP proxy on loopback, between rayinfra's real client and the real API server.

It records each request, and lets a test answer, drop or delay any of them. The operator leaves
objects with `managedBy` alone, so the proxy also writes the status that they would get.
"""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme
import urllib3

from tests.kuberay.witnesses import serving

# What a fault can return besides an Answer: close the connection before, or after, forwarding.
DROP, LOSE_RESPONSE = "drop", "lose the response"
# A user always gets the same answers from these, so the server is asked only once.
_CONSTANT = ("/openapi/v3/apis/ray.io/v1", "/api/v1", "/selfsubjectaccessreviews")


@dataclass
class Answer:
    status: int
    body: bytes
    headers: dict = field(default_factory=dict)
    # Promise more bytes than are sent.
    cut_short: bool = False


def refusal(status, message="injected by the test", **headers):
    body = {"kind": "Status", "code": status, "message": message}
    return Answer(status, json.dumps(body).encode(), headers)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: dict | None
    # The server's; None unless it was forwarded.
    status: int | None = None

    @property
    def plural(self):
        return "".join(self.path.partition("/namespaces/")[2].split("/")[1:2])

    @property
    def name(self):
        in_path = "".join(self.path.partition("/namespaces/")[2].split("/")[2:3])
        return in_path or (self.body or {}).get("metadata", {}).get("name", "")

    @property
    def is_write(self):
        return self.method != "GET" and not self.path.endswith("selfsubjectaccessreviews")

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def landed(self):
        return self.is_write and self.status is not None and self.status < 300

    def __str__(self):
        return f"{self.method} {self.plural}/{self.name}"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, server, kubeconfig):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.kubeconfig = server, kubeconfig
        self.requests = []
        # Called with each request. None forwards it.
        self.fault = lambda request: None
        self.finishes_jobs = True
        # The user that requests are made as; by default the administrator.
        self.user = None
        self.streams, self.constants, self.tls = [], {}, None
        self.write_kubeconfig({"token": "unused"})
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def log_in_as(self, user):
        """From now on it speaks TLS, without which no credentials are sent."""
        self.tls = serving(trustme.CA(), "127.0.0.1")
        self.write_kubeconfig(user)

    def get_request(self):
        connection, address = super().get_request()
        return self.tls.wrap_socket(connection, True) if self.tls else connection, address

    def write_kubeconfig(self, user):
        context = {"cluster": "proxy", "user": "test", "namespace": self.upstream.namespace}
        server = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.server_port}"
        cluster = {"server": server, "insecure-skip-tls-verify": True}
        document = {
            "clusters": [{"name": "proxy", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "proxy", "context": context}],
            "current-context": "proxy",
        }
        self.kubeconfig.write_text(json.dumps(document))

    def once(self, matches, *faults):
        """Meet the next requests that match with these faults, in turn. Returns those unused."""
        left, mutex = list(faults), threading.Lock()

        def fault(request):
            with mutex:
                chosen = left.pop(0) if left and matches(request) else None
            return chosen(request) if callable(chosen) else chosen

        self.fault = fault
        return left

    def heal(self):
        self.fault = lambda request: None

    def writes(self):
        return [request for request in self.requests if request.is_write]

    def created(self, plural):
        return [
            r.name for r in self.requests if r.landed and (r.method, r.plural) == ("POST", plural)
        ]

    def cut_watches(self):
        while self.streams:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                self.streams.pop().shutdown()

    def close(self):
        self.shutdown()
        self.cut_watches()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError, urllib3.exceptions.HTTPError):
            super().handle()

    def relay(self):
        proxy, url = self.server, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(data) if data else None
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        proxy.requests.append(request)
        fault = proxy.fault(request)
        if fault is None and request.is_watch:
            return self._stream(self._send(request, data))
        answer = self._forward(request, data) if fault in (None, LOSE_RESPONSE) else fault
        if fault in (DROP, LOSE_RESPONSE):
            return self._hang_up()
        return self._answer(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _send(self, request, data):
        headers = {k: self.headers[k] for k in ("Accept", "Content-Type") if k in self.headers}
        if self.server.user:
            headers["Impersonate-User"] = self.server.user
        upstream = self.server.upstream
        return upstream.send(self.command, self.path, data or None, headers, request.is_watch)

    def _forward(self, request, data):
        constants, key = self.server.constants, (self.server.user, request.path, data)
        if key in constants:
            return constants[key]
        response = self._send(request, data)
        request.status, answer = response.status, Answer(response.status, response.data)
        if request.path.endswith(_CONSTANT) and response.status < 300:
            constants[key] = answer
        if request.landed and request.method != "DELETE":
            self._write_status(request, json.loads(response.data))
        return answer

    def _write_status(self, request, written):
        proxy = self.server
        if not written.get("spec", {}).get("managedBy"):
            return
        if request.plural == "rayclusters" and "spec" in request.body:
            proxy.upstream.make_ready(written)
        if request.plural == "rayjobs" and request.method == "POST" and proxy.finishes_jobs:
            proxy.upstream.finish_job(request.name)

    def _answer(self, answer):
        self.send_response(answer.status)
        length = len(answer.body) + answer.cut_short
        for name, value in {**answer.headers, "Content-Length": length}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(answer.body)
        if answer.cut_short:
            self._hang_up()

    def _stream(self, response):
        self.server.streams.append(response)
        self.close_connection = True
        try:
            self.send_response(response.status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in response.stream(amt=None):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        finally:
            response.close()

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
