"""The target and the identity are kubectl's."""

import contextlib
import json
import os
import random
import ssl
import subprocess
import sys
from urllib.parse import parse_qsl

import pytest
import trustme
import yaml

from rayinfra import ProviderError
from rayinfra_kuberay.access import routes
from rayinfra_kuberay.client import Client
from tests.kuberay.kubeconfigs import Generator, document, encoded, jwt
from tests.kuberay.witnesses import Relay, Witness, serving, write_old_style_certificates
from tests.sandbox.pythons import CHECKOUT, NEWEST_CLIENT

SEEDS = int(os.environ.get("RAYINFRA_TEST_SEEDS", 60))
DISCOVERY = {
    "api": {"kind": "APIVersions", "versions": ["v1"]},
    "apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [{"name": "pods", "kind": "Pod", "namespaced": True, "verbs": ["list"]}],
    },
    "pods": {"kind": "PodList", "apiVersion": "v1", "items": []},
}


def discovery(path, *_):
    return DISCOVERY.get(path.partition("?")[0].rpartition("/")[2], {})


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBE"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def server(authority):
    with Witness(serving(authority, "127.0.0.1", "api.test"), discovery) as server:
        yield server


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay


@pytest.fixture
def config(tmp_path, server, authority):
    """Writes a kubeconfig for the server, and returns its path."""

    def write(user=None, **cluster):
        trust = {"server": server.url, "certificate-authority-data": encoded(authority.cert_pem)}
        fields = trust | {name.replace("_", "-"): value for name, value in cluster.items()}
        (tmp_path / "config").write_text(json.dumps(document(fields, user or {"token": "t"})))
        return str(tmp_path / "config")

    return write


def list_pods(file=None, context=None):
    with contextlib.closing(Client(file, context)) as client:
        client.request("GET", f"/api/v1/namespaces/{client.namespace}/pods", None, {}, 30)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_generated_kubeconfigs_lead_where_they_lead_kubectl(
    kubernetes, seed, tmp_path, monkeypatch, authority, server, relay
):
    def witnessed():
        requests = [r for s in servers for r in s.seen if r["path"].endswith("/pods")]
        seen = (requests, set(relay.seen)) if requests else "refused"
        for witness in (*servers, relay):
            witness.seen.clear()
        return seen

    with Witness(server.tls, discovery) as other, Witness(None, discovery) as plain:
        servers, chance = [server, other, plain], random.Random(seed)
        generator = Generator(chance, authority, [server, other] * 3 + [plain], relay)
        monkeypatch.setenv("KUBECONFIG", generator.write_set(tmp_path))
        monkeypatch.setenv("HTTPS_PROXY", f"http://unwanted:x@127.0.0.1:{relay.port}")
        context = chance.choice([None, None, "a", "b"])
        flags = [f"--cache-dir={tmp_path}/cache", f"--context={context or ''}"]
        said = subprocess.run(["kubectl", "get", "pods", *flags], input=b"", capture_output=True)
        expected = witnessed()
        with contextlib.suppress(ProviderError):
            list_pods(context=context)
        assert witnessed() == expected, said.stderr


