"""A stack's Secrets are read by name, under the Roles that `rayinfra roles FILE` prints."""

import base64

import pytest
import yaml

from rayinfra import Forbidden, StalePlanError
from tests.safety.declare import manifest
from tests.sandbox.waiting import wait_for
from tests.support.cli import rayinfra

REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def secret(name="token", value="one"):
    return manifest("Secret", name, {"stringData": {"key": value}})


def grant(server, roles, suffix=""):
    """Each Role to a user of its name."""
    for role in yaml.safe_load_all(roles):
        name = role["metadata"]["name"] + suffix
        server.create("roles", {**role, "metadata": {"name": name}})
        subjects, reference = [{"kind": "User", "name": name}], {"kind": "Role", "name": name}
        binding = {"metadata": {"name": name}, "roleRef": reference, "subjects": subjects}
        server.create("rolebindings", binding)
    wanted = {"namespace": server.namespace, "verb": "list", "resource": "configmaps"}
    review = {"spec": {"user": name, "resourceAttributes": wanted}}
    wait_for(lambda: server.call("POST", REVIEWS, review)["status"]["allowed"], "the binding")


def actions(plan):
    return {change.address: change.action for change in plan.changes}


def test_a_stack_s_own_roles_carry_it_through_its_life(stack, stack_file, server, proxy):
    account = manifest("ServiceAccount", "robot", {})
    file = stack_file("[manifest('Secret', 'token', {}), manifest('ServiceAccount', 'robot', {})]")
    roles = rayinfra("roles", file).stdout
    grant(server, roles)
    server.create("secrets", {"metadata": {"name": "others"}})
    for value in ("one", "two"):
        proxy.user = "rayinfra-plan"
        assert "secret.token" in actions(stack(secret(value=value), account).plan())
        proxy.user = "rayinfra-apply"
        stack(secret(value=value), account).apply()
    with pytest.raises(Forbidden, match=r"cannot patch secrets.*Nothing was written"):
        stack(secret(), manifest("Secret", "others", {}, adopt=True)).apply()
    assert base64.b64decode(server.get("secrets", "token")["data"]["key"]) == b"two"
    stack().destroy()
    assert list(server.contents()) == ["secrets/others"]
    assert [str(r) for r in proxy.requests if str(r) == "GET secrets/"] == []
    plan_role, _ = yaml.safe_load_all(roles)
    assert [rule for rule in plan_role["rules"] if "secrets" in rule["resources"]] == [
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["token"]}
    ]


def test_a_plan_that_may_read_no_secret_leaves_them_to_apply(stack, server, proxy, tmp_path):
    grant(server, rayinfra("roles").stdout)
    stack(secret("kept"), secret("dropped")).apply()
    declared, saved = stack(secret("kept", "two"), secret("new")), tmp_path / "plan"
    proxy.user = "rayinfra-plan"
    plan = declared.plan(out=saved)
    assert actions(plan) == {"secret.new": "create", "secret.dropped": "delete"}
    assert str(plan).count("checked at apply") == 3
    assert "not readable" in repr(declared.status())
    with pytest.raises(Forbidden):
        stack(secret("kept", "two"), secret("dropped")).apply()
    proxy.user = None
    with pytest.raises(StalePlanError, match=r"secret\.kept"):
        stack(secret("kept", "three"), secret("new")).apply(saved)
    declared.apply(saved)
    assert server.names("secrets") == ["kept", "new"]
    assert not declared.plan().has_changes


def test_the_released_version_s_secrets_are_still_found(stack, stack_file, server, released):
    file = stack_file("[]")
    bodies = [secret(name).body for name in ("a", "b")]
    source = file.read_text().replace("[]", f"[Manifest(body) for body in {bodies}]")
    file.write_text(source.replace("from tests.safety.declare import *\n", ""))
    released("apply", file, "--auto-approve")
    stack(secret("a", "two"), secret("b")).apply()
    assert actions(stack(secret("a", "two")).plan()) == {"secret.b": "delete"}
    released("destroy", file, "--auto-approve")
    assert server.contents() == {}


def test_a_secret_variable_is_never_shown_or_saved(stack_file, tmp_path):
    file = stack_file(
        "[job(entrypoint='run --key ' + var('key', secret=True)),"
        " manifest('ConfigMap', 'c', {'data': {'url': var('key').encode().hex(), 'n': var('n')}})]"
    )
    saved, given = tmp_path / "plan", ["--var=key=canary-1", "--var=n=harmless"]
    text = rayinfra("plan", file, "--out", saved, *given)
    as_json = rayinfra("plan", file, "--json", *given).stdout
    for shown in (text.stdout + text.stderr, as_json, saved.read_text()):
        assert "harmless" in shown and "canary" not in shown and b"canary".hex() not in shown
    assert "in clear: n." in text.stderr and "does not hold them: key." in text.stderr
    rayinfra("apply", saved, env={"RAYINFRA_VAR_KEY": "canary-1"})
