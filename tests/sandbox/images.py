"""Container images made on the spot, because the sandbox reaches no registry.

A skeleton image holds no programs: the runtime lends every container the host's.
"""

import hashlib
import io
import json
import platform
import shutil
import sys
import tarfile
from pathlib import Path

from tests.sandbox import pythons
from tests.sandbox.cache import CACHE

SERVE_IMAGE = f"rayproject/ray:{pythons.OWN_RAY}-serve"
OTHER_SERVE_IMAGE = f"{SERVE_IMAGE}-py311"
OLDER_RAY_IMAGE = f"rayproject/ray:{pythons.OLDER_RAY}"
OLDEST_PYTHON_IMAGE = f"python:{pythons.OLDEST.version}-slim"
PAUSE_TAG = "sandbox.invalid/pause:1"
LENT_FOLDERS = ["/usr", "/etc/alternatives", sys.base_prefix, sys.prefix, str(CACHE)]

# Ray's limits on a start, for a machine on which several clusters start at once.
PATIENCE = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "180",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "180",
    "RAY_worker_register_timeout_seconds": "180",
}

HOME = "home/ray"
ACCOUNTS = {"root": 0, "ray": 1000, "nonroot": 65532}


def archives():
    rays = {version: ray.folder for version, ray in pythons.OTHER_RAYS.items()}
    for version, prefix in {pythons.OWN_RAY: sys.prefix, **rays}.items():
        yield _skeleton(prefix, f"rayproject/ray:{version}", f"rayproject/ray:{version}-py311")
    yield _skeleton(pythons.SERVE.folder, SERVE_IMAGE, OTHER_SERVE_IMAGE)
    for python in (pythons.OLDEST, pythons.NEWEST):
        yield _skeleton(python.folder, f"library/python:{python.version}-slim")
    yield _pause()


def _skeleton(prefix, *names):
    """An image whose Python is that of the environment at `prefix`."""
    search_path = f"{prefix}/bin:/usr/bin:/usr/sbin"
    users = [f"{name}:x:{uid}:{uid}::/{HOME}:/bin/bash\n" for name, uid in ACCOUNTS.items()]
    groups = [f"{name}:x:{uid}:\n" for name, uid in ACCOUNTS.items()]
    layer = _tar(
        _folder("etc"),
        _folder("home"),
        _folder(HOME, mode=0o777),
        _folder("tmp", mode=0o1777),
        *(_link(name, f"usr/{name}") for name in ("bin", "sbin", "lib", "lib64")),
        _file("etc/passwd", "".join(users).encode()),
        _file("etc/group", "".join(groups).encode()),
        _file("etc/profile", f"export PATH={search_path}\n".encode()),
        # Without this file Ray's dashboard requests cloud metadata addresses.
        _file(f"{HOME}/ray_bootstrap_config.yaml", b"{}\n"),
    )
    settings = {
        "Cmd": ["sleep", "infinity"],
        "Env": [
            f"PATH={search_path}",
            f"HOME=/{HOME}",
            "RAY_USAGE_STATS_ENABLED=0",
            "RAY_USAGE_STATS_REPORT_URL=",
            # Or Ray Client's server sometimes dies as it is forked: see docs/commands.md.
            "GRPC_ENABLE_FORK_SUPPORT=0",
            # Idle worker processes cost seconds of CPU at every start.
            "RAY_enable_worker_prestart=0",
            "RAY_prestart_worker_first_driver=0",
            # Reports that no test reads, and that keep an idle node busy.
            "RAY_enable_metrics_collection=0",
            "RAY_event_stats=0",
            "RAY_raylet_report_resources_period_milliseconds=500",
            *(f"{name}={value}" for name, value in PATIENCE.items()),
        ],
        "WorkingDir": f"/{HOME}",
    }
    return _image([f"docker.io/{name}" for name in names], layer, settings)


def _pause():
    layer = _tar(_file("busybox", Path(shutil.which("busybox")).read_bytes(), mode=0o755))
    return _image([PAUSE_TAG], layer, {"Cmd": ["/busybox", "sleep", "3650d"]})


def _image(tags, layer, settings):
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    return _tar(
        _file("manifest.json", json.dumps(manifest).encode()),
        _file("config.json", json.dumps(config).encode()),
        _file("layer.tar", layer),
    )


def _tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for header, content in entries:
            archive.addfile(header, content)
    return buffer.getvalue()


def _file(name, content, mode=0o644):
    header = tarfile.TarInfo(name)
    header.size, header.mode = len(content), mode
    return header, io.BytesIO(content)


def _folder(name, mode=0o755):
    header = tarfile.TarInfo(name)
    header.type, header.mode = tarfile.DIRTYPE, mode
    return header, None


def _link(name, target):
    header = tarfile.TarInfo(name)
    header.type, header.linkname = tarfile.SYMTYPE, target
    return header, None
