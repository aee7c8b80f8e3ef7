"""A default StorageClass, whose claims the controller manager binds to new folders of the node."""

import json
from pathlib import Path

from tests.sandbox.shell import run

STORAGE_CLASS = "standard"
# Fixed in Kubernetes' provisioner.
_VOLUMES = Path("/tmp/hostpath_pv")


def set_up():
    _VOLUMES.mkdir(exist_ok=True)
    run("mount", "--types", "tmpfs", "tmpfs", _VOLUMES)
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": STORAGE_CLASS, "annotations": default},
        "provisioner": "kubernetes.io/host-path",
        # A claim may ask for more, though nothing here then raises its capacity.
        "allowVolumeExpansion": True,
    }
    run("kubectl", "create", "--filename=-", input=json.dumps(storage_class))