def test_the_first_file_gives_the_current_context(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    for name in ("dev", "prod"):
        text = json.dumps(document({"server": f"https://{name}.test"}, {"token": "t"}))
        (tmp_path / name).write_text(text.replace('"a"', f'"{name}"'))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/empty:{tmp_path}/dev:{tmp_path}/prod")
    assert Client(None, None).server == "https://dev.test"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_tunnel_takes_the_route_and_the_identity_of_requests(config, server, relay, scheme):
    file = config(
        {"token": "t", "as": "viewer", "as-groups": ["x", "y"]},
        server=f"https://api.test:{server.port}",
        proxy_url=f"{scheme}://me:p%40ss@127.0.0.1:{relay.port}",
    )
    websocket = Client(file, None).websocket("/portforward", "v4.channel.k8s.io")
    assert websocket.recv() == "hello"
    websocket.shutdown()
    assert relay.seen == [("me:p@ss", "api.test")]
    assert server.seen[-1]["path"] == "/portforward"
    assert [value for _, value in server.seen[-1]["headers"]] == ["Bearer t", "x", "y", "viewer"]


def test_a_proxy_with_tls_carries_requests_and_refuses_tunnels(config, server):
    with Relay(server.tls) as relay:
        file = config(proxy_url=f"https://127.0.0.1:{relay.port}")
        list_pods(file)
        assert relay.seen and server.seen
        with pytest.raises(ProviderError, match="through an https:// proxy is not supported"):
            Client(file, None).require_websockets()


@pytest.mark.parametrize(
    ("address", "no_proxy", "proxied"),
    [
        ("https://api.corp.test", "", True),
        ("https://localhost:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("https://api.corp.test", "x, CORP.test", False),
        ("https://api.corp.test", "*.corp.test", False),
        ("https://corp.test", ".corp.test", True),
        ("https://api.corp.test", "orp.test", True),
        ("https://api.corp.test", "corp.test:443", False),
        ("https://api.corp.test", "corp.test:6443", True),
        ("https://192.0.2.7", "192.0.2.0/24", False),
        ("https://192.0.2.7", "*", False),
        ("http://api.corp.test", "", False),
    ],
)
def test_the_environment_s_proxy_applies_as_in_go(monkeypatch, address, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert bool(routes.proxy_from_environment(address)) == proxied


@pytest.mark.parametrize(
    ("user", "cluster", "said"),
    [
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider 'azure' is not supported"),
        ({"token": "t", "as-groups": ["x"]}, {}, "need `as`"),
        ({"token": "t", "as": ["x"]}, {}, "as has to be text"),
        ({"token": "canary\n"}, {}, "its token has to be one line"),
        ({"tokenFile": "absent"}, {}, "cannot read tokenFile .*absent"),
        ({"exec": {"apiVersion": "v", "command": "./no", "installHint": "Get it"}}, {}, "Get it"),
        (None, {"proxy_url": "ftp://me:canary@proxy.test"}, "proxy-url has to be"),
        (None, {"certificate_authority_data": "AAAA"}, "holds no PEM certificate"),
        (None, {"certificate_authority_data": ""}, "certificate is not trusted"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(config, server, user, cluster, said):
    with pytest.raises(ProviderError, match=said) as refusal:
        list_pods(config(user, **cluster))
    assert server.seen == [] and "canary" not in str(refusal.value)


def test_a_rotated_refresh_token_is_kept_for_kubectl(config, server, authority):
    def issue(path, form, _):
        if path.endswith("openid-configuration"):
            return {"token_endpoint": f"{issuer.url}/token"}
        spent.append(dict(parse_qsl(form))["refresh_token"])
        return {"id_token": jwt(2**33, "new"), "refresh_token": "second"}

    spent = []
    with Witness(server.tls, issue) as issuer:
        settings = {
            "idp-issuer-url": issuer.url,
            "idp-certificate-authority-data": encoded(authority.cert_pem),
            "client-id": "cli",
            "id-token": jwt(1),
            "refresh-token": "first",
        }
        file = config({"auth-provider": {"name": "oidc", "config": settings}})
        list_pods(file)
        list_pods(file)
    assert spent == ["first"]
    assert server.seen[-1]["headers"] == [("authorization", f"Bearer {jwt(2**33, 'new')}")]
    with open(file) as saved:
        kept = yaml.safe_load(saved)["users"][0]["user"]["auth-provider"]["config"]
    assert kept == settings | {"id-token": jwt(2**33, "new"), "refresh-token": "second"}


def test_an_authority_with_no_key_identifiers_is_trusted_on_the_newest_python(
    kubernetes, tmp_path, config
):
    certificates = write_old_style_certificates(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with Witness(tls) as server:
        file = config(server=server.url, certificate_authority_data=certificates)
        assert "ok" in _request_in(NEWEST_CLIENT.python, file)


def test_a_request_with_a_token_does_not_load_the_kubernetes_client(config):
    assert _request_in(sys.executable, config()) == "ok False"


def _request_in(python, file):
    program = (
        "import sys; from rayinfra_kuberay.client import Client;"
        "Client(sys.argv[1], None).request('GET', '/version', None, {}, 30);"
        "print('ok', 'kubernetes' in sys.modules)"
    )
    path = os.pathsep.join([str(CHECKOUT), str(CHECKOUT / "providers")])
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.check_output(
        [python, "-c", program, file], env=environment, text=True
    ).strip()
