import math

import pandas as pd
import pytest
from support.backtests import make_hourly_prices
from support.diagnostics import find_diagnostic
from support.factories import make_downsampled_signal, make_site

import flexhall
from flexhall.bidding.timeseries.site_prices import apply_prices


def test_apply_prices_accepts_negative_price():
    assert apply_prices(make_site(), {"energy": -5}).market.energy_usd_per_mwh == -5


def test_apply_prices_ignores_nan():
    site = make_site(market={"reserve_usd_per_mwh": 42})
    assert apply_prices(site, {"reserve": math.nan}).market.reserve_usd_per_mwh == 42


def test_bid_uses_and_reports_mean_prices():
    prices = pd.DataFrame(
        {"time": ["2024-05-13 00:00", "2024-05-13 01:00"], "lmp": [20, 40], "regulation": [0, 0]}
    )
    bid = flexhall.bid(make_site(), make_downsampled_signal(48), prices=prices)
    assert bid.reserve_kw == 0
    assert bid.check.usd_per_mwh == {"energy": 30, "reserve": 0}
    mean_power_kw = 15.5
    assert bid.check.baseline_usd_per_hour == pytest.approx(0.03 * mean_power_kw, rel=0.02)
    note = find_diagnostic(bid.check.notes, "mean_prices")
    assert note.details["source"] == "a table"
    assert note.details["dates"] == "2024-05-13"


def test_prices_whose_times_interleave_without_overlap_raise():
    january, february, march = (
        make_hourly_prices(f"2024-0{month}-01", [20] * 6) for month in (1, 2, 3)
    )
    energy = pd.concat([january, march]).drop(columns="reserve")
    reserve = february.drop(columns="energy")

    with pytest.raises(flexhall.InputError, match=r"no time in common.*reserve covers 2024-02-01"):
        flexhall.read_prices(energy, reserve)
