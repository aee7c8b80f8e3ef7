"""Installing the programs that a sandbox runs, into a cache outside the checkout."""

import hashlib
import json
import os
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.sandbox import pythons
from tests.sandbox.cache import CACHE, conda_create, install_once, locked, require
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
ACTIONLINT_VERSION = "1.7.12"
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

KUBERNETES_PREFIX = CACHE / f"kubernetes-{KUBERNETES_VERSION}"
OPERATOR_FOLDER = CACHE / f"kuberay-operator-{OPERATOR_VERSION}"
CRD_FOLDER = CACHE / f"kuberay-crds-{OPERATOR_VERSION}"
ACTIONLINT_PREFIX = CACHE / f"actionlint-{ACTIONLINT_VERSION}"
KUEUE_FOLDER = CACHE / f"kueue-{KUEUE_VERSION}"


def install(mode):
    """Install whatever a sandbox of this mode needs and the machine lacks."""
    if mode is Mode.NO_KUBERNETES:
        return
    debian_packages = CONTROL_PLANE_DEBIAN_PACKAGES
    with ThreadPoolExecutor(max_workers=16) as pool:
        installs = [
            pool.submit(install_once, KUBERNETES_PREFIX, _install_kubernetes),
            pool.submit(install_once, CRD_FOLDER, _install_crds),
        ]
        if mode is Mode.FULL:
            debian_packages = debian_packages + NODE_DEBIAN_PACKAGES
            installs.append(pool.submit(install_once, OPERATOR_FOLDER, _build_operator))
            installs.append(pool.submit(install_once, ACTIONLINT_PREFIX, _install_actionlint))
            installs += [pool.submit(python.install) for python in pythons.ALL]
            if KUEUE_VERSION:
                installs.append(pool.submit(install_once, KUEUE_FOLDER, _build_kueue))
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


def _require_go():
    require("go", "Install it with your package manager, or `micromamba install go`.")


def _install_kubernetes(folder):
    conda_create(folder, *CONDA_PACKAGES)


def _install_actionlint(folder):
    conda_create(folder, f"actionlint={ACTIONLINT_VERSION}")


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
    require("apt-get", f"It runs on Debian and Ubuntu, and installs: {' '.join(packages)}.")
    with locked("apt"):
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
