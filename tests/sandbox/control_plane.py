"""etcd, the API server with KubeRay's CRDs, and the controller manager."""

import secrets

from tests.sandbox import grace_period, storage
from tests.sandbox.daemons import Daemon
from tests.sandbox.layout import Sandbox
from tests.sandbox.network import NODE_ADDRESS, SERVICE_SUBNET
from tests.sandbox.shell import run, succeeds
from tests.sandbox.tools import CRD_FOLDER

ETCD_URL = "http://127.0.0.1:2379"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["components", "system:apiserver"]},
        {"level": "Metadata"},
    ],
}


def start(sandbox):
    signing_key = sandbox.write("service-accounts.key", run("openssl", "genrsa", "2048"))
    Daemon(sandbox, "etcd").start(
        "--data-dir=/run/etcd",  # In memory, so that writes wait for no disk.
        f"--listen-client-urls={ETCD_URL}",
        f"--advertise-client-urls={ETCD_URL}",
    )
    _start_api_server(sandbox, signing_key)
    grace_period.shorten_default()
    # Before the controllers, as the garbage collector looks for new kinds only every 30 s.
    install_crds(CRD_FOLDER)
    storage.set_up()
    _start_controller_manager(sandbox, signing_key)


def install_crds(folder):
    run("kubectl", "apply", "--server-side", "--filename", folder)
    run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=3m")


def restart_api_server():
    """Kill the API server, start it again and wait until it is ready."""
    sandbox = Sandbox.current()
    api_server = Daemon(sandbox, "kube-apiserver")
    api_server.restart()
    _wait_until_ready(sandbox, api_server)


def _start_api_server(sandbox, signing_key):
    users = {"admin": sandbox.kubeconfig, "components": sandbox.components_kubeconfig}
    token_lines = []
    for user, kubeconfig in users.items():
        token = secrets.token_hex(16)
        token_lines.append(f"{token},{user},{user},system:masters\n")
        sandbox.write(kubeconfig, _kubeconfig(sandbox, user, token))
    api_server = Daemon(sandbox, "kube-apiserver").start(
        f"--etcd-servers={ETCD_URL}",
        f"--cert-dir={certificate(sandbox).parent}",
        f"--advertise-address={NODE_ADDRESS}",
        f"--service-cluster-ip-range={SERVICE_SUBNET}",
        f"--token-auth-file={sandbox.write('tokens.csv', ''.join(token_lines))}",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={signing_key}",
        f"--service-account-signing-key-file={signing_key}",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--kubelet-preferred-address-types=InternalIP",
        "--enable-priority-and-fairness=false",
        "--disable-admission-plugins=TaintNodesByCondition",  # Pods can start seconds sooner.
        "--feature-gates=MutatingAdmissionPolicy=true",
        f"--runtime-config={grace_period.API_VERSION}=true",
        f"--audit-policy-file={sandbox.write('audit-policy.json', AUDIT_POLICY)}",
        f"--audit-log-path={sandbox.audit_log}",
    )
    _wait_until_ready(sandbox, api_server)


def _wait_until_ready(sandbox, api_server):
    probe = ["kubectl", f"--kubeconfig={sandbox.components_kubeconfig}", "get", "--raw=/readyz"]
    api_server.wait_until(lambda: succeeds(*probe), "the API server to be ready")


def _start_controller_manager(sandbox, signing_key):
    Daemon(sandbox, "kube-controller-manager").start(
        f"--kubeconfig={sandbox.components_kubeconfig}",
        f"--service-account-private-key-file={signing_key}",
        f"--root-ca-file={certificate(sandbox)}",
        "--leader-elect=false",
        "--secure-port=0",
        "--enable-hostpath-provisioner",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
        # A busy machine or a restarted API server must not cost the node its pods.
        "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller",
    ).wait_until(
        lambda: succeeds("kubectl", "get", "serviceaccount", "default"),
        "the default service account",
    )


def certificate(sandbox):
    return sandbox.state / "certificates/apiserver.crt"


def _kubeconfig(sandbox, user, token):
    cluster = {
        "server": "https://localhost:6443",
        "certificate-authority": str(certificate(sandbox)),
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        "current-context": "sandbox",
    }
