"""What Serve's own answer says of a config."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.kinds.service import serve_config
from rayinfra.kinds.service.rollout import Deployments, sizes
from rayinfra.protocols import Body, Obstacle

PATH = "/api/serve/applications/"
# Colours, and the frames of Ray and of Python's import system, which bury those of the user's code.
_NOISE = re.compile(
    r"\x1b\[[0-9;]*m|"
    r'^  File "(<frozen |python/ray/|.*(-packages/ray/(serve/)?_|/importlib/)).*\n(    .*\n)*',
    re.MULTILINE,
)
Answer = Mapping[str, Any]


def has_config(answer: Answer, config: Body) -> bool:
    """The platform reports the states of the config before, until Serve has this one."""
    apps, wanted = answer.get("applications") or {}, serve_config.by_name(config)[serve_config.APP]
    if not wanted.keys() <= apps.keys():
        return False
    if "applied_config_id" in answer:
        return bool(answer["applied_config_id"] == config.get(serve_config.CONFIG_ID))
    # Ray before 2.61 only repeats each application's config, with the top level's logging in it.
    deployed = [{**(apps[name].get("deployed_app_config") or {}), "name": name} for name in wanted]
    has = serve_config.by_name({"applications": deployed})[serve_config.APP]
    differing = serve_config.changes({"": has}, {"": wanted})
    return all(path[2] == "logging_config" or old == new for path, old, new in differing)


def obstacles(answer: Answer) -> Iterator[Obstacle]:
    """Nothing once all applications run. A fatal one has the replica's own error."""
    for name, app in answer["applications"].items():
        if app["status"] == "RUNNING":
            continue
        failed, state = app["status"] == "DEPLOY_FAILED", _words(app["status"])
        told = [
            f"deployment {each} of application {name} is {_words(d['status'])}: {d['message']}"
            for each, d in (app.get("deployments") or {}).items()
            if d.get("message") and (d["status"] == "DEPLOY_FAILED" or not failed)
        ]
        own = f"application {name} is {state}" + (f": {app['message']}" if app["message"] else "")
        yield from (Obstacle(_NOISE.sub("", message).strip(), failed) for message in told or [own])


def _words(status: str) -> str:
    return "failing" if status == "DEPLOY_FAILED" else status.lower().replace("_", " ")


def deployments(answer: Answer) -> Deployments:
    return {
        name: {each: sizes(d["deployment_config"]) for each, d in app["deployments"].items()}
        for name, app in answer["applications"].items()
    }


def gist(message: str) -> str:
    """Without the middle of a traceback."""
    first, *rest = message.splitlines()
    return " ... ".join([first, *rest[-1:]])
