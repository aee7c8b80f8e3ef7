"""The plan is true, for manifests."""

import base64

import pytest

from tests.planning.declare import actions, config, effects, manifest


def secret(**content):
    return manifest("Secret", "s", content)


def claim(storage="1Gi", **spec):
    spec = {"resources": {"requests": {"storage": storage}}, **spec}
    return manifest("PersistentVolumeClaim", "v", {"spec": spec})


def frozen(value):
    return manifest("ConfigMap", "f", {"immutable": True, "data": {"key": value}})


def service(*ports):
    return manifest("Service", "s", {"spec": {"ports": [{"port": port} for port in ports]}})


def test_promise_2_string_data_equals_its_encoding(world):
    world.apply(secret(stringData={"key": "text"}))
    assert actions(world.plan(secret(data={"key": base64.b64encode(b"text").decode()}))) == {}


def test_promise_2_a_secrets_keys_change_and_go(world):
    world.apply(secret(stringData={"kept": "1", "dropped": "2"}))
    edited = secret(stringData={"kept": "3"})
    assert effects(world.plan(edited)) == {"data.kept": "in place", "data.dropped": "in place"}
    world.apply(edited)
    assert world.body("v1/Secret", "s")["data"] == {"kept": base64.b64encode(b"3").decode()}


def test_promise_2_an_empty_text_in_a_config_map_is_a_value(world):
    for data in ({"a": "1"}, {"a": ""}, {"a": "", "b": ""}, {"b": ""}):
        world.apply(config(data=data))
        assert world.body("v1/ConfigMap", "settings")["data"] == data


@pytest.mark.parametrize(
    ("before", "after", "action"),
    [
        (frozen("1"), frozen("2"), "replace"),
        (secret(stringData={"k": "v"}), secret(stringData={"k": "v"}, type="my/kind"), "replace"),
        (secret(stringData={"k": "v"}, type="Opaque"), secret(stringData={"k": "v"}), None),
        (claim(storageClassName="a"), claim(storageClassName="b"), "replace"),
        (claim(volumeMode="Filesystem"), claim(), None),
        (claim("1Gi"), claim("2Gi"), "update"),
        (claim("1Gi"), claim("1024Mi"), None),
        (service(80, 443), service(443), "update"),
    ],
)
def test_promise_2_only_an_immutable_field_replaces_a_manifest(kuberay, before, after, action):
    kuberay.apply(before)
    assert actions(kuberay.plan(after)).get(after.address) == action
    kuberay.apply(after)


def test_promise_2_an_empty_rule_is_still_a_rule(world):
    some, every = ({"from": [{"podSelector": s}]} for s in ({"matchLabels": {"a": "b"}}, {}))
    for rules in ([], [{}], [some], [every], [some], [{}], [{}, some], [{}], []):
        content = {"spec": {"policyTypes": ["Ingress"], "ingress": rules}}
        world.apply(manifest("NetworkPolicy", "n", content, "networking.k8s.io/v1"))
        live = world.body("networking.k8s.io/v1/NetworkPolicy", "n")["spec"]
        assert live.get("ingress", []) == rules


def test_promise_2_what_the_server_fills_in_survives_an_update(kuberay):
    kuberay.apply(service(80))
    live = kuberay.body("v1/Service", "s")["spec"]
    live["clusterIP"] = "10.0.0.7"
    live["ports"][0].update(protocol="TCP", targetPort=80)
    assert actions(kuberay.plan(service(80))) == {}
    kuberay.apply(service(80, 443))
    assert kuberay.body("v1/Service", "s")["spec"]["clusterIP"] == "10.0.0.7"


def test_promise_2_a_field_that_is_declared_as_it_is_live_can_later_be_removed(world):
    world.apply(config(data={"a": "1"}))
    world.body("v1/ConfigMap", "settings")["data"]["b"] = "2"
    world.apply(config(data={"a": "1", "b": "2"}))
    world.apply(config(data={"a": "1"}))
    assert world.body("v1/ConfigMap", "settings")["data"] == {"a": "1"}
