"""Installing the programs that a sandbox runs, into a cache outside the checkout."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.sandbox.layout import Mode
from tests.sandbox.shell import SandboxError, run

KUBERNETES_VERSION = "1.34.3"
OPERATOR_VERSION = os.environ.get("RAYINFRA_TEST_KUBERAY") or "v1.8.0"
OPERATOR_RELEASE = tuple(int(number) for number in OPERATOR_VERSION.lstrip("v").split("."))
OPERATOR_MODULE = f"github.com/ray-project/kuberay/ray-operator@{OPERATOR_VERSION}"
# Only on request, because it takes minutes to build.
KUEUE_VERSION = os.environ.get("RAYINFRA_TEST_KUEUE")
CONDA_PACKAGES = [
    f"kubernetes-server={KUBERNETES_VERSION}",
    f"kubernetes-client={KUBERNETES_VERSION}",
    "etcd=3.4.16",
    "coredns=1.8.4",
]
CONTROL_PLANE_DEBIAN_PACKAGES = ["iproute2", "openssl"]
NODE_DEBIAN_PACKAGES = [
    "busybox-static",
    "strace",
    "containerd",
    "containernetworking-plugins",
    "iptables",
    "runc",
    "wget",  # KubeRay's probes call it.
]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rayinfra-tests"
KUBERNETES_PREFIX = CACHE / f"kubernetes-{KUBERNETES_VERSION}"
OPERATOR_FOLDER = CACHE / f"kuberay-operator-{OPERATOR_VERSION}"
CRD_FOLDER = CACHE / f"kuberay-crds-{OPERATOR_VERSION}"
KUEUE_FOLDER = CACHE / f"kueue-{KUEUE_VERSION}"


def install(mode):
    """Install whatever a sandbox of this mode needs and the machine lacks."""
    if mode is Mode.NO_KUBERNETES:
        return
    debian_packages = CONTROL_PLANE_DEBIAN_PACKAGES
    with ThreadPoolExecutor() as pool:
        installs = [
            pool.submit(_install_once, KUBERNETES_PREFIX, _install_kubernetes),
            pool.submit(_install_once, CRD_FOLDER, _install_crds),
        ]
        if mode is Mode.FULL:
            debian_packages = debian_packages + NODE_DEBIAN_PACKAGES
            installs.append(pool.submit(_install_once, OPERATOR_FOLDER, _build_operator))
            if KUEUE_VERSION:
                installs.append(pool.submit(_install_once, KUEUE_FOLDER, _build_kueue))
        installs.append(pool.submit(_install_debian_packages, debian_packages))
    failures = [str(install.exception()) for install in installs if install.exception()]
    if failures:
        raise SandboxError("\n".join(dict.fromkeys(failures)))


def compile_bytecode():
    """Pods cannot write to the environment, so each would otherwise compile Ray anew."""
    packages = Path(sysconfig.get_path("purelib"))
    installed = sorted(str(path) for path in packages.glob("*.dist-info"))
    fingerprint = hashlib.sha256(json.dumps(installed).encode()).hexdigest()
    marker = Path(sys.prefix) / ".bytecode-compiled"
    if not marker.exists() or marker.read_text() != fingerprint:
        # Some packages ship templates that are not valid Python.
        run(sys.executable, "-m", "compileall", "-qq", "-j0", packages, check=False)
        marker.write_text(fingerprint)


@contextmanager
def _locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install_once(folder, install_into):
    marker = folder / ".complete"
    with _locked(folder.name):
        if not marker.exists():
            print(f"Installing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install_into(folder)
            marker.touch()


def _require(program, advice):
    if not shutil.which(program):
        raise SandboxError(f"The test cluster needs `{program}` on PATH. {advice}")


def _require_go():
    _require("go", "Install it with your package manager, or `micromamba install go`.")


def _install_kubernetes(folder):
    _require("micromamba", "Install it with your package manager, or from conda-forge.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", folder, *channel, *CONDA_PACKAGES)


def _copy_manifests(module, source, folder):
    _require_go()
    downloaded = json.loads(run("go", "mod", "download", "-json", module, cwd=CACHE))
    folder.mkdir(parents=True)
    for manifest in Path(downloaded["Dir"], source).glob("*.yaml"):
        shutil.copyfile(manifest, folder / manifest.name)


def _go_install(program, folder):
    _require_go()
    # Unoptimised, because building takes far longer than all that the tests ask of the program.
    flags = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]
    env = {**os.environ, "GOBIN": str(folder), "GOGC": "400"}
    run("go", "install", *flags, program, cwd=CACHE, env=env)


def _install_crds(folder):
    _copy_manifests(OPERATOR_MODULE, "config/crd/bases", folder)


def _build_operator(folder):
    _go_install(OPERATOR_MODULE, folder)


def _build_kueue(folder):
    module = f"sigs.k8s.io/kueue@{KUEUE_VERSION}"
    _copy_manifests(module, "config/components/crd/bases", folder / "crds")
    _copy_manifests(module, "config/components/webhook", folder / "webhooks")
    _go_install(f"sigs.k8s.io/kueue/cmd/kueue@{KUEUE_VERSION}", folder)


def _install_debian_packages(packages):
    _require("apt-get", f"It runs on Debian and Ubuntu, and installs: {' '.join(packages)}.")
    with _locked("apt"):
        missing = [package for package in packages if not _is_installed(package)]
        if missing:
            print(f"Installing {' '.join(missing)}", file=sys.stderr)
            apt_get = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
            run(*apt_get, "update")
            run(*apt_get, "install", "--yes", "--no-install-recommends", *missing)


def _is_installed(package):
    # Docker brings its own containerd and runc, which Debian's would displace.
    if shutil.which(package):
        return True
    status = run("dpkg-query", "--show", "--showformat=${db:Status-Status}", package, check=False)
    return status == "installed"
