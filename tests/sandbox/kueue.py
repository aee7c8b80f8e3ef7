"""Kueue, as a plain process whose webhooks the API server calls on loopback."""

import base64
import json
import shutil

import yaml

from tests.sandbox import control_plane
from tests.sandbox.daemons import Daemon
from tests.sandbox.shell import run, succeeds
from tests.sandbox.tools import KUEUE_FOLDER

_PORT = 9443
_GROUPS = ("ray.io", "kueue.x-k8s.io")


def start(sandbox):
    control_plane.install_crds(KUEUE_FOLDER / "crds")
    certificate = control_plane.certificate(sandbox)
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "webhook": {"port": _PORT, "certDir": str(_lend_certificate(sandbox, certificate))},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["ray.io/rayjob", "ray.io/raycluster"]},
        "featureGates": {"VisibilityOnDemand": False, "ElasticJobsViaWorkloadSlices": True},
    }
    daemon = Daemon(sandbox, "kueue").start(
        f"--kubeconfig={sandbox.components_kubeconfig}",
        f"--config={sandbox.write('kueue/config.json', config)}",
    )
    for registration in _webhooks(certificate):
        run("kubectl", "apply", "--filename=-", input=json.dumps(registration))
    flavor = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "ResourceFlavor",
        "metadata": {"name": "spot"},
        # Kueue writes these into all that it admits.
        "spec": {
            "nodeLabels": {"kubernetes.io/os": "linux"},
            "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
        },
    }
    path = sandbox.write("kueue/flavor.json", flavor)
    daemon.wait_until(lambda: succeeds("kubectl", "apply", "--filename", path), "Kueue's webhooks")


def _lend_certificate(sandbox, certificate):
    """The API server's is valid for localhost. Kueue insists on one below /etc, for its metrics."""
    layer = sandbox.state / "kueue/etc"
    folder = layer / "kueue/metrics/certs"
    folder.mkdir(parents=True)
    shutil.copy(certificate, folder / "tls.crt")
    shutil.copy(certificate.with_suffix(".key"), folder / "tls.key")
    for covered in ("hosts", "resolv.conf"):
        shutil.copy(f"/etc/{covered}", layer / covered)
    run("mount", "--types=overlay", f"--options=lowerdir={layer}:/etc", "overlay", "/etc")
    return folder


def _webhooks(certificate):
    authority = base64.b64encode(certificate.read_bytes()).decode()
    for registration in yaml.safe_load_all((KUEUE_FOLDER / "webhooks/manifests.yaml").read_text()):
        hooks = [h for h in registration["webhooks"] if h["rules"][0]["apiGroups"][0] in _GROUPS]
        for hook in hooks:
            url = f"https://localhost:{_PORT}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": authority}
        yield {**registration, "webhooks": hooks}
