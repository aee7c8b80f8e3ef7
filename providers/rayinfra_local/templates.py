"""A stored template, made into the body of one job or cluster."""

import copy
from collections.abc import Mapping
from typing import Any

from rayinfra.provider import Body, with_env


def filled(template: Body, cluster: str, env: Mapping[str, str]) -> dict[str, Any]:
    body = copy.deepcopy(dict(template))
    if cluster:
        body["cluster"] = cluster
    if env:
        body["runtime_env"] = with_env(body["runtime_env"], env)
    return body
