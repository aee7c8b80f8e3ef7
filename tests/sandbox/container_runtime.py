"""containerd, with its pod network and images."""

import json
from contextlib import suppress
from pathlib import Path

from tests.sandbox import cpu_shares, images
from tests.sandbox.daemons import Daemon
from tests.sandbox.network import BRIDGE, POD_SUBNET
from tests.sandbox.shell import run, succeeds

SOCKET = "/run/containerd/containerd.sock"
POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": POD_SUBNET},
        }
    ],
}
CONFIG = """\
version = 2
root = "{root}"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause_image}"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "{network_folder}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{base_spec}"
"""


def start(sandbox):
    config = CONFIG.format(
        root=_root(sandbox),
        pause_image=images.PAUSE_TAG,
        network_folder=sandbox.write("cni/pods.conflist", POD_NETWORK).parent,
        base_spec=sandbox.write("base-spec.json", _base_spec()),
    )
    cpu_shares.favour_pods()
    containerd = Daemon(sandbox, "containerd")
    containerd.start("--config", sandbox.write("containerd.toml", config))
    containerd.wait_until(
        lambda: Path(SOCKET).exists() and succeeds("ctr", "version"), "containerd"
    )
    load_images(sandbox)


def load_images(sandbox):
    archive = sandbox.state / "image.tar"
    for content in images.archives():
        archive.write_bytes(content)
        run("ctr", "--namespace=k8s.io", "images", "import", archive)


def remove_leftover_cgroups(sandbox):
    """Cgroups belong to the host, so those of killed containers outlive the namespaces."""
    for container in _root(sandbox).glob("io.containerd.runtime.v2.task/k8s.io/*"):
        for pattern in (f"k8s.io/{container.name}", f"*/k8s.io/{container.name}"):
            for cgroup in Path("/sys/fs/cgroup").glob(pattern):
                with suppress(OSError):
                    cgroup.rmdir()


def _root(sandbox):
    return sandbox.state / "containerd"


def _base_spec():
    spec = json.loads(run("ctr", "oci", "spec"))
    # The default of 1024 open files is too few for Ray.
    del spec["process"]["rlimits"]
    spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] != "/run"]
    spec["mounts"] += [
        {"type": "bind", "source": folder, "destination": folder, "options": ["rbind", "ro"]}
        for folder in dict.fromkeys(images.LENT_FOLDERS)
    ]
    return spec
