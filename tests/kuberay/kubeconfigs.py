"""Generated sets of kubeconfig files."""

import base64
import json
import os

import yaml

NAMES = ("a", "b")
PLUGIN = """#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status":'
cat "$STATUS"
echo '}'
"""


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def jwt(expires, name="t"):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode()
    return f"{name}.{claims.rstrip('=')}.s"


def document(cluster, user, **context):
    return {
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", **context}}],
        "current-context": "a",
    }


class Generator:
    def __init__(self, random, authority, servers, relay):
        self.random, self.authority, self.servers, self.relay = random, authority, servers, relay

    def maybe(self, chance):
        return self.random.random() < chance

    def some(self, *options):
        """Each (chance, fields) by itself."""
        return {k: v for chance, fields in options if self.maybe(chance) for k, v in fields.items()}

    def write_set(self, root):
        """The value of KUBECONFIG."""
        paths = [self.write(root / f"f{index}") for index in range(self.random.randint(1, 3))]
        paths += [odd for odd in ("", root / "absent", paths[0]) if self.maybe(0.2)]
        self.random.shuffle(paths)
        return os.pathsep.join(map(str, paths))

    def write(self, folder):
        folder.mkdir()
        config = {"apiVersion": "v1", "kind": "Config"}
        for kind in ("cluster", "user", "context"):
            config[f"{kind}s"] = [
                {"name": name, kind: getattr(self, kind)(folder, f"{folder.name}-{name}")}
                for name in NAMES
                if self.maybe(0.9)
            ] or None
        config |= self.some((0.85, {"current-context": self.random.choice([*NAMES * 4, ""])}))
        texts = [
            yaml.safe_dump(config),
            json.dumps(config, indent="\t"),
            "\ufeff" + yaml.safe_dump(config).replace("\n", "\r\n"),
            f"---\n{yaml.safe_dump(config)}---\n",
        ]
        (folder / "config").write_text(self.random.choice([*texts * 4, "", "# empty\n"]))
        return folder / "config"

    def context(self, _, mark):
        return {
            "cluster": self.random.choice(NAMES),
            "user": self.random.choice(NAMES),
            **self.some((0.6, {"namespace": mark})),
        }

    def cluster(self, folder, mark):
        self.authority.cert_pem.write_to_path(folder / "ca.pem")
        server = self.random.choice(self.servers)
        trust = [
            {"certificate-authority": "ca.pem"},
            {"certificate-authority": str(folder / "ca.pem"), "insecure-skip-tls-verify": False},
            {"certificate-authority-data": encoded(self.authority.cert_pem)},
            {"insecure-skip-tls-verify": True},
        ]
        scheme = self.random.choice(["http", "socks5"]) if server.tls else "socks5"
        login = self.random.choice(["", "me:p%40ss@"])
        return {
            "server": server.url + self.random.choice(["", "/", f"/k8s/{mark}"]),
            **self.random.choice([*trust * 4, {}]),
            **self.some(
                (0.04, self.random.choice(trust)),
                (0.2, {"tls-server-name": self.random.choice(["api.test", "api.test", "x.test"])}),
                (0.3, {"proxy-url": f"{scheme}://{login}127.0.0.1:{self.relay.port}"}),
            ),
        }

    def user(self, folder, mark):
        pair = self.authority.issue_cert(f"{mark}.test")
        certificate, key = pair.cert_chain_pems[0], pair.private_key_pem
        certificate.write_to_path(folder / f"{mark}.crt")
        key.write_to_path(folder / f"{mark}.key")
        (folder / f"{mark}.token").write_text(f"file-{mark}\n")
        (folder / "plugin").write_text(PLUGIN)
        (folder / "plugin").chmod(0o755)
        issued = {
            "clientCertificateData": certificate.bytes().decode(),
            "clientKeyData": key.bytes().decode(),
        }
        status = self.some((0.7, {"token": f"plugin-{mark}"}), (0.5, issued))
        (folder / f"{mark}.json").write_text(json.dumps(status))
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "./plugin",
            "env": [{"name": "STATUS", "value": str(folder / f"{mark}.json")}],
        }
        oidc = {"idp-issuer-url": self.servers[0].url, "client-id": mark, "id-token": jwt(2**33)}
        ways = [
            {"token": mark},
            {"tokenFile": f"{mark}.token"},
            {"username": mark, "password": "pä:ss"},
            {"client-certificate": f"{mark}.crt", "client-key": f"{mark}.key"},
            {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
            {"exec": plugin},
            {"auth-provider": {"name": "oidc", "config": oidc}},
        ]
        further = self.some(
            (0.5, {"as-groups": ["one", "two, three"]}),
            (0.3, {"as-uid": "7"}),
            (0.3, {"as-user-extra": {"example.com/scope": ["read", "write"]}}),
        )
        return self.random.choice(ways) | self.some(
            (0.5, self.random.choice(ways)),
            (0.4, {"as": f"zoë-{mark}", **further}),
            (0.04, further),
        )
