"""A RayCronJob, as a `Schedule` of one job."""

from __future__ import annotations

import re

from attrs import evolve

from rayinfra.provider import DeclarationError, Schedule
from rayinfra_kuberay.importing.objects import RAY_JOB, Found
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.store.api import Object

_DIFFERENCES = (
    "a Schedule differs from a RayCronJob. After an outage, only the latest missed tick runs, and "
    "only within catch_up (1h); none is made up for after a pause. A tick's RayJob goes once a "
    'later tick has ended, and the last 30 ticks stay in `rayinfra history`. overlap="allow" is '
    'KubeRay\'s way; "skip" keeps ticks apart.'
)
_DAYLIGHT_SAVING = (
    "a time that daylight saving skips runs at the end of the gap, and one that it repeats runs "
    "once. KubeRay drops the first, and runs the second twice."
)


def template_of(found: Found) -> Found:
    """The RayJob that it makes. Until KubeRay 1.8, the template was that job's spec alone."""
    template = found.body["spec"]["jobTemplate"]
    whole = template if "spec" in template else {"spec": template}
    marks = whole.get("metadata", {})
    metadata = {key: marks[key] for key in ("labels", "annotations") if marks.get(key)}
    body = {
        **found.body,
        "kind": RAY_JOB,
        "metadata": {"name": found.name, **metadata},
        "spec": whole["spec"],
    }
    return evolve(found, body=body, live=False)


def schedule_call(found: Found, job: Call, marks: Object) -> Call:
    spec = found.body["spec"]
    prefix = re.match(r"(?:CRON_)?TZ=(\S+)\s+", spec["schedule"])
    zone = prefix[1] if prefix else spec.get("timeZone")
    cron = _cron(spec["schedule"][prefix.end() if prefix else 0 :])
    found.notes.append(_DIFFERENCES)
    if not zone:
        found.notes.append("it had no timeZone, so it followed the operator's. It now follows UTC.")
    elif zone not in ("UTC", "Etc/UTC"):
        found.notes.append(_DAYLIGHT_SAVING)
    if found.live:
        found.notes.append(
            "a RayCronJob cannot be adopted. Delete it when you apply this stack, or both will run."
        )
    keywords = {"timezone": zone, "overlap": "allow", "paused": spec.get("suspend"), **marks}
    call = Call(Schedule, (found.name, cron, [job]), {k: v for k, v in keywords.items() if v})
    assert call.value
    return call


def _cron(text: str) -> str:
    """KubeRay's cron library and rayinfra's read a few forms differently."""
    fields = text.replace("?", "*").split()
    if fields[:1] == ["@every"]:
        raise DeclarationError(
            f"spec.schedule: {text[:40]!r} counts from when the object was made, which a Schedule "
            'cannot. Write it as a cron expression, like "*/15 * * * *".'
        )
    if len(fields) != 5:
        return text
    minute, hour, day, month, weekday = (re.sub(r"^\*/1$", "*", field) for field in fields)
    weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)
    if "*" not in (day, weekday):
        # To KubeRay, either may then match, even one that is a wildcard with a step.
        day, weekday = day.replace("*/", "1-31/"), weekday.replace("*/", "0-6/")
    return " ".join([minute, hour, day, month, weekday])
