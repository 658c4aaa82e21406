"""No result combines a real price with one of the CONDOR paper's assumed prices."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.backtests import make_backtest_site, make_dated_signal, make_hourly_prices
from support.diagnostics import find_diagnostic, get_codes
from support.factories import make_job_type, make_site

import flexhall
from flexhall.bidding.markets.pricing import resolve_pricing

SAVED_BID_PATH = Path(__file__).parents[2] / "saved/bid-1.json"
SIGNAL = make_dated_signal("2024-06-03", 24)
ENERGY_PRICES = make_hourly_prices("2024-06-02", [30] * 48).drop(columns="reserve")
RESERVE_BID = flexhall.Bid(power_kw=16, reserve_kw=2)


@pytest.mark.parametrize(
    ("market", "file_price_types", "expected_prices", "expected_codes"),
    [
        ({}, [], (100, 100, 100), []),
        ({"reserve_usd_per_mwh": 0}, [], (100, 0, 100), []),
        ({"energy_usd_per_mwh": 30}, [], (30, 0, 0), ["missing_reserve_price"]),
        ({"retail_usd_per_mwh": 90}, [], (100, 0, 0), ["missing_reserve_price"]),
        ({"reserve_usd_per_mwh": 20}, ["energy"], (100, 20, 0), ["missing_error_price"]),
        ({"program": "pjm", "energy_usd_per_mwh": 30}, ["reserve"], (30, 100, 0), []),
        ({"error_usd_per_mwh": 7}, ["energy", "reserve"], (100, 100, 7), []),
    ],
)
def test_missing_prices_are_zero_once_any_price_is_real(
    market, file_price_types, expected_prices, expected_codes
):
    pricing = resolve_pricing(make_site(market=market), file_price_types)

    priced = pricing.site.market
    prices = (priced.energy_usd_per_mwh, priced.reserve_usd_per_mwh, priced.error_usd_per_mwh)
    assert prices == expected_prices
    assert get_codes(pricing.notes) == expected_codes
    assert pricing.has_reserve_price == ("missing_reserve_price" not in expected_codes)


@pytest.mark.parametrize(
    "key",
    [
        "reserve_usd_per_mwh",
        "performance_usd_per_mwh",
        "error_usd_per_mwh",
        "demand_usd_per_kw_month",
    ],
)
def test_real_price_without_energy_price_raises(key):
    site = make_site(market={key: 12})

    with pytest.raises(flexhall.InputError, match="set energy_usd_per_mwh"):
        flexhall.bid(site, SIGNAL)
    with pytest.raises(flexhall.InputError, match="set energy_usd_per_mwh"):
        flexhall.simulate(site, RESERVE_BID, SIGNAL)
    with pytest.raises(flexhall.InputError, match="set energy_usd_per_mwh"):
        flexhall.backtest(site, SIGNAL)


@pytest.mark.parametrize(
    "options",
    [{"method": "aqa"}, {"method": "condor", "check": False}],
    ids=["validated", "unvalidated"],
)
def test_bid_offers_no_unpriced_reserve(options):
    site = make_site(standby_power_w=400)

    bid = flexhall.bid(site, SIGNAL, prices=ENERGY_PRICES, policy="deadline", **options)

    assert bid.reserve_kw == 0
    if bid.check:
        assert bid.check.reserve_saving_share == 0
        assert bid.check.usd_per_mwh == {"energy": 30}
        assert "reserve_usd_per_mwh" in find_diagnostic(bid.check.notes, "missing_reserve_price")
        assert "assumed_prices" not in get_codes(bid.check.notes)


def test_bid_offers_no_unpriced_curtailment():
    market = {"program": "emergency", "energy_usd_per_mwh": 30}

    check = flexhall.bid(make_site(make_job_type(qos_threshold=30), market=market), SIGNAL).check

    assert check.cut_kw == 0
    assert check.reserve_saving_share == 0
    assert "--prices" not in find_diagnostic(check.notes, "missing_reserve_price")


def test_simulated_and_settled_unpriced_reserve_earns_nothing(tmp_path):
    site = make_site(market={"energy_usd_per_mwh": 30})

    outcome = flexhall.simulate(site, RESERVE_BID, SIGNAL, hours=3, trace=tmp_path)

    assert outcome.cost_usd_per_hour == pytest.approx(0.03 * outcome.mean_power_kw)
    assert outcome.notes[0].code == "missing_reserve_price"
    assert flexhall.settle(tmp_path).cost_usd_per_hour == pytest.approx(
        outcome.cost_usd_per_hour, rel=1e-4
    )


def test_simulate_takes_unset_prices_from_the_bid():
    site = make_site(market={"reserve_usd_per_mwh": 20})
    check = flexhall.load_bid(SAVED_BID_PATH).check
    bid = replace(RESERVE_BID, check=replace(check, usd_per_mwh={"energy": 30, "reserve": 500}))

    outcome = flexhall.simulate(site, bid, SIGNAL, hours=3)

    assert outcome.cost_usd_per_hour == pytest.approx(0.03 * outcome.mean_power_kw - 0.02 * 2)


@pytest.mark.parametrize(("then", "expected_usd_per_mwh"), [(RESERVE_BID, 250), (None, 20)])
def test_only_interval_bid_is_simulated_at_its_hour_of_the_tariff(then, expected_usd_per_mwh):
    site = make_site(market={"retail_usd_per_mwh": [250] + [10] * 23})
    check = replace(flexhall.load_bid(SAVED_BID_PATH).check, usd_per_mwh={"retail": 250})

    outcome = flexhall.simulate(site, replace(RESERVE_BID, check=check, then=then), SIGNAL, hours=3)

    assert 1000 * outcome.cost_usd_per_hour == pytest.approx(
        expected_usd_per_mwh * outcome.mean_power_kw
    )


def test_backtest_offers_no_unpriced_reserve():
    signal = make_dated_signal("2024-06-03", 1)

    result = flexhall.backtest(make_backtest_site(), signal, prices=ENERGY_PRICES, compare=False)

    assert [block.reserve_kw for block in result.blocks] == [0]
    assert result.reserve_usd == 0
    assert "missing_reserve_price" in get_codes(result.notes)
    assert "assumed_prices" not in get_codes(result.notes)
