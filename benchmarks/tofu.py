"""OpenTofu with its Kubernetes provider, from conda-forge."""

import json
import os

import yaml

from benchmarks.processes import timed
from tests.sandbox.cache import CACHE, conda_create, install_once

VERSION, PROVIDER_VERSION = "1.11.5", "3.1.0"
_PREFIX = CACHE / f"opentofu-{VERSION}-{PROVIDER_VERSION}"


def install():
    packages = f"opentofu={VERSION}", f"terraform-provider-kubernetes={PROVIDER_VERSION}"
    install_once(_PREFIX, lambda folder: conda_create(folder, *packages))


class Project:
    """A folder with a `kubernetes_manifest` for each object of a YAML file, applied."""

    def __init__(self, folder, manifests, namespace):
        self._folder, resources = folder, {}
        for body in yaml.safe_load_all(manifests.read_text()):
            metadata = {"name": body["metadata"]["name"], "namespace": namespace}
            resources[metadata["name"]] = {"manifest": {**body, "metadata": metadata}}
        source = {"source": "registry.terraform.io/hashicorp/kubernetes"}
        configuration = {
            "terraform": {"required_providers": {"kubernetes": source}},
            "provider": {"kubernetes": {"config_path": os.environ["KUBECONFIG"]}},
            "resource": {"kubernetes_manifest": resources},
        }
        folder.mkdir()
        (folder / "main.tf.json").write_text(json.dumps(configuration))
        self._run("init", f"-plugin-dir={_PREFIX / 'plugins'}")
        self._run("apply", "-auto-approve")

    def empty_plan(self):
        return self._run("plan", "-detailed-exitcode")

    def _run(self, *arguments):
        return timed(_PREFIX / "bin/tofu", f"-chdir={self._folder}", *arguments, "-no-color")
