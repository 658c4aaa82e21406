import math

import pytest
from support.factories import make_job_type, make_site

from flexhall import InputError, load_site
from flexhall.config import EXAMPLES, MarketRules

ALL_PRICES = {"energy_usd_per_mwh": 50, "reserve_usd_per_mwh": 20, "error_usd_per_mwh": 10}


def test_job_type_rejects_decreasing_speed_points():
    job_type = make_job_type(
        min_power_w=200,
        max_power_w=400,
        min_runtime_s=100,
        max_runtime_s=200,
        speed_points=[[250, 0.9], [350, 0.6]],  # (power_w, relative speed)
    )
    with pytest.raises(ValueError, match="speed_points must increase"):
        make_site(job_type)


def test_notes_are_empty_without_assumptions():
    assert make_site(market=ALL_PRICES).notes == []


@pytest.mark.parametrize(
    ("market", "expected_prices"),
    [
        pytest.param({}, ["energy", "reserve", "error"], id="flat"),
        pytest.param({"program": "pjm"}, ["energy", "reserve"], id="no_error_charge"),
        pytest.param({"retail_usd_per_mwh": 90}, ["reserve", "error"], id="retail_tariff"),
    ],
)
def test_notes_list_default_prices_that_affect_cost(market, expected_prices):
    [note] = make_site(market=market).notes
    assert note.code == "assumed_prices"
    assert note.details["prices"] == expected_prices


def test_notes_list_assumed_keys_of_cluster_and_job_types():
    job_type = make_job_type(assumed=["min_power_w"])
    [note] = make_site(job_type, market=ALL_PRICES, assumed=["servers"]).notes
    assert note.code == "assumed_site_values"
    assert note.details["keys"] == ["servers", "min_power_w"]


@pytest.mark.parametrize("meter", [{"overhead_kw": 5}, {"pue": 1.3}], ids=["overhead", "pue"])
def test_notes_report_other_loads_on_meter(meter):
    [note] = make_site(market=ALL_PRICES, meter=meter).notes
    assert note.code == "power_at_meter"


def test_override_market_accepts_negative_price():
    assert (
        make_site().replace_market_unvalidated(energy_usd_per_mwh=-5).market.energy_usd_per_mwh
        == -5
    )


@pytest.mark.parametrize("example_name", EXAMPLES)
def test_site_with_market_changes_only_specified_keys(example_name):
    site = load_site(example_name)
    changed_site = site.with_market(program="pjm")
    assert changed_site == site.replace_market_unvalidated(program="pjm")
    assert changed_site.model_fields_set == site.model_fields_set | {"market"}


def test_site_with_market_rejects_unknown_program():
    with pytest.raises(InputError, match="unknown program 'pjn'; did you mean 'pjm'"):
        make_site().with_market(program="pjn")


def test_site_with_market_keeps_default_prices_marked_as_assumed():
    site = make_site(market={"energy_usd_per_mwh": 50}).with_market(reserve_usd_per_mwh=20)
    assert site.market.model_fields_set == {"energy_usd_per_mwh", "reserve_usd_per_mwh"}
    assert site.notes[0].details["prices"] == ["error"]


@pytest.mark.parametrize(
    "rules", [{"step_kw": 10}, MarketRules(step_kw=10)], ids=["dict", "object"]
)
def test_site_with_market_accepts_rules(rules):
    site = make_site().with_market(rules=rules)
    assert site.market.rules.step_kw == 10
    assert site.market.rules.model_fields_set == {"step_kw"}


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        pytest.param(
            {"progam": "pjm"},
            "market.progam is not a known key; did you mean 'program'",
            id="unknown_key",
        ),
        pytest.param(
            {"step_kw": 10}, r"market.step_kw belongs under \[market.rules\]", id="misplaced_rule"
        ),
        pytest.param(
            {"energy_usd_per_mwh": -5},
            "energy_usd_per_mwh = -5 should be greater than 0",
            id="negative_price",
        ),
        pytest.param(
            {"reserve_usd_per_mwh": math.nan}, "reserve_usd_per_mwh = nan should be", id="nan_price"
        ),
        pytest.param(
            {"rules": {"block_minutes": 1}},
            "rules.block_minutes = 1 should be greater than or equal to 5",
            id="invalid_rule",
        ),
        pytest.param(
            {"peak_kw": 4},
            "peak_kw must exceed the site's idle power of 5 kW, got 4",
            id="peak_below_idle",
        ),
    ],
)
def test_site_with_market_rejects_invalid_keys(keys, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_site().with_market(**keys)
