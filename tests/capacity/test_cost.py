"""What a plan says that a stack costs."""

import json

import pytest

from rayinfra import ExistingCluster, Head, Schedule, SharedCluster, Submitter
from rayinfra.capacity.cost import Prices
from rayinfra.capacity.room import Room
from tests.planning.declare import cluster, elastic, fixed, job, spec

RATES = {"cpu": "0.04", "memory": "0.005", "gpu": "1", "gpu.a100": "3.5", "currency": "USD"}
HEAD, AUTOSCALER, WORKER = 0.04 + 4 * 0.005, 0.02 + 0.0025, 0.04 + 2 * 0.005


def priced(world, *resources, rates=RATES, **options):
    world.surveyor.limits = Room(prices=Prices.read(rates))
    plan = world.plan(*resources, **options)
    return str(plan), json.loads(plan.to_json())["cost"]


def ends(cost):
    return pytest.approx((cost["min"], cost["max"]))


def test_the_cost_is_shown_before_and_after_from_least_to_most(world):
    world.apply(cluster(fixed()))
    gpus = elastic("g", least=1, most=4, gpu=2, num_hosts=2, node_selector={"type": "a100"})
    text, cost = priced(world, cluster(fixed(), gpus))
    base, each = HEAD + AUTOSCALER + 2 * WORKER, 2 * (WORKER + 7)
    assert ends(cost["before"]) == (HEAD + 2 * WORKER,) * 2
    assert ends(cost["after"]) == (base + each, base + 4 * each)
    assert "Cost: 0.16 -> 14.28 to 56.58 USD an hour." in text
    assert "Cost: 0.16 USD an hour." in priced(world, cluster(fixed()))[0]
    assert "Cost: 0.16 -> 0.00 USD an hour." in priced(world, destroy=True)[0]


def test_a_jobs_own_cluster_is_priced_while_it_runs(world):
    free = Submitter(cpu=0, memory=0)
    first = job("first", on=spec(fixed(gpu=1)), submitter=free)
    text, cost = priced(world, cluster(), job("next", depends_on=[first], submitter=free))
    assert "# costs 2.16 USD an hour" in text
    assert "while it runs" in text
    assert "Cost: 0.00 -> 2.22 USD an hour, and 0.06 while no job runs." in text
    assert ends(cost["after_jobs_end"]) == (HEAD, HEAD)


def test_a_pool_costs_from_one_cluster_to_all_and_anothers_cluster_nothing(world):
    world.stack(cluster(name="theirs"), name="other").apply()
    _, cost = priced(world, SharedCluster("pool", spec(), count=3), ExistingCluster("theirs"))
    assert (ends(cost["before"]), ends(cost["after"])) == ((0, 0), (HEAD, 3 * HEAD))


def test_what_has_no_rate_is_unpriced_and_never_0(world):
    tpus = cluster(fixed(gpu=1, limits={"google.com/tpu": 4}))
    text, cost = priced(world, tpus, rates={"cpu": "1"})
    assert cost["after"] == {"min": 3, "max": 3, "unpriced": ["google.com/tpu", "gpu", "memory"]}
    assert "Unpriced: google.com/tpu, gpu and memory." in text
    text, cost = priced(world, cluster(shape={"head": Head(cpu=None, memory=None)}))
    assert cost["after"] == {"min": None, "max": None, "unpriced": ["pods without requests"]}
    assert "Cost: 0.00 -> unpriced." in text


@pytest.mark.parametrize(
    "rate", ["", "cheap", "-1", "NaN", "inf", "$3", "3,5", "1e999", "٣", "1_0"]
)
def test_a_damaged_rate_is_a_warning_and_no_other_takes_its_place(world, rate):
    gpus = cluster(fixed(gpu=1, node_selector={"type": "a100"}))
    text, cost = priced(world, gpus, rates={**RATES, "gpu.a100": rate})
    assert f"Warning: ConfigMap rayinfra-prices: gpu.a100 is {rate!r}" in text
    assert (cost["after"]["unpriced"], len(cost["warnings"])) == (["gpu.a100"], 1)


def test_rates_are_read_as_people_save_them_and_a_misspelt_key_is_named(world):
    saved = {key: f"\ufeff {value}\r\n" for key, value in RATES.items()}
    assert priced(world, cluster(), rates=saved) == priced(world, cluster())
    assert "cpus is none of cpu, memory" in priced(world, cluster(), rates={"cpus": "1"})[0]


def test_without_prices_no_cost_is_shown(world):
    plan = world.plan(cluster())
    assert "Cost" not in str(plan)
    assert json.loads(plan.to_json())["cost"] is None


def test_a_plan_with_no_changes_shows_no_change_of_cost(world):
    free = Submitter(cpu=0, memory=0)
    pool = SharedCluster("pool", spec(), count=3)
    ticks = [job("own", submitter=free), job("guest", on=pool, submitter=free)]
    for declared, most in ((pool, 3), (Schedule("nightly", "0 2 * * *", ticks), 4)):
        assert "# costs " in priced(world, declared)[0]
        world.apply(declared)
        _, cost = priced(world, declared)
        assert cost["before"] == cost["after"]
        assert cost["after"]["max"] == pytest.approx(most * HEAD)
