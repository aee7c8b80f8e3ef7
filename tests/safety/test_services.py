"""Services against the real operator, with heads that never start."""

import json

import pytest
import yaml

from rayinfra import Action, Application, ApplyError, Manifest, Service, WorkerGroup
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, SERVICE, USED_AT
from rayinfra_kuberay import import_live
from tests.importing.samples import cluster_spec, group, imported, manifest, stack_of, template
from tests.sandbox.waiting import wait_for
from tests.support import specs

NOWHERE = {"nodeSelector": {"no-such": "node"}}
CONFIG = """
http_options: {request_timeout_s: 30}
applications:
  - name: text
    import_path: my-repo.text:app
    route_prefix: /text
    runtime_env: {pip: [torch], env_vars: {HOME_DIR: "$HOME"}}
    logging_config: {log_level: DEBUG}
    deployments:
      - {name: Model, num_replicas: 2, user_config: {rate: 1e-3, flag: y}}
  - {name: hidden, import_path: other.app, route_prefix: null}
"""
PUBLISHED = manifest(
    "RayService",
    {
        "serveConfigV2": CONFIG,
        "excludeHeadPodFromServeSvc": True,
        "rayClusterConfig": cluster_spec(
            pod=NOWHERE,
            workerGroupSpecs=[
                group(replicas=0, minReplicas=0, maxReplicas=2, template=template(**NOWHERE))
            ],
        ),
    },
    name="api",
    labels={"team": "a"},
)


def idle(*bounds, **arguments):
    groups = [
        WorkerGroup(name, min_replicas=0, max_replicas=most, node_selector=NOWHERE["nodeSelector"])
        for name, most in bounds
    ]
    return Service("api", Application("app:build"), specs.unschedulable_spec(*groups), **arguments)


def only_cluster(target):
    (cluster,) = wait_for(lambda: target.backend.list(CLUSTER), "the service's cluster")
    return cluster


def test_a_manifest_becomes_a_service_and_is_adopted_with_no_edit(kuberay):
    stack = kuberay.stack(Manifest(PUBLISHED))
    stack.apply()
    cluster, generation = only_cluster(kuberay), kuberay.backend.get(SERVICE, "api").generation

    def takes_it_as_it_is(stack_file):
        (service,) = stack_of(stack_file).resources
        assert isinstance(service, Service), stack_file.notes
        moved = kuberay.stack(service, name=stack.name)
        assert [(c.action, c.fields) for c in moved.plan().changes] == [(Action.UPDATE, ())]
        moved.apply()
        assert not moved.plan().has_changes
        assert kuberay.backend.get(SERVICE, "api").generation == generation
        assert only_cluster(kuberay).uid == cluster.uid
        return moved

    moved = takes_it_as_it_is(imported(PUBLISHED))
    config = yaml.safe_load(yaml.safe_load(moved.render())["spec"]["serveConfigV2"])
    assert config == yaml.safe_load(CONFIG.replace("1e-3", "0.001").replace(": y", ": true"))
    moved.forget("rayservice.api")
    takes_it_as_it_is(import_live(provider=kuberay.provider))


def test_bounds_and_new_groups_reach_the_cluster_and_keep_its_count(kuberay):
    stack = kuberay.stack(idle(("cpu", 3)))
    stack.apply(no_wait=True)
    name = only_cluster(kuberay).name
    scale = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}]
    kuberay.kubectl("patch", "raycluster", name, "--type=json", f"--patch={json.dumps(scale)}")

    def groups():
        workers = only_cluster(kuberay).cluster.shape.workers
        return {name: (each.replicas, each.maximum) for name, each in workers.items()}

    for bounds, expected in (
        ([("cpu", 5)], {"cpu": (2, 5)}),
        ([("gpu", 1), ("cpu", 5)], {"cpu": (2, 5), "gpu": (0, 1)}),
    ):
        stack = kuberay.stack(idle(*bounds), name=stack.name)
        assert "no restart" in str(stack.plan())
        stack.apply(no_wait=True)
        wait_for(lambda: groups() == expected, "the cluster's groups")  # noqa: B023
        assert not stack.plan().has_changes
    assert only_cluster(kuberay).name == name
    assert "it ends workers" in str(
        kuberay.stack(idle(("gpu", 1), ("cpu", 1)), name=stack.name).plan()
    )


def test_code_outlasts_every_sweep_and_goes_with_a_service_that_never_served(
    kuberay, released, tmp_path
):
    (tmp_path / "app.py").write_text("raise SystemExit('planning must not import this')")
    service = idle(working_dir=tmp_path, start_timeout="5s")
    stack = kuberay.stack(service)
    stack.apply(no_wait=True)
    (code,) = kuberay.backend.list(BUNDLE)
    kuberay.backend.annotate(code, {USED_AT: "0"})
    released("reap", *kuberay.flags)
    assert kuberay.sweep(later=86400) == []
    assert [bundle.uid for bundle in kuberay.backend.list(BUNDLE)] == [code.uid]
    kuberay.until_quiet(only_cluster(kuberay).name)

    with pytest.raises(ApplyError, match=r"(?s)not healthy after 5s.*unschedulable.*was deleted"):
        stack.apply()
    assert kuberay.leftovers() == []
    assert [change.action for change in stack.plan().changes] == [Action.CREATE]
