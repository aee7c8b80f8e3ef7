"""What a plan says of an edit to a service, on both dialects."""

import json
from dataclasses import replace

import pytest

from rayinfra import (
    Application,
    BusyError,
    ClusterSpec,
    DeclarationError,
    Job,
    PlanError,
    SecretRef,
    Service,
    SharedCluster,
    Volume,
    WorkerGroup,
)
from rayinfra.kinds.service import health, steps
from rayinfra.kinds.service.progress import Progress
from rayinfra.lifecycle.live import CLUSTER, JOB, SERVICE, JobState, ServiceStatus
from rayinfra_kuberay.store.objects import shape_of
from rayinfra_local import services as local_services
from rayinfra_local import specs
from tests.planning.memory import MemoryBackend

IMAGE = "rayproject/ray:2.61.0"


class World(MemoryBackend):
    """Services are stored, and nothing runs them."""

    def _live(self, kind, name):
        live = super()._live(kind, name)
        if live is None or kind != SERVICE:
            return live
        body = live.body
        shape = (
            specs.shape(body["cluster"])
            if self.local
            else shape_of(body["spec"]["rayClusterConfig"])
        )
        return replace(live, service_status=ServiceStatus(shape))


@pytest.fixture(params=["kuberay", "local"])
def world(request, monkeypatch):
    monkeypatch.setattr(local_services, "_SERVE_PACKAGES", ())
    return World(local=request.param == "local")


def service(options=None, app=None, image=IMAGE, workers=(("cpu", 1, 3),), **arguments):
    groups = [WorkerGroup(n, min_replicas=a, max_replicas=b, gpu=1) for n, a, b in workers]
    deployments = {"Model": {"num_replicas": 2, **(options or {})}}
    app = Application(**{"import_path": "app:build", "deployments": deployments, **(app or {})})
    return Service("api", app, ClusterSpec(image, workers=groups), **arguments)


def entry(plan):
    return next(c for c in json.loads(plan.to_json())["resource_changes"] if c["name"] == "api")


ACTOR = {"ray_actor_options": {"num_cpus": 2}}
AUTOSCALED = {"num_replicas": None, "autoscaling_config": {"min_replicas": 2, "max_replicas": 4}}


@pytest.mark.parametrize(
    ("edit", "blue_green", "in_place"),
    [
        ({"options": {"num_replicas": 5}}, "none", "none"),
        ({"options": {"user_config": {"a": 0}}}, "none", "none"),
        ({"app": {"route_prefix": "/v2"}}, "none", "none"),
        ({"labels": {"team": "a"}}, "none", "none"),
        ({"serve_options": {"target_capacity": 50}}, "none", "none"),
        ({"workers": [("cpu", 1, 9)]}, "none", "none"),
        ({"workers": [("new", 0, 1), ("cpu", 1, 3)]}, "none", "none"),
        ({"options": ACTOR}, "new_cluster", "restart"),
        ({"options": {**ACTOR, "num_replicas": 1}}, "new_cluster", "outage"),
        (
            {"options": {**ACTOR, "num_replicas": 1, "max_surge_percent": 100}},
            "new_cluster",
            "restart",
        ),
        ({"options": {**ACTOR, "rolling_update_percentage": 1.0}}, "new_cluster", "outage"),
        # Until Serve has named the deployments, any of them may have a lone replica.
        ({"options": AUTOSCALED}, "new_cluster", "outage"),
        ({"app": {"args": {"model": ""}}}, "new_cluster", "outage"),
        ({"env": {"A": "b"}}, "new_cluster", "outage"),
        ({"image": f"{IMAGE}-gpu"}, "new_cluster", "outage"),
        ({"workers": [("other", 1, 3)]}, "new_cluster", "outage"),
        ({"serve_options": {"http_options": {"root_path": "/a"}}}, "new_cluster", "outage"),
    ],
    ids=str,
)
def test_the_plan_names_the_rollout_and_is_empty_after_it(world, edit, blue_green, in_place):
    for rollout, expected in (("blue_green", blue_green), ("in_place", in_place)):
        world.apply(service(rollout=rollout), no_wait=True, force=True)
        edited = service(rollout=rollout, **edit)
        assert entry(world.plan(edited))["rollout"] == expected
        if expected == "outage":
            with pytest.raises(BusyError, match="an outage"):
                world.apply(edited, no_wait=True)
        split = world.dialect.services.split
        before = split(world.body(SERVICE, "api")).release
        world.apply(edited, no_wait=True, force=expected == "outage")
        if rollout == "blue_green":
            renewed = split(world.body(SERVICE, "api")).release != before
            assert renewed == (expected == "new_cluster")


