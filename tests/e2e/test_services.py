"""Services on real Ray Serve, under a steady stream of requests."""

import contextlib
import json
import threading
import time

import pytest

from rayinfra import ApplyError, BusyError, load
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, SERVICE
from tests.e2e.test_least_privilege import as_user
from tests.sandbox.images import OTHER_SERVE_IMAGE, SERVE_IMAGE
from tests.sandbox.tools import OPERATOR_RELEASE
from tests.sandbox.waiting import wait_for
from tests.support.cli import Running, rayinfra
from tests.support.serving import Traffic, ask, write_app
from tests.support.targets import make_target, on_both

GREETING = 'it\'s "$HOME" ${x}\né'
STACK = """
import json, pathlib
from rayinfra import *
from rayinfra_kuberay import KubeRay
from rayinfra_local import Local

v = json.loads(pathlib.Path(__file__).with_name("version.json").read_text())
group = {"ray_resources": {"worker": 1}, "pod_template": v["probe"]}
workers = [WorkerGroup("cpu", max_replicas=most, **group) for most in v["workers"]]
spec = ClusterSpec(v["image"], head=Head(memory="3Gi", pod_template=v["probe"]), workers=workers)
app = Application("api.app:build", args=v["args"], deployments={"Model": v["options"]})
api = Service(
    "api", app, spec, working_dir="serving", env={"GREETING": v["greeting"]},
    rollout=v["rollout"], overrides=v["overrides"],
)
provider = Local(home=v["home"]) if v["home"] else KubeRay(**v["place"])
stack = Stack("serving", [api], provider)
"""
ADDRESS = "rayservice.api"


class Project:
    def __init__(self, target, folder, **version):
        self.target, self.folder, self.file = target, folder, folder / "infra.py"
        self.file.write_text(STACK)
        brief = not target.is_local and OPERATOR_RELEASE >= (1, 5)
        namespace = None if target.is_local else target.kubectl.namespace
        if namespace:  # all is done with the published Role alone
            target.kubectl("apply", "--filename=-", input=rayinfra("roles").stdout)
            as_user(target.kubectl, "rayinfra-apply", folder)
        self.version = {
            "namespace": namespace,
            "place": {"namespace": namespace, "kubeconfig": str(folder / "rayinfra-apply")},
            "home": target.env.get("RAYINFRA_HOME"),
            "probe": {"spec": {"containers": [{"readinessProbe": PROBE}]}},
            "overrides": {"rayClusterDeletionDelaySeconds": 5} if brief else {},
            "image": SERVE_IMAGE,
            "greeting": GREETING,
            "args": {"model": "a"},
            "options": {},
            "workers": [],
            "rollout": "blue_green",
        }
        self.edit(code=1, **version)

    def edit(self, code=None, **version):
        if code is not None:
            write_app(self.folder, code)
        self.version.update(version)
        (self.folder / "version.json").write_text(json.dumps(self.version))
        self.stack = load(self.file)
        return self

    def rollout(self):
        plan = self.stack.plan()
        print(plan)
        assert [change.address for change in plan.changes] == [ADDRESS]
        return json.loads(plan.to_json())["resource_changes"][0]["rollout"]

    def apply(self, **options):
        result = self.stack.apply(on_event=tell, **options)[ADDRESS]
        assert not self.stack.plan().has_changes
        return result

    @property
    def status(self):
        return self.target.backend.get(SERVICE, "api").service

    def clusters(self):
        return {cluster.name for cluster in self.target.backend.list(CLUSTER)}

    @contextlib.contextmanager
    def watching_clusters(self):
        """Gives each set of clusters that existed at one time."""
        seen, stop = [set()], threading.Event()

        def note(changed, deleted):
            seen.append((seen[-1] | {c.name for c in changed}) - {c.name for c in deleted})

        watch = self.target.backend.watch
        threading.Thread(target=watch, args=(CLUSTER, note, stop), daemon=True).start()
        try:
            yield seen
        finally:
            stop.set()

    def reach(self, result):
        """The test is no pod, so it has no cluster DNS."""
        if self.target.is_local:
            return result.url
        assert (
            result.url == f"http://api-serve-svc.{self.version['namespace']}.svc.cluster.local:8000"
        )
        address = self.target.kubectl(
            "get", "service/api-serve-svc", "-o=jsonpath={.spec.clusterIP}"
        )
        return f"http://{address}:8000"


PROBE = {
    "httpGet": {"path": "/api/healthz", "port": 52365},
    "periodSeconds": 1,
    "timeoutSeconds": 10,
    "failureThreshold": 30,
}


def tell(event):
    print(time.strftime("%X"), event.message)


@pytest.fixture(scope="module", params=on_both("services"))
def serving(request, local_serve, tmp_path_factory):
    with make_target(request, request.param) as target:
        project = Project(target, tmp_path_factory.mktemp("serving"))
        project.first = project.apply()
        project.url = project.reach(project.first)
        yield project


@pytest.fixture
def project(serving):
    """One service for all tests. Each leaves it healthy, and as it is declared."""
    assert not serving.stack.plan().has_changes
    return serving


