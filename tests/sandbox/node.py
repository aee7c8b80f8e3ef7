"""What turns a control plane into a cluster that runs pods."""

import re
import socket
from contextlib import contextmanager
from pathlib import Path

from tests.sandbox import container_runtime
from tests.sandbox.daemons import Daemon
from tests.sandbox.network import HOSTNAME, NODE_ADDRESS
from tests.sandbox.shell import run

ADVERTISED_CPUS = 32
ADVERTISED_MEMORY_GIB = 128
SETTINGS_THE_KUBELET_WRITES = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
]
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{container_runtime.SOCKET}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "cpuCFSQuota": False,  # CPU limits do not throttle.
    # The host's cgroups, swap and disk are not this kubelet's to manage.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
}
COREFILE = """\
cluster.local {{
    kubernetes {{
        kubeconfig {kubeconfig} sandbox
        ttl 1
    }}
}}
. {{
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


def shield_host(sandbox):
    """Give the node private stand-ins for the host's files that it would change."""
    for setting in SETTINGS_THE_KUBELET_WRITES:
        real = Path("/proc/sys", setting)
        run("mount", "--bind", sandbox.write(f"sysctl/{setting}", real.read_text()), real)
    for folder in ("/var/lib/cni", "/var/lib/kubelet", "/var/log"):
        Path(folder).mkdir(exist_ok=True)
        run("mount", "--types", "tmpfs", "tmpfs", folder)
    run("mount", "--make-rshared", "/")


def start(sandbox):
    kubeconfig = sandbox.components_kubeconfig
    Daemon(sandbox, "kube-scheduler").start(
        f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"
    )
    coredns = Daemon(sandbox, "coredns").start(
        "-conf", sandbox.write("Corefile", COREFILE.format(kubeconfig=kubeconfig))
    )
    with _pretending_to_be_a_large_machine(sandbox):
        Daemon(sandbox, "kubelet").start(
            f"--kubeconfig={kubeconfig}",
            f"--config={sandbox.write('kubelet.json', KUBELET_CONFIG)}",
            f"--node-ip={NODE_ADDRESS}",
            "--housekeeping-interval=50s",
        ).wait_until(_node_is_ready, "the node to be ready")
    kube_proxy = Daemon(sandbox, "kube-proxy").start(
        f"--kubeconfig={kubeconfig}",
        "--masquerade-all",
        "--conntrack-max-per-core=0",
        "--oom-score-adj=0",
    )
    kube_proxy.wait_until(lambda: "default/kubernetes" in run("iptables-save"), "Service rules")
    coredns.wait_until(_services_resolve, "cluster DNS")


def _node_is_ready():
    ready = '--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}'
    return run("kubectl", "get", "node", HOSTNAME, ready, check=False) == "True"


def _services_resolve():
    try:
        return socket.gethostbyname("kubernetes.default.svc.cluster.local")
    except socket.gaierror:
        return None


@contextmanager
def _pretending_to_be_a_large_machine(sandbox):
    """The kubelet measures the machine once, at start. Test pods use far less than they request."""
    memory = f"MemTotal: {ADVERTISED_MEMORY_GIB * 2**20} kB"
    for cpu in range(ADVERTISED_CPUS):
        sandbox.write(f"machine/node/node0/cpu{cpu}/topology/core_id", f"{cpu}\n")
        sandbox.write(f"machine/node/node0/cpu{cpu}/topology/physical_package_id", "0\n")
    sandbox.write("machine/node/node0/meminfo", f"Node 0 {memory}\n")
    sandbox.write("machine/node/node0/distance", "10\n")
    sandbox.write("machine/cpu/online", f"0-{ADVERTISED_CPUS - 1}\n")
    meminfo = re.sub("MemTotal:.*", memory, Path("/proc/meminfo").read_text())
    stand_ins = {
        "/sys/devices/system": sandbox.state / "machine",
        "/proc/meminfo": sandbox.write("meminfo", meminfo),
    }
    for real, stand_in in stand_ins.items():
        run("mount", "--bind", stand_in, real)
    try:
        yield
    finally:
        run("umount", "--lazy", *stand_ins)
