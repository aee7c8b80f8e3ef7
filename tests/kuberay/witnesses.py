"""Servers on loopback that say who reached them and how: an API server, and proxies."""

import base64
import contextlib
import datetime
import hashlib
import ipaddress
import json
import select
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class _Running:
    daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that refuses the certificate hangs up."""

    def finish_request(self, request, address):
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as request:
            super().finish_request(request, address)

    @property
    def port(self):
        return self.server_address[1]


def serving(authority, *names):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*names).configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_OPTIONAL
    return tls


def write_old_style_certificates(folder):
    """Writes server.pem, and returns its authority. Neither has key identifiers."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now()

    def signed(subject, extension):
        names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("kubernetes", subject)]
        week = datetime.timedelta(7)
        builder = x509.CertificateBuilder(*names, key.public_key(), 1, now - week, now + week)
        certificate = builder.add_extension(extension, False).sign(key, hashes.SHA256())
        return certificate.public_bytes(pem)

    pem, address = serialization.Encoding.PEM, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(
        signed("server", x509.SubjectAlternativeName([address])) + secret
    )
    return base64.b64encode(signed("kubernetes", x509.BasicConstraints(True, None))).decode()


class Witness(_Running, ThreadingHTTPServer):
    """Notes each request in `seen`, and answers with `answer(path, form, headers)`."""

    def __init__(self, tls=None, answer=lambda *_: {}):
        super().__init__(("127.0.0.1", 0), _Noting)
        self.tls, self.answer, self.seen = tls, answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"


class _Noting(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        peer = self.server.tls and self.connection.getpeercert()
        identity = [
            (name.lower(), value)
            for name, value in self.headers.items()
            if name.lower().startswith(("authorization", "impersonate-"))
        ]
        self.server.seen.append(
            {
                "server": self.server.port,
                "path": self.path.partition("?")[0],
                "certificate": peer["subjectAltName"][0][1] if peer else None,
                "headers": sorted(identity),
            }
        )
        if key := self.headers["Sec-WebSocket-Key"]:
            return self._upgrade(key)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        answer = self.server.answer(self.path, form, self.headers)
        body = json.dumps(answer).encode()
        self.send_response(400 if answer is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    do_POST = do_GET

    def _upgrade(self, key):
        proof = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof).decode())
        self.send_header("Sec-WebSocket-Protocol", self.headers["Sec-WebSocket-Protocol"])
        self.end_headers()
        self.wfile.write(b"\x81\x05hello")


class Relay(_Running, socketserver.ThreadingTCPServer):
    """A CONNECT and SOCKS5 proxy. It leads only to loopback, whatever host is asked for."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.tls, self.seen = tls, []


class _Relaying(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        login, host, port = self._socks() if self.rfile.read(1) == b"\5" else self._connect()
        self.server.seen.append((login, host))
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
            other = {far: self.connection, self.connection: far}
            while data := (source := select.select(other, [], [])[0][0]).recv(2**16):
                other[source].sendall(data)

    def _connect(self):
        first, *lines = (line.decode().split() for line in iter(self.rfile.readline, b"\r\n"))
        logins = [line[2] for line in lines if line[0].lower() == "proxy-authorization:"]
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        host, _, port = first[1].rpartition(":")
        return base64.b64decode("".join(logins)).decode(), host, int(port)

    def _socks(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0])

        login, has_login = "", 2 in counted()
        self.wfile.write(b"\5\2" if has_login else b"\5\0")
        if has_login and self.rfile.read(1):
            login = f"{counted().decode()}:{counted().decode()}"
            self.wfile.write(b"\1\0")
        is_name = self.rfile.read(4)[3] == 3
        host = counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        port = int.from_bytes(self.rfile.read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return login, host, port
