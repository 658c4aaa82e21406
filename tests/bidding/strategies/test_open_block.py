"""A bid from a state is for the first block whose gate is open."""

import numpy as np
import pandas as pd
import pytest
from support.backtests import EASTERN, make_hourly_prices
from support.factories import make_downsampled_signal, make_site

import flexhall
from flexhall.bidding.search.interval_problems import ScenarioCounts
from flexhall.bidding.strategies import api
from flexhall.bidding.strategies.open_block import find_open_block
from flexhall.bidding.strategies.report_data import rebuild_search_problem, replay_holdout
from flexhall.utils.datetimes import format_local_time, parse_timestamp_s

SIGNAL = make_downsampled_signal(24)
STATE = pd.DataFrame({"job_type": ["job"], "state": "waiting", "age_s": 0, "count": 30})
PRICES = make_hourly_prices("2024-06-03", 20.0 + np.arange(24))  # energy is $20 plus the hour


def make_eastern_site(**market):
    return make_site(standby_power_w=400, market=market).model_copy(update={"timezone": EASTERN})


SITE = make_eastern_site(rules={"gate_minutes": 35, "block_minutes": 30})


@pytest.fixture(scope="module")
def block_bid():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ScenarioCounts, "get_count", lambda *_: 6)
        yield flexhall.bid(SITE, SIGNAL, prices=PRICES, state=STATE, now="2024-06-03T12:10")


@pytest.mark.parametrize(
    ("program", "now", "expected_start", "expected_minutes"),
    [
        ("pjm", "2024-06-03T12:24:59", "2024-06-03T13:00:00-04:00", 30),
        ("pjm", "2024-06-03T12:25:00", "2024-06-03T13:30:00-04:00", 30),
        ("pjm-2024", "2024-06-03T12:56", "2024-06-03T15:00:00-04:00", 60),
        ("pjm", "2024-03-10T01:10", "2024-03-10T03:00:00-04:00", 30),
    ],
)
def test_open_block_follows_gate_and_local_clock(program, now, expected_start, expected_minutes):
    block = find_open_block(make_eastern_site(program=program), parse_timestamp_s(now, EASTERN))

    assert format_local_time(block.start_s, EASTERN) == expected_start
    assert block.delivery_s == 60 * expected_minutes


def test_bid_has_times_and_prices_of_first_open_block(block_bid):
    assert block_bid.start == "2024-06-03T13:00:00-04:00"
    assert block_bid.end == "2024-06-03T13:30:00-04:00"
    assert block_bid.check.state_time == "2024-06-03T12:10:00-04:00"
    assert block_bid.check.usd_per_mwh == {"energy": 33, "reserve": 60}


def test_saved_bid_was_validated_for_its_block_after_the_lead_time(block_bid, tmp_path):
    block_bid.save(tmp_path / "bid.json")
    bid = flexhall.load_bid(tmp_path / "bid.json")
    deliveries = []

    problem = rebuild_search_problem(SITE, bid, SIGNAL, STATE)
    replay_holdout(problem, bid, lambda result: deliveries.append(result.delivery))

    assert (deliveries[0].start_s, deliveries[0].hours) == (50 * 60, 0.5)


@pytest.fixture
def stub_search(monkeypatch):
    """Replace the search, and return the list of the prices that it receives."""
    received_prices = []

    def create_bid(request, settings, prices, forecast, interval=None):
        received_prices.append(forecast.block_usd_per_mwh)
        return flexhall.Bid(power_kw=10, reserve_kw=0)

    monkeypatch.setattr(api, "_create_priced_bid", create_bid)
    return received_prices


def test_program_without_gate_bids_for_the_hour_from_now(stub_search):
    bid = flexhall.bid(make_eastern_site(), prices=PRICES, state=STATE, now="2024-06-03T12:30")

    assert bid.start is None
    assert stub_search == [{"energy": 32.5, "reserve": 60}]


def test_hourly_tariff_is_that_of_the_block(stub_search):
    site = make_eastern_site(program="pjm", retail_usd_per_mwh=list(range(1, 25)))

    flexhall.bid(site, state=STATE, now="2024-06-03T12:10")

    assert stub_search == [{"retail": 14}]


def test_gate_closure_during_search_selects_following_block(stub_search, monkeypatch):
    gate_closure_s = parse_timestamp_s("2024-06-03T12:25", EASTERN)
    monkeypatch.setattr(api.time, "time", lambda: gate_closure_s + (1 if stub_search else -1))

    assert flexhall.bid(SITE, state=STATE).start == "2024-06-03T13:30:00-04:00"


def test_now_without_state_raises():
    with pytest.raises(flexhall.InputError, match="no state"):
        flexhall.bid(SITE, now="2024-06-03T12:10")
