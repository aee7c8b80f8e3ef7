"""The `oidc` auth-provider, which keeps its tokens in the kubeconfig."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

import urllib3

from rayinfra.provider import to_yaml
from rayinfra_kuberay.access import kubeconfig, routes
from rayinfra_kuberay.access.kubeconfig import Entry

_TIMEOUT = 30


def id_token(user: Entry, margin: float) -> str:
    token = _settings(user).text("id-token")
    if expiry(token) - margin > time.time():
        return token
    # An issuer may take each refresh token only once, so none is spent unless the next can be kept.
    with _locked(user):
        file = kubeconfig.read(user.file)
        current = (entry for entry in kubeconfig.entries(file, "user") if entry.name == user.name)
        settings = _settings(next(current, user))
        if expiry(settings.text("id-token")) - margin <= time.time():
            with user.file.open("r+", encoding="utf-8") as text:
                answer = _refresh(settings)
                for key in ("id-token", "refresh-token"):
                    settings.fields[key] = answer.get(key.replace("-", "_")) or settings.text(key)
                text.write(to_yaml([file.fields]))
                text.truncate()
        return settings.text("id-token")


def expiry(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (IndexError, KeyError, TypeError, ValueError):
        return 0


def _settings(user: Entry) -> Entry:
    return user.part("auth-provider").part("config")


@contextlib.contextmanager
def _locked(user: Entry) -> Iterator[None]:
    """Takes the lock that kubectl takes to change the file."""
    lock, deadline = Path(f"{user.file}.lock"), time.monotonic() + _TIMEOUT
    try:
        while True:
            try:
                lock.touch(exist_ok=False)
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        try:
            yield
        finally:
            os.unlink(lock)
    except OSError as error:
        raise user.refusal(
            f"its token has expired, and a new one cannot be saved: {error.filename}: "
            f"{error.strerror}"
        ) from None


def _refresh(settings: Entry) -> dict[str, Any]:
    tls = routes.trusting(settings, "idp-certificate-authority")

    def ask(url: str, form: dict[str, str] | None = None, **headers: str) -> dict[str, Any]:
        with routes.pool(tls, routes.proxy_from_environment(url)) as pool:
            response = pool.request(
                "POST" if form else "GET",
                url,
                body=urlencode(form) if form else None,
                headers={"Content-Type": "application/x-www-form-urlencoded", **headers},
                timeout=_TIMEOUT,
                retries=False,
            )
        return dict(response.json()) if response.status == 200 else {}

    client = {
        name: settings.text(name.replace("_", "-")) for name in ("client_id", "client_secret")
    }
    grant = {"grant_type": "refresh_token", "refresh_token": settings.text("refresh-token")}
    basic = urllib3.make_headers(basic_auth=":".join(map(quote_plus, client.values())))
    issuer, cause = settings.text("idp-issuer-url").rstrip("/"), "gave no new one"
    with contextlib.suppress(KeyError, TypeError, ValueError):
        try:
            endpoint = ask(f"{issuer}/.well-known/openid-configuration")["token_endpoint"]
            # Issuers take the client's name either in a header or in the form.
            answer = ask(endpoint, grant, **basic) or ask(
                endpoint, grant | {name: value for name, value in client.items() if value}
            )
            if answer["id_token"]:
                return answer
        except urllib3.exceptions.HTTPError as error:
            cause = f"does not answer: {error}"
    raise settings.refusal(f"its token has expired, and {issuer} {cause}", "Log in again")
