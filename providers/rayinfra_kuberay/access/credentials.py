"""Who requests are made as."""

from __future__ import annotations

import base64
import math
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from rayinfra.provider import ProviderError
from rayinfra_kuberay.access import oidc
from rayinfra_kuberay.access.kubeconfig import Context, Entry

_TOKEN_FILE_SECONDS = 60
# Renewed this long before they expire, so that they do not on their way to the server.
_MARGIN_SECONDS = 10


class Credentials(NamedTuple):
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    good_until: float = math.inf


def refuse_contradictions(user: Entry) -> None:
    if user.content("client-certificate") and not user.content("client-key"):
        raise user.refusal("a client-certificate needs a client-key")
    has_password = user.text("username") or user.text("password")
    if has_password and (user.text("token") or user.text("tokenFile")):
        raise user.refusal("both a token and a password are given")
    if user.get("exec", dict) and user.get("auth-provider", dict):
        raise user.refusal("both exec and auth-provider are given")


def log_in(context: Context) -> Credentials:
    """What the file itself holds wins over a plugin, as in kubectl."""
    user = context.user
    certificate = user.content("client-certificate")
    key = user.content("client-key") if certificate else b""
    plugin, provider = user.part("exec"), user.part("auth-provider")
    if provider.fields and provider.text("name") != "oidc":
        raise user.refusal(
            f"the auth-provider {provider.text('name')!r} is not supported, as in kubectl",
            "Use your cloud's exec plugin",
        )

    if user.text("token") or user.text("tokenFile"):
        until = time.time() + _TOKEN_FILE_SECONDS if user.text("tokenFile") else math.inf
        return Credentials(_bearer(user, _token(user)), certificate, key, until)
    if user.text("username"):
        pair = f"{user.text('username')}:{user.text('password')}"
        return Credentials(f"Basic {base64.b64encode(pair.encode()).decode()}", certificate, key)
    if provider.fields:
        token = oidc.id_token(user, _MARGIN_SECONDS)
        until = oidc.expiry(token) - _MARGIN_SECONDS
        return Credentials(_bearer(user, token), certificate, key, until)
    if certificate:
        return Credentials("", certificate, key)
    if plugin.fields:
        return _from_plugin(plugin, context.cluster)
    raise user.refusal("there are no credentials", "Log in, or pass --context")


def impersonation(user: Entry) -> Iterator[tuple[str, str]]:
    """The headers for `as` and its kin. A name can come several times."""
    extra = user.part("as-user-extra")
    further = [
        *([("Uid", user.text("as-uid"))] if user.text("as-uid") else []),
        *(("Group", group) for group in user.get("as-groups", list)),
        *(
            (f"Extra-{quote(str(key), safe='')}", value)
            for key in extra.fields
            for value in extra.get(key, list)
        ),
    ]
    if further and not user.text("as"):
        raise user.refusal("as-uid, as-groups and as-user-extra need `as`")
    for name, value in [("User", user.text("as")), *further] if user.text("as") else ():
        yield f"Impersonate-{name}", _header_value(user, "what it impersonates", value)


def _token(user: Entry) -> str:
    try:
        return user.content("tokenFile").decode(errors="replace").strip() or user.text("token")
    except ProviderError:
        if not user.text("token"):
            raise
        return user.text("token")


def _bearer(user: Entry, token: str) -> str:
    return f"Bearer {_header_value(user, 'its token', token)}"


def _header_value(user: Entry, what: str, value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise user.refusal(f"{what} has to be one line of text")
    return value


def _from_plugin(plugin: Entry, cluster: Entry) -> Credentials:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    command = plugin.text("command")
    command = str(plugin.path("command")) if "/" in command else command
    described = {k: v for k, v in cluster.fields.items() if k != "certificate-authority"}
    if authority := cluster.content("certificate-authority"):
        described["certificate-authority-data"] = base64.b64encode(authority).decode()
    try:
        status = ExecProvider(
            ConfigNode("exec", {**plugin.fields, "command": command}),
            None,
            ConfigNode("cluster", described),
        ).run()
        certificate, key = (status.get(f"client{part}Data", "") for part in ("Certificate", "Key"))
        token, expires = status.get("token"), status.get("expirationTimestamp")
        if not (token or certificate) or bool(certificate) != bool(key):
            raise ValueError("it gave no token, and no certificate with its key")
        until = datetime.fromisoformat(expires).timestamp() if expires else math.inf
    except FileNotFoundError:
        hint = " ".join(plugin.text("installHint").split()).rstrip(".")
        raise plugin.refusal(f"the plugin {command} is not found", hint or "Install it") from None
    except Exception as error:  # whatever a damaged entry, or the plugin's output, leads to
        raise ProviderError(
            f"the kubeconfig's credential plugin failed: {str(error).strip()}. Log in again."
        ) from None
    authorization = _bearer(plugin, token) if token else ""
    return Credentials(authorization, certificate.encode(), key.encode(), until - _MARGIN_SECONDS)
