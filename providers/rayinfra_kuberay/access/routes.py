"""The way to a server: its address, TLS and the proxy."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import ssl
import tempfile
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3

from rayinfra.provider import ProviderError
from rayinfra_kuberay.access.kubeconfig import Entry

_CONNECTIONS = 64
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def server_of(cluster: Entry) -> str:
    server = cluster.text("server")
    url = _parsed(server)
    if url is None or url.scheme not in ("http", "https") or url.username:
        raise cluster.refusal("server has to be like https://HOST:PORT")
    return url._replace(query="", fragment="").geturl().rstrip("/")


def proxy_of(cluster: Entry) -> SplitResult | None:
    given = cluster.text("proxy-url")
    if not given:
        return proxy_from_environment(server_of(cluster))
    if "://" not in given or (proxy := _parsed(given)) is None:
        raise cluster.refusal("proxy-url has to be an http://, https:// or socks5:// address")
    return proxy


def proxy_from_environment(address: str) -> SplitResult | None:
    """By Go's rules, which differ from Python's in loopback, letter case and NO_PROXY."""
    url = urlsplit(address)
    name = f"{url.scheme.upper()}_PROXY"
    given, exempt = (os.environ.get(n) or os.environ.get(n.lower(), "") for n in (name, "NO_PROXY"))
    if not given or is_loopback(address):
        return None
    if any(_exempts(rule.strip().lower(), url) for rule in exempt.split(",")):
        return None
    if (proxy := _parsed(given)) is None:
        raise ProviderError(f"{name} has to be an http://, https:// or socks5:// address. Mend it.")
    return proxy


def is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _exempts(rule: str, url: SplitResult) -> bool:
    host = url.hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    name = rule.removesuffix(f":{url.port or _PORTS[url.scheme]}").strip("[]")
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return rule == "*" or (bool(name) and (host == name or host.endswith(f".{name}")))


def _parsed(address: str) -> SplitResult | None:
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.scheme in _PORTS and url.hostname and url.port != 0:
            return url
    return None


def trusting(entry: Entry, authority: str) -> ssl.SSLContext:
    # Not Python's default context, which from 3.13 refuses the authorities of older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    certificates = entry.content(authority)
    if entry.get("insecure-skip-tls-verify", bool):
        if certificates:
            raise entry.refusal(f"insecure-skip-tls-verify contradicts {authority}")
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif not certificates:
        tls.load_default_certs()
    else:
        try:
            tls.load_verify_locations(cadata=certificates.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise entry.refusal(f"{authority} holds no PEM certificate") from None
    return tls


def present(tls: ssl.SSLContext, user: Entry, certificate: bytes, key: bytes) -> None:
    # Python takes a key only from a file.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + b"\n" + key)
        file.flush()
        try:
            tls.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise user.refusal("its client certificate and key are no pair in PEM") from None


def pool(
    tls: ssl.SSLContext | None, proxy: SplitResult | None, server_name: str = ""
) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": _CONNECTIONS}
    if tls:
        options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
        options |= {"server_hostname": server_name} if server_name else {}
    if proxy is None:
        return urllib3.PoolManager(**options)
    user, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    place = proxy.netloc.rpartition("@")[2]
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # With "h", the proxy looks the server's name up, as it does for kubectl.
        return SOCKSProxyManager(f"socks5h://{place}", user or None, password or None, **options)
    if proxy.scheme == "https" and tls:
        options["proxy_ssl_context"] = tls
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None)
    return urllib3.ProxyManager(f"{proxy.scheme}://{place}", proxy_headers=headers, **options)