def test_user_config_and_num_replicas_restart_nothing(project):
    answer, cluster = ask(project.url), project.status.active
    assert answer["env"] == GREETING
    with Traffic(project.url):
        project.edit(options={"user_config": {"mood": "glad"}})
        assert project.rollout() == "none"
        assert project.apply().cluster_name == cluster
        assert ask(project.url) == {**answer, "mood": "glad"}

        project.edit(options={"num_replicas": 2})
        assert project.rollout() == "none"
        project.apply()
        seen = set()
        wait_for(lambda: seen.add(ask(project.url)["replica"]) or len(seen) == 2, "two replicas")
        assert answer["replica"] in seen
    project.edit(options={}).apply()


def test_status_logs_and_connect(project):
    status = project.stack.status()[ADDRESS]
    assert (status.state, status.applications) == ("ready", {"default": "running"})
    assert status.url == project.first.url
    assert "model loaded" in rayinfra("logs", "api", project.file).stdout
    with project.stack.connect("api") as connection:
        assert ask(connection.url)["word"] == "shipped"


def test_new_code_rolls_out_though_its_apply_is_killed(project):
    old = project.status.active
    with Traffic(project.url):
        assert project.edit(code=2).rollout() == "new_cluster"
        with Running("apply", project.file, "--auto-approve") as running:
            running.until("is starting")
        pending = project.status.pending
        assert project.apply().cluster_name == pending != old
        assert ask(project.url)["code"] == 2


@pytest.mark.parametrize(
    "edit", [{"args": {"model": "b"}}, {"image": OTHER_SERVE_IMAGE}], ids=["args", "image"]
)
def test_what_restarts_a_replica_goes_to_a_second_cluster(project, edit):
    old, replica = project.status.active, ask(project.url)["replica"]
    with Traffic(project.url):
        assert project.edit(**edit).rollout() == "new_cluster"
        result = project.apply()
        answer = ask(project.url)
    assert (answer["args"], result.url) == (project.version["args"], project.first.url)
    assert result.cluster_name != old
    assert answer["replica"] != replica


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ({"code": "1 / 0"}, "ZeroDivisionError"),
        ({"args": {"broken": "x.pt"}}, "ValueError: no such model: x.pt"),
    ],
    ids=["import", "constructor"],
)
def test_a_bad_version_fails_the_apply_and_is_put_back(project, edit, error):
    good, answer = project.status.active, ask(project.url)
    wait_for(lambda: project.clusters() == {good}, "earlier clusters to go")
    with Traffic(project.url), project.watching_clusters() as seen:
        with pytest.raises(ApplyError, match=error) as failure:
            project.edit(**edit).stack.apply(on_event=tell)
        print(failure.value)
    assert "Traceback" in str(failure.value)
    assert "The last good version is back" in str(failure.value)
    assert (project.clusters(), project.status.pending) == ({good}, "")
    assert len(set().union(*seen)) == 2
    assert project.rollout() == "new_cluster"
    assert ask(project.url) == answer
    assert len(project.target.backend.list(BUNDLE)) == 1
    project.edit(code=answer["code"], args=answer["args"])


def test_a_config_that_serve_refuses_is_put_back(project):
    answer = ask(project.url)
    with Traffic(project.url), pytest.raises(ApplyError, match=r"(?s)Serve refuses.*LOUD.*is back"):
        project.edit(options={"logging_config": {"log_level": "LOUD"}}).stack.apply(on_event=tell)
    assert project.rollout() == "none"
    assert ask(project.url) == answer
    project.edit(options={})


def test_in_place_restarts_one_of_two_replicas_at_a_time(project):
    cluster = project.status.active
    assert project.edit(rollout="in_place", args={"model": "c"}).rollout() == "outage"
    project.edit(args=ask(project.url)["args"], options={"num_replicas": 2}).apply()
    with Traffic(project.url):
        assert project.edit(args={"model": "c"}).rollout() == "restart"
        assert project.apply().cluster_name == cluster
        assert {ask(project.url)["args"]["model"] for _ in range(10)} == {"c"}


def test_in_place_never_has_two_clusters_and_workers_get_the_code(project):
    old, target = project.status.active, project.target
    wait_for(lambda: project.clusters() == {old}, "earlier clusters to go")
    on_a_worker = {"ray_actor_options": {"num_cpus": 0, "resources": {"worker": 1}}}
    project.edit(code=3, rollout="in_place", workers=[1], options=on_a_worker)
    assert project.rollout() == "outage"
    with pytest.raises(BusyError, match="an outage"):
        project.stack.apply()
    assert ask(project.url)["code"] != 3
    with project.watching_clusters() as seen:
        cluster = project.apply(force=True).cluster_name
    assert cluster != old
    assert max(map(len, seen)) == 1
    answer = ask(project.url)
    assert answer["code"] == 3

    assert project.edit(workers=[3]).rollout() == "none"
    project.apply()
    group = target.cluster(cluster).cluster.shape.workers["cpu"]
    assert (group.replicas, group.maximum, ask(project.url)) == (1, 3, answer)

    with pytest.raises(BusyError, match="Serve application default is deployed"):
        project.stack.destroy()
    project.stack.destroy(force=True)
    granted = ("role.", "serviceaccount/rayinfra-apply")
    wait_for(lambda: all(name.startswith(granted) for name in target.leftovers()), "all to go")
