"""A RayCronJob becomes a Schedule."""

import pytest

from rayinfra import DeclarationError
from tests.importing.samples import config_map, imported, job, manifest, resource_of, stack_of


def cron_job(schedule="0 2 * * *", template=None, metadata=None, **fields):
    spec = {"schedule": schedule, "jobTemplate": template or job()["spec"], **fields}
    return manifest("RayCronJob", spec, **metadata or {})


@pytest.mark.parametrize("labels", [None, {"team": "ads"}], ids=["until 1.7", "from 1.8"])
def test_either_form_becomes_a_schedule_of_the_same_job(labels):
    plain = job({"labels": labels}, backoffLimit=2, shutdownAfterJobFinishes=True)
    template = {"metadata": {"labels": labels}, "spec": plain["spec"]} if labels else plain["spec"]
    stack_file = imported(cron_job("45 21 * * *", template, timeZone="Asia/Taipei", suspend=True))
    [schedule] = stack_of(stack_file).resources
    assert (schedule.cron, schedule.timezone) == ("45 21 * * *", "Asia/Taipei")
    assert (schedule.overlap, schedule.paused) == ("allow", True)
    assert schedule.jobs == (resource_of(plain),)
    assert "only the latest missed tick runs" in stack_file.notes[0]
    assert "daylight saving" in stack_file.notes[1]
    assert "plain YAML cannot hold a schedule" in stack_of(stack_file).render()


def test_its_job_depends_on_what_it_names():
    spec = job()["spec"]
    pod = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    pod["volumes"] = [{"name": "code", "configMap": {"name": "settings"}}]
    schedule = resource_of(cron_job(template=spec), config_map({"a": "b"}))
    assert [need.address for need in schedule.jobs[0].depends_on] == ["configmap.settings"]


@pytest.mark.parametrize(
    ("theirs", "ours", "zone"),
    [
        ("0 2 ? * MON", "0 2 * * MON", "UTC"),
        ("@daily", "@daily", "UTC"),
        ("CRON_TZ=Asia/Tokyo 0 2 * * *", "0 2 * * *", "Asia/Tokyo"),
        ("0 2 */2 * 1", "0 2 1-31/2 * 1", "UTC"),
        ("0 2 */2 * *", "0 2 */2 * *", "UTC"),
        ("0 2 * * 1/2", "0 2 * * 1-6/2", "UTC"),
    ],
)
def test_the_expression_keeps_its_meaning(theirs, ours, zone):
    schedule = resource_of(cron_job(theirs))
    assert (schedule.cron, schedule.timezone) == (ours, zone)


def test_a_live_one_has_to_be_deleted():
    notes = imported(cron_job(metadata={"uid": "1"})).notes
    assert [note for note in notes if "adopted" in note] == [notes[-1]]
    assert "or both will run" in notes[-1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (cron_job("@every 1h"), "Write it as a cron expression"),
        (cron_job("0 25 * * *"), "bad hour"),
        (cron_job(5), "spec.schedule must be text"),
        (cron_job(timeZone="Mars/Olympus"), "not the name of a time zone"),
        (cron_job(template={"entrypoint": "true"}), "spec.jobTemplate"),
        (manifest("RayCronJob", {"schedule": "@daily"}), "spec.jobTemplate is required"),
    ],
)
def test_a_bad_one_is_refused_by_name(body, words):
    with pytest.raises(DeclarationError, match="RayCronJob demo") as refusal:
        imported(body)
    assert words in str(refusal.value)