def test_sizes_that_only_the_code_states_are_remembered(world):
    world.apply(service(rollout="in_place"), no_wait=True)
    edited = service(rollout="in_place", app={"args": {"a": 1}})
    for replicas, expected in ((3, "restart"), (1, "outage")):
        known = {"default": {"Model": {"num_replicas": 2}, "Ingress": {"num_replicas": replicas}}}
        world.rows[SERVICE, "api"].marks.update(Progress(deployments=known).marks())
        assert entry(world.plan(edited))["rollout"] == expected
    assert "Ingress of default stops before its replacement is up" in str(world.plan(edited))


def test_what_is_no_longer_declared_is_removed(world):
    world.apply(service(env={"KEY": "a"}, labels={"team": "a"}), no_wait=True)
    world.apply(Service("api", "app:build", ClusterSpec(IMAGE, env={"OLD": "a"})), no_wait=True)
    bare = Service("api", "app:build", ClusterSpec(IMAGE))
    assert entry(world.plan(bare))["rollout"] == "new_cluster"
    world.apply(bare, no_wait=True)
    parts = world.dialect.services.split(world.body(SERVICE, "api"))
    cluster = world.dialect.comparable("cluster", parts.cluster)
    stored = json.dumps([cluster, parts.config])
    assert not [word for word in ("KEY", "OLD", "team", "nvidia") if word in stored]


def test_before_ray_2_60_a_removed_option_takes_a_new_cluster(world):
    old = "rayproject/ray:2.58.0"
    world.apply(service({"max_ongoing_requests": 9}, image=old), no_wait=True)
    assert entry(world.plan(service(image=old)))["rollout"] == "new_cluster"


def test_a_second_cluster_shows_its_peak_and_no_secret(world):
    world.apply(service(env={"TOKEN": "first-secret"}), no_wait=True)
    nested = {"args": {"llms": [{"id": "x", "runtime_env": {"env_vars": {"HF": "third-secret"}}}]}}
    plan = world.plan(service(env={"TOKEN": "second-secret"}, app=nested))
    assert "peak" in str(plan)
    assert 'app.default.args.llms.0.id = "x"' in str(plan)
    assert "app.default.runtime_env.env_vars.TOKEN = (sensitive value)" in str(plan)
    assert "-secret" not in str(plan) + plan.to_json() + str(world.rows[SERVICE, "api"].marks)


def test_ignored_fields_keep_their_live_value(world):
    ignore = ["app.default.deployments.Model.num_replicas", "image"]
    world.apply(service(), no_wait=True)
    edited = service(
        {"num_replicas": 7, "user_config": 1}, image=f"{IMAGE}-x", ignore_changes=ignore
    )
    world.apply(edited, no_wait=True)
    (app,) = world.dialect.services.split(world.body(SERVICE, "api")).config["applications"]
    assert app["deployments"] == [{"name": "Model", "num_replicas": 2, "user_config": 1}]


def test_an_output_is_unknown_until_its_job_has_run(world):
    train = Job("train", "true", ClusterSpec(IMAGE), outputs=["model"])
    api = service(app={"args": {"model": train.output("model")}}, env={"M": train.output("model")})
    after = entry(world.plan(api))["change"]["after"]
    assert after["app.default.args.model"] == "(known after apply)"
    assert after["app.default.runtime_env.env_vars.M"] == "(known after apply)"


def test_a_secret_reaches_the_replicas_through_their_nodes():
    rendered = World().stack(service(env={"KEY": SecretRef("keys", "a")})).render()
    assert rendered.count("secretKeyRef:\n") == 2


SPEC = ClusterSpec(IMAGE)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: service({"num_replica": 2}),
            "no option 'num_replica' here. Did you mean num_replicas",
        ),
        (lambda: service({"ray_actor_options": {"num_gpu": 1}}), "Did you mean num_gpus"),
        (lambda: service({"num_replicas": "2"}), "num_replicas: expected a whole number"),
        (lambda: service({"autoscaling_config": {}}), "excludes autoscaling_config"),
        (lambda: service(serve_options={"http_option": {}}), "Did you mean http_options"),
        (lambda: service({"max_surge_percent": 5}, image="ray:2.58.0"), "Ray 2.58 has no option"),
        (lambda: service({"max_concurrent_queries": 5}), "Use max_ongoing_requests"),
        (lambda: Service("api", ["a:b", Application("c:d", name="c")], SPEC), "route_prefix '/'"),
        (lambda: Service("api", ["a:b", Application("c:d", route_prefix="/c")], SPEC), "the name"),
        (lambda: Service("api", [], SPEC), "no application"),
        (lambda: Service("a" * 48, "a:b", SPEC), "at most 47"),
        (lambda: service(app={"route_prefix": "v1/"}), "route_prefix"),
        (lambda: service(app={"runtime_env": {"working_dir": "."}}), "takes only a URI"),
        *(
            (lambda path=path: Service("api", path, SPEC), "rayservice.api: .*module:name")
            for path in ("app", "app.py", "app.py:build", "a/b:c", "a:b:c", "app:", ":build")
        ),
    ],
)
def test_bad_input_is_refused_where_it_is_declared(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"overrides": {"rayClusterDeletionDelaySeconds": 1}}, "KubeRay 1.4 has no field"),
        ({"overrides": {"upgradeStrategy": {"type": "None"}}}, "contradicts"),
        ({"overrides": {"upgradeStrategy": {"type": "Rolling"}}}, "must be one of"),
        ({"serve_options": {"http_options": {"port": 9000}}}, "would send it no traffic"),
    ],
)
def test_what_kuberay_would_drop_is_refused(arguments, message):
    with pytest.raises(DeclarationError, match=message):
        World().stack(service(**arguments)).validate(kuberay_version="1.4.2")


