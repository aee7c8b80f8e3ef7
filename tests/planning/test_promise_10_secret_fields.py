"""Which variables a saved plan withholds, and what a plan shows of secret ones."""

import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
import yaml

from rayinfra import ClusterSpec, Head, Job, Manifest, SecretRef, Submitter
from rayinfra.planning.secrets import Secrets, SecretVariables

VALUE = "p@ss w0rd/'é\"+?>~"


def b64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


def manifest(kind, version="v1", **content):
    return Manifest({"apiVersion": version, "kind": kind, "metadata": {"name": "m"}, **content})


def job(spec=None, **arguments):
    return Job("j", "run", spec or ClusterSpec(), **arguments)


def with_env(text):
    return {"spec": {"containers": [{"env": [{"name": "A", "value": text}]}]}}


ENCODINGS = {
    "plain": lambda v: f"key={v};",
    "URL": lambda v: f"https://me:{quote(v, safe='')}@host/db",
    "form": lambda v: f"a=1&b={quote_plus(v)}",
    "JSON": lambda v: json.dumps({"key": v}),
    "shell": lambda v: f"login {shlex.quote(v)}",
    "hex": lambda v: "0xf" + v.encode().hex().upper(),
    **{f"base64 at {n}": lambda v, n=n: f"Basic {b64('u' * n + v + 'xy')}" for n in range(3)},
    "URL-safe base64": lambda v: "token-" + b64(v, base64.urlsafe_b64encode).rstrip("="),
    "wrapped base64": lambda v: b64("u" * 50 + v, base64.encodebytes),
    "pull secret": lambda v: b64(json.dumps({"auths": {"r": {"auth": b64(f"me:{v}")}}})),
}
FIELDS = {
    "env": lambda v: job(env={"A": v}),
    "runtime_env": lambda v: job(runtime_env={"pip": [v]}),
    "submitter": lambda v: job(submitter=Submitter(pod_template=with_env(v))),
    "head": lambda v: job(ClusterSpec(head=Head(pod_template=with_env(v)))),
    "start param": lambda v: job(ClusterSpec(head=Head(ray_start_params={"redis-password": v}))),
    "autoscaler": lambda v: job(ClusterSpec(overrides={"autoscalerOptions": with_env(v)})),
    "overrides": lambda v: job(overrides={"runtimeEnvYAML": yaml.dump({"env_vars": {"A": v}})}),
    "Secret": lambda v: manifest("Secret", data={"key": b64(v)}),
    "Deployment": lambda v: manifest("Deployment", "apps/v1", spec={"template": with_env(v)}),
    "RayService": lambda v: manifest(
        "RayService", "ray.io/v1", spec={"serveConfigV2": yaml.dump({"args": {"a": v}})}
    ),
}


@pytest.mark.parametrize("field", FIELDS)
def test_a_variable_in_a_secret_field_is_withheld_in_any_encoding(field):
    for name, encode in ENCODINGS.items():
        secrets = Secrets([FIELDS[field](encode(VALUE))])
        assert secrets.overlaps(VALUE), name
        assert not any(map(secrets.overlaps, ["prod", "2", "rayproject/ray:2.61.0"])), name


def test_a_variable_elsewhere_is_saved():
    resources = [
        job(labels={"env": "prod"}, working_dir="prod", env={"A": SecretRef("prod", "key")}),
        job(ClusterSpec(head=Head(node_selector={"env": "prod"})), triggers="prod"),
        manifest("ConfigMap", data={"env": "prod"}),
    ]
    assert not Secrets(resources).overlaps("prod")


def test_a_message_loses_the_secrets_inside_a_document_but_not_the_names_of_packages():
    config = yaml.dump({"runtime_env": {"env_vars": {"A": "long-secret"}, "pip": ["long-package"]}})
    secrets = Secrets([manifest("RayService", "ray.io/v1", spec={"serveConfigV2": config})])
    assert secrets.mask("long-secret, long-package") == "(sensitive value), long-package"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_value_that_holds_a_secret_variable_is_hidden(encoding):
    shown = SecretVariables([VALUE]).hide({"a": [ENCODINGS[encoding](VALUE)], "b": "harmless"})
    assert shown == {"a": ["(sensitive value)"], "b": "harmless"}
