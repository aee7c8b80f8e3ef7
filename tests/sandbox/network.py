"""The sandbox's interfaces and name resolution. No interface leads anywhere else."""

import ctypes
import fcntl
import ipaddress
import os
import socket
import struct
from contextlib import contextmanager
from pathlib import Path

from tests.sandbox.shell import run

HOSTNAME = "sandbox"
BRIDGE = "cni0"
NODE_ADDRESS = "10.244.0.1"
POD_SUBNET = "10.244.0.0/24"
SERVICE_SUBNET = "10.96.0.0/20"

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_CLONE_NEWNET = 0x40000000


def set_up_loopback(sandbox):
    # An ioctl, because `ip` may be missing and installing it takes root.
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    socket.sethostname(HOSTNAME)
    _cover("/etc/hosts", sandbox.write("hosts", f"127.0.0.1 localhost {HOSTNAME}\n"))


def set_up_cluster_network(sandbox):
    # A fixed hardware address: a bridge otherwise changes it as pods come and go.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", BRIDGE)
    run("ip", "link", "set", BRIDGE, "up")
    run("ip", "route", "add", SERVICE_SUBNET, "dev", BRIDGE)
    _cover("/etc/resolv.conf", sandbox.write("resolv.conf", f"nameserver {NODE_ADDRESS}\n"))


@contextmanager
def with_dead_end_route():
    """Move this thread, and what it starts, to a network that has a default route, as a laptop's
    does. Both ends of its cable are in that network, so the route leads nowhere."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        try:
            run("ip", "link", "add", "near", "type", "veth", "peer", "name", "far")
            for interface in ("lo", "near", "far"):
                run("ip", "link", "set", interface, "up")
            run("ip", "address", "add", "192.0.2.2/24", "dev", "near")
            run("ip", "route", "add", "default", "via", "192.0.2.1")
            yield
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)


def routes_out():
    """The routes of this process's network that could lead beyond the sandbox."""
    inside = [ipaddress.ip_network(subnet) for subnet in (POD_SUBNET, SERVICE_SUBNET)]
    found = []
    for line in Path("/proc/net/route").read_text().splitlines()[1:]:
        interface, destination, gateway, _, _, _, _, mask, *_ = line.split()
        subnet = ipaddress.ip_network(f"{_ipv4(destination)}/{_ipv4(mask)}")
        if interface != BRIDGE or int(gateway, 16) or subnet not in inside:
            found.append(f"{subnet} on {interface}")
    ipv6_table = Path("/proc/net/ipv6_route")
    for line in ipv6_table.read_text().splitlines() if ipv6_table.exists() else []:
        destination, length, *_, interface = line.split()
        subnet = ipaddress.IPv6Network((int(destination, 16), int(length, 16)))
        if interface != "lo" and not (subnet.is_link_local or subnet.is_multicast):
            found.append(f"{subnet} on {interface}")
    return found


def _ipv4(hexadecimal):
    return socket.inet_ntoa(struct.pack("=I", int(hexadecimal, 16)))


def _cover(path, replacement):
    target = Path(path).resolve()
    if not target.exists():  # A link into /run, which the sandbox has emptied.
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    run("mount", "--bind", replacement, target)
