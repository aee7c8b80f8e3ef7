"""A stored template, made into the body of one RayJob or RayCluster."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from typing import Any

from rayinfra.provider import with_env
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.objects import CLUSTER_LABEL, INSTRUCTIONS, dig, env_entry


def filled(template: Mapping[str, Any], name: str, cluster: str, env: Mapping[str, str]) -> Object:
    """A template's `runtimeEnvYAML` is JSON, which needs no library to edit."""
    body = copy.deepcopy(dict(template))
    body["metadata"]["name"] = name
    spec = body["spec"]
    if cluster:
        spec["clusterSelector"][CLUSTER_LABEL] = cluster
    if not env:
        return body
    containers = dig(spec, "submitterPodTemplate", "spec", "containers") or [{}]
    entry = env_entry(containers[0], INSTRUCTIONS)
    if entry is None:
        runtime_env = json.loads(spec.get("runtimeEnvYAML") or "{}")
        spec["runtimeEnvYAML"] = json.dumps(with_env(runtime_env, env))
        return body
    # The kubelet reads $$ as $, and expands $(NAME). In JSON, a dollar sign can be spelt out.
    instructions = json.loads(entry["value"].replace("$$", "$"))
    submit = instructions["submit"]
    submit["runtime_env"] = with_env(submit["runtime_env"], env)
    entry["value"] = json.dumps(instructions).replace("$", "\\u0024")
    return body
