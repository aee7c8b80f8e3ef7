"""A stack with a service, which is rolled out again and again while it is asked."""

import threading
import time

import urllib3

from benchmarks.processes import require
from benchmarks.soak.projects import COMMAND_SECONDS, Project
from rayinfra import Application, Service, Stack
from rayinfra_kuberay import KubeRay
from tests.sandbox.images import SERVE_IMAGE
from tests.support import specs

_APP = """
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0})
class Model:
    def __init__(self, version):
        self.version = version

    def __call__(self, request):
        return self.version

def build(args):
    return Model.bind(args["version"])
"""


def build(name, namespace, evidence_folder, versions):
    app = Application("app:build", args={"version": str(versions["api"])})
    service = Service("api", app, specs.spec(image=SERVE_IMAGE), working_dir="serving")
    return Stack(name, [service], KubeRay(namespace=namespace))


class Served(Project):
    """No apply has --force, so no plan that is applied announces an outage."""

    # Each edit starts a cluster.
    builder, stays, flags, edit_chance = staticmethod(build), True, (), 0.1
    destroy_flags = ("--force",)

    def __init__(self, soak_folder, namespace):
        super().__init__("serving", soak_folder, namespace, {}, editable=["api"])
        (self.folder / "serving").mkdir()
        (self.folder / "serving" / "app.py").write_text(_APP)
        self.answered, self.failures, self._stop = 0, [], threading.Event()

    def prepare(self, kubectl):
        command = self.start("apply", "--auto-approve")
        require(command.finish(time.time() + COMMAND_SECONDS), f"no service: see {command.log}")
        address = kubectl.json("get", "service", "api-serve-svc")["spec"]["clusterIP"]
        self._url = f"http://{address}:8000/"
        self._asker = threading.Thread(target=self._keep_asking, daemon=True)
        self._asker.start()

    def _ask(self):
        """On a new connection, as one that is kept stays with the old cluster."""
        with urllib3.PoolManager(retries=False, timeout=60) as pool:
            try:
                response = pool.request("GET", self._url)
            except urllib3.exceptions.HTTPError as error:
                return self.failures.append(f"at {time.time():.2f}: {error}")
        if response.status != 200:
            return self.failures.append(f"at {time.time():.2f}: status {response.status}")
        self.answered += 1
        return response.data.decode()

    def _keep_asking(self):
        while not self._stop.wait(0.2):
            self._ask()

    def conclude(self):
        self._stop.set()
        self._asker.join()
        answer, wanted = self._ask(), str(self.versions["api"])
        return [] if answer == wanted else [f"version {answer} is served, not {wanted}"]

    def violations(self, all_runs):
        (log := self.folder / "failed-requests.txt").write_text("\n".join(self.failures))
        return [f"{len(self.failures)} requests failed: see {log}"] if self.failures else []