def test_without_serve_the_local_plan_says_what_to_install(monkeypatch):
    monkeypatch.setattr(local_services, "_SERVE_PACKAGES", ("no_such_package",))
    with pytest.raises(DeclarationError, match=r"pip install 'rayinfra\[serve\]'"):
        World(local=True).plan(service())


def test_the_plan_names_an_incremental_upgrade():
    steps = {"stepSizePercent": 10, "intervalSeconds": 5, "gatewayClassName": "istio"}
    strategy = {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": steps}
    assert "incremental upgrade" in str(
        World().plan(service(overrides={"upgradeStrategy": strategy}))
    )


def test_an_older_ray_shows_its_config_by_repeating_it():
    app = {"import_path": "a:b", "deployments": [{"name": "M", "num_replicas": 2}]}
    repeated = {**app, "logging_config": {"log_level": "INFO"}}
    answer = {"applications": {"default": {"deployed_app_config": repeated}}}
    assert health.has_config(answer, {"applications": [app], "config_id": "x"})
    assert not health.has_config(answer, {"applications": [{"import_path": "a:b"}]})


@pytest.mark.parametrize("edit", [{"labels": {"a": "b"}}, {"name": "fit", "moved_from": "train"}])
def test_an_output_stays_known_while_its_job_is_only_updated(world, edit):
    def declared(name="train", **arguments):
        train = Job(name, "true", ClusterSpec(IMAGE), outputs=["model"], **arguments)
        return service(env={"M": train.output("model")}, rollout="in_place")

    world.outcome = JobState.RUNNING
    world.stack(declared()).apply(no_wait=True)
    world.finish(world.names(JOB)[0], outputs={"model": "m"})
    world.apply(declared(), no_wait=True)
    assert entry(world.plan(declared(**edit)))["rollout"] == "none"
    world.apply(declared(**edit), no_wait=True)


def test_a_shared_cluster_that_it_depends_on_is_acquired(world):
    world.apply(service(depends_on=[SharedCluster("pool", SPEC)]), no_wait=True)
    assert len(world.names(CLUSTER)) == 1


def mounting(name="data", **arguments):
    return Service(
        "api", "app:build", ClusterSpec(IMAGE, volumes=[Volume(name, "1Gi", **arguments)])
    )


def test_a_volume_is_replaced_only_once_no_service_mounts_it(world):
    data, edited = Volume("data", "1Gi"), mounting(storage_class="fast")
    world.apply(mounting(), no_wait=True)
    replacing = [(mounting(), {"replace": data.address})]
    if not world.local:  # A folder has no storage class.
        replacing.append((edited, {}))
    for declared, options in replacing:
        with pytest.raises(PlanError, match=r"rayinfra destroy --force --target rayservice\.api"):
            world.plan(declared, **options)
    assert world.plan(Volume("data", "1Gi", storage_class="fast")).has_changes
    assert entry(world.plan(mounting("other", storage_class="fast")))["rollout"] == "new_cluster"
    world.stack(edited).destroy(target=edited.address, force=True)
    world.apply(edited, no_wait=True, force=True)


def test_a_change_of_a_service_overtakes_the_job_that_waits_behind_it(world, monkeypatch):
    def check(**arguments):
        return Job("check", "true", SPEC, depends_on=[service(**arguments)])

    monkeypatch.setattr(steps, "_see_through", lambda step, change, written: written)
    world.stack(check()).apply(detach=True)
    assert not world.plan(check()).has_changes
    assert "it was waiting, and rayservice.api changes" in str(world.plan(check(env={"A": "b"})))
    world.apply(check(env={"A": "b"}))
    assert len(world.names(JOB)) == 1


def test_replace_is_refused_for_a_service_that_is_being_adopted(world):
    world.apply(service(), no_wait=True)
    world.stack().forget("rayservice.api")
    with pytest.raises(PlanError, match="would have no effect: this plan adopts it"):
        world.plan(service(adopt=True), replace="rayservice.api")
