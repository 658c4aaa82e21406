"""A trace is settled at the prices that applied to it."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support.factories import make_site
from support.recordings import RECORDED_BID, START, record_trace

import flexhall

SAVED_DIRECTORY = Path(__file__).parents[3] / "saved"
TWO_VALID_HOURS = [True] * 60
FLAT_BID = flexhall.Bid(power_kw=10, reserve_kw=0)


def make_prices(energy_prices, start=START):
    times = pd.date_range(start, periods=len(energy_prices), freq="h")
    return pd.DataFrame({"time": times, "energy": energy_prices, "reserve": 30})


def make_priced_bid(bid, **usd_per_mwh):
    check = flexhall.load_bid(SAVED_DIRECTORY / "bid-1.json").check
    return replace(bid, check=replace(check, usd_per_mwh=usd_per_mwh))


def record_with_price_file(directory, prices, bid=FLAT_BID):
    prices.to_csv(directory / "prices.csv", index=False)
    tables = make_site().model_dump(exclude_unset=True)
    site = flexhall.Site(**tables, serve={"prices": [str(directory / "prices.csv")]})
    record_trace(directory, TWO_VALID_HOURS, site, bid)


def test_recording_is_settled_at_price_files_of_its_site(tmp_path):
    record_with_price_file(tmp_path, make_prices([20, 40]), make_priced_bid(FLAT_BID, energy=70))

    assert flexhall.settle(tmp_path).energy_usd_per_hour == pytest.approx(0.01 * 30)


def test_prices_argument_replaces_price_files_of_site(tmp_path):
    record_with_price_file(tmp_path, make_prices([20, 40]))

    outcome = flexhall.settle(tmp_path, prices=[make_prices([50, 70])])

    assert outcome.energy_usd_per_hour == pytest.approx(0.01 * 60)


def test_time_after_price_file_has_price_of_bid(tmp_path):
    prices = make_prices([5, 20], START - pd.Timedelta(hours=1))
    record_with_price_file(tmp_path, prices, make_priced_bid(FLAT_BID, energy=70, reserve=30))

    assert flexhall.settle(tmp_path).energy_usd_per_hour == pytest.approx(0.01 * (20 + 70) / 2)


def test_recording_without_price_files_has_prices_of_bid(tmp_path):
    record_trace(tmp_path, TWO_VALID_HOURS, bid=make_priced_bid(RECORDED_BID, energy=9, reserve=15))

    assert flexhall.settle(tmp_path).reserve_usd_per_hour == pytest.approx(0.002 * 15)


def test_reserve_earns_no_assumed_price_beside_real_energy_price(tmp_path):
    record_trace(tmp_path, TWO_VALID_HOURS)

    outcome = flexhall.settle(tmp_path, prices=[make_prices([20, 40]).drop(columns="reserve")])

    assert outcome.reserve_usd_per_hour == 0


def test_simulated_trace_keeps_prices_of_bid(tmp_path):
    bid = make_priced_bid(RECORDED_BID, energy=9, reserve=15)
    flexhall.simulate(make_site(), bid, hours=0.1, trace=tmp_path)

    assert flexhall.settle(tmp_path).reserve_usd_per_hour == pytest.approx(0.002 * 15)


def test_unpriced_time_is_not_settled_at_assumed_price(tmp_path):
    record_with_price_file(tmp_path, make_prices([5, 20], START - pd.Timedelta(hours=1)))

    assert flexhall.settle(tmp_path).cost_usd_per_hour is None


def test_prices_argument_that_misses_dates_raises(tmp_path):
    record_trace(tmp_path, TWO_VALID_HOURS)

    with pytest.raises(flexhall.InputError, match="do not cover the trace"):
        flexhall.settle(tmp_path, prices=[make_prices([20, 40], "2024-01-01T00:00Z")])


def test_summary_and_report_show_no_money_for_lost_prices(run_cli, tmp_path):
    summary = run_cli(f"settle {SAVED_DIRECTORY / 'backtest-1'} --report run.html")

    assert "Run the backtest again" in " ".join(summary.split())
    assert "$" not in summary + (tmp_path / "run.html").read_text(encoding="utf-8")
