"""Small sites, dated signals and prices for backtests."""

import pandas as pd

import flexhall
from flexhall.bidding.search.interval_problems import ScenarioCounts
from flexhall.bidding.strategies import rolling_horizon, steady_bid_cache
from support.factories import make_job_type, make_site

EASTERN = "America/New_York"
PERIOD_S = 30
PJM_WITH_AGGREGATOR = {"program": "pjm", "aggregator_share": 0.1}


def reduce_search_effort(monkeypatch):
    """Use few scenarios, and one steady-state search for each backtest."""
    monkeypatch.setattr(rolling_horizon, "ROLLING_SCENARIO_COUNTS", ScenarioCounts(3, 10))
    monkeypatch.setattr(steady_bid_cache, "_MIN_LIFETIME_HOURS", 48)


def make_backtest_site(**market):
    site = make_site(
        make_job_type(min_runtime_s=300, max_runtime_s=450),
        servers=200,
        standby_power_w=400,
        market=market,
        response_delay_s=0,
    )
    return site.model_copy(update={"timezone": EASTERN})


def make_dated_signal(start, hours, seed=0):
    values = flexhall.synthetic_signal(hours, seed).values[:: PERIOD_S // 2]
    times = pd.date_range(start, periods=len(values), freq=f"{PERIOD_S}s", tz=EASTERN)
    return flexhall.Signal(values, PERIOD_S, times.tz_convert(None).to_numpy())


def make_hourly_prices(start, energy_prices, reserve_prices=60):
    times = pd.date_range(start, periods=len(energy_prices), freq="h", tz=EASTERN)
    return pd.DataFrame({"time": times, "energy": energy_prices, "reserve": reserve_prices})
