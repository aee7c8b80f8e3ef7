"""When a schedule ticks, and what it refuses."""

from datetime import datetime
from itertools import islice, takewhile

import pytest

from rayinfra import DeclarationError, ExistingCluster, Job
from rayinfra.resources.schedules import Schedule, cron_of

JOB = Job("score", "python score.py", ExistingCluster("there"))
SPRING, AUTUMN = "2027-03-28T00:30+01:00", "2027-10-31T00:30+02:00"


def cron(expression, zone="Europe/Berlin"):
    return cron_of(Schedule("nightly", expression, [JOB], timezone=zone))


def moment(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", SPRING, "28T03:00+02 29T02:30+02"),
        ("*/20 2 * * *", SPRING, "28T03:00+02 29T02:00+02"),
        ("0 2,3 * * *", SPRING, "28T03:00+02 29T02:00+02"),
        ("30 * * * *", SPRING, "28T01:30+01 28T03:30+02 28T04:30+02"),
        ("30 2 * * *", AUTUMN, "31T02:30+02 01T02:30+01"),
        ("*/30 2 * * *", AUTUMN, "31T02:00+02 31T02:30+02 01T02:00+01"),
        ("30 2 * * *", "2027-10-31T02:10+01:00", "01T02:30+01"),
        ("30 * * * *", AUTUMN, "31T01:30+02 31T02:30+02 31T02:30+01 31T03:30+01"),
        ("@hourly", AUTUMN, "31T01:00+02 31T02:00+02 31T02:00+01"),
        ("5-5/10 1 * * *", SPRING, "28T01:05+01 29T01:05+02"),
        ("0 0 L * *", SPRING, "31T00:00+02 30T00:00+02"),
    ],
)
def test_ticks_across_daylight_saving(expression, start, expected):
    when, wanted = cron(expression), expected.split()
    ticks = map(when.format, islice(when.after(moment(start)), len(wanted)))
    assert [tick[8:16] + tick[19:22] for tick in ticks] == wanted


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("time", ["0 0", "15 2", "30 23"])
def test_a_daily_tick_comes_once_on_every_day_of_a_year(zone, time):
    when = cron(f"{time} * * *", zone)
    year = islice(when.after(moment("2027-01-01T00:00Z")), 366)
    days = [datetime.fromisoformat(when.format(tick)).toordinal() for tick in year]
    assert days == list(range(days[0], days[0] + 366))


@pytest.mark.parametrize("expression", ["*/7 * * * *", "30 2 * * *", "0 0 29 2 *"])
@pytest.mark.parametrize("count", [1, 31])
def test_the_latest_ticks_are_the_end_of_all_of_them(expression, count):
    when, since, until = cron(expression), moment("2027-10-20T00:00Z"), moment(AUTUMN) + 7200
    every = list(takewhile(lambda tick: tick <= until, when.after(since)))
    assert when.latest(count, since, until) == every[-count:]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"cron": "0 2 * *"}, "five fields"),
        ({"cron": "0 0 2 * * *"}, "five fields"),
        ({"cron": ""}, "five fields"),
        ({"cron": "@reboot"}, "five fields"),
        ({"cron": "60 2 * * *"}, "bad minute"),
        ({"cron": "0 2 * 13 *"}, "bad month"),
        ({"cron": "*/0 2 * * *"}, "bad minute"),
        ({"cron": "0 2 1,L/2 * 1#2/2L"}, "bad day-of-week"),
        ({"cron": "0 0 30 2 *"}, "never fires"),
        ({"cron": "0 0 */20 * MON#2"}, "never fires"),
        ({"cron": "TZ=UTC 0 2 * * *"}, "timezone="),
        ({"cron": "1," * 300 + "1 * * * *"}, "longer than"),
        ({"timezone": "berlin"}, 'Did you mean "Europe/Berlin"'),
        ({"timezone": "../../etc/passwd"}, "not the name of a time zone"),
        ({"timezone": "CEST"}, 'Give one like "Europe/Berlin"'),
        ({"timezone": "+02:00"}, "not the name of a time zone"),
        ({"jobs": []}, "it has none"),
        ({"jobs": JOB}, "brackets"),
        ({"jobs": ["job.score"]}, "expected Job"),
        ({"overlap": "forbid"}, '"skip" or "allow"'),
        ({"catch_up": "soon"}, "not a duration"),
        ({"keep": 0}, "at least 1"),
        ({"keep": 10**6}, "at most 500"),
        ({"depends_on": [JOB]}, "Keep it in one"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, words):
    with pytest.raises(DeclarationError, match=r"^schedule\.nightly: ") as refusal:
        Schedule(**{"name": "nightly", "cron": "0 2 * * *", "jobs": [JOB], **arguments})
    assert words in str(refusal.value)
