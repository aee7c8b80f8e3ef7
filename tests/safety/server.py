"""The sandbox's API server, reached directly: for what a test sets up, and for what it checks."""

import json
import os
from pathlib import Path

import urllib3

NAMESPACES = "/api/v1/namespaces"
_GROUPS = {
    "deployments": "/apis/apps/v1",
    **dict.fromkeys(("rayclusters", "rayjobs", "rayservices"), "/apis/ray.io/v1"),
    **dict.fromkeys(("roles", "rolebindings"), "/apis/rbac.authorization.k8s.io/v1"),
}


class Server:
    def __init__(self, namespace):
        self.namespace = namespace
        kubeconfig = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        cluster = kubeconfig["clusters"][0]["cluster"]
        self.url, self.certificate = cluster["server"], cluster["certificate-authority"]
        self._token = kubeconfig["users"][0]["user"]["token"]
        self._pool = urllib3.PoolManager(ca_certs=self.certificate, maxsize=32)

    def send(self, method, path, body=None, headers=None, stream=False):
        return self._pool.urlopen(
            method,
            self.url + path,
            body=body,
            headers={**(headers or {}), "Authorization": f"Bearer {self._token}"},
            retries=False,
            preload_content=not stream,
        )

    def path(self, plural, name=""):
        group = _GROUPS.get(plural, "/api/v1")
        return f"{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def call(self, method, path, body=None):
        """The answer; None for a 404."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.send(method, path, body and json.dumps(body), {"Content-Type": media})
        assert response.status < 300 or response.status == 404, response.data
        return None if response.status == 404 else json.loads(response.data)

    def get(self, plural, name):
        return self.call("GET", self.path(plural, name))

    def list(self, plural):
        return self.call("GET", self.path(plural))["items"]

    def names(self, plural):
        return [item["metadata"]["name"] for item in self.list(plural)]

    def create(self, plural, body):
        return self.call("POST", self.path(plural), body)

    def patch(self, plural, name, patch):
        return self.call("PATCH", self.path(plural, name), patch)

    def delete(self, plural, name=""):
        self.call("DELETE", self.path(plural, name))

    def contents(self):
        """All that a stack could have made, by "plural/name"."""
        return {
            f"{plural}/{item['metadata']['name']}": item
            for plural in ("configmaps", "secrets", "rayclusters", "rayjobs")
            for item in self.list(plural)
            if item["metadata"]["name"] != "kube-root-ca.crt"
        }

    def finish_job(self, name):
        status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "jobId": name}
        self.patch("rayjobs", f"{name}/status", {"status": status})

    def make_ready(self, cluster):
        since = cluster["metadata"]["creationTimestamp"]
        holds = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": since}
        status = {
            "conditions": [{"type": t, **holds} for t in ("HeadPodReady", "RayClusterProvisioned")],
            "readyWorkerReplicas": sum(
                max(group["minReplicas"], min(group["replicas"], group["maxReplicas"]))
                for group in cluster["spec"].get("workerGroupSpecs", ())
            ),
        }
        self.patch("rayclusters", f"{cluster['metadata']['name']}/status", {"status": status})

    def close(self):
        self._pool.clear()
