"""When the service bids, which files it writes, and that it bids as the backtest does."""

from dataclasses import dataclass, replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from support.backtests import EASTERN, PJM_WITH_AGGREGATOR, make_hourly_prices
from support.diagnostics import get_codes
from support.factories import make_job_type, make_site
from support.signal_files import write_signal_file

import flexhall
from flexhall.bidding.strategies.block_bidder import BlockBidder
from flexhall.service import bidding_task
from flexhall.service.bidding_task import BiddingTask

HOUR_START_S = 1_800_000_000
INFEASIBLE_STATE_CSV = "job_type,state,age_s,count\njob,waiting,0,3000"
EMPTY_QUEUE_COMMAND = ["echo", "job_type,state,age_s"]


@dataclass
class FakeClock:
    time_s: float

    def __call__(self):
        return self.time_s


def make_service_site(tmp_path, market=None, **serve):
    cluster_site = make_site(make_job_type(), standby_power_w=400, market=market)
    return flexhall.Site(
        **cluster_site.model_dump(exclude_unset=True),
        timezone=EASTERN,
        serve={"bids": str(tmp_path / "bids"), **serve},
    )


@dataclass
class TaskHistory:
    published: list  # of (minutes since the start, bid)
    decision_inputs: list


@pytest.fixture(scope="module")
def validated_bid():
    return flexhall.bid(make_site(make_job_type(), standby_power_w=400))


@pytest.fixture
def run_two_hours(tmp_path, monkeypatch, validated_bid):
    """A function that polls the task each minute, with a restart and a stub for the search."""

    def run_task(market):
        site = make_service_site(tmp_path, market, state_command=EMPTY_QUEUE_COMMAND)
        history = TaskHistory([], [])
        clock = FakeClock(HOUR_START_S)

        def create_numbered_bid(_, inputs):
            history.decision_inputs.append(inputs)
            return replace(validated_bid, power_kw=len(history.decision_inputs), reserve_kw=0)

        def publish_bid(bid):
            history.published.append(((clock.time_s - HOUR_START_S) // 60, bid))

        monkeypatch.setattr(BlockBidder, "create_bid", create_numbered_bid)
        for minute in range(120):
            clock.time_s = HOUR_START_S + 60 * minute
            if minute in (0, 49):
                task = BiddingTask(site, publish_bid, clock)
            task.submit_due_bid()
            task.activate_current_bid()
        return history

    return run_task


def test_bid_is_published_at_start_and_before_each_gate(run_two_hours):
    history = run_two_hours({"program": "pjm"})

    minutes = [(minute, (bid.span_s[0] - HOUR_START_S) // 60) for minute, bid in history.published]
    assert minutes == [(0, 60), (20, 60), (50, 90), (80, 120), (110, 150)]


def test_search_receives_bids_in_force_until_its_block(run_two_hours):
    committed_bids = run_two_hours({"program": "pjm"}).decision_inputs[-1].committed_bids

    assert [(bid.power_kw, hours) for bid, hours in committed_bids] == [(3, 10 / 60), (4, 0.5)]


def test_current_file_holds_bid_of_current_block(run_two_hours, tmp_path):
    _, bid_for_minute_90 = run_two_hours({"program": "pjm"}).published[2]

    assert flexhall.load_bid(tmp_path / "bids/current.json") == bid_for_minute_90


def test_curtailment_bid_is_renewed_hourly_and_never_activated(run_two_hours, tmp_path):
    history = run_two_hours({"program": "emergency"})

    assert [minute for minute, _ in history.published] == [0, 55, 115]
    assert history.decision_inputs[-1].committed_bids[0].bid.power_kw > 1e6  # uncapped
    assert not (tmp_path / "bids/current.json").exists()


def test_missed_bid_is_reported_until_its_block_ends(tmp_path):
    clock = FakeClock(HOUR_START_S + 3500)
    task = BiddingTask(make_service_site(tmp_path, state_command=["false"]), print, clock)
    with pytest.raises(flexhall.FlexhallError):
        task.submit_due_bid()

    clock.time_s += 3000
    assert task.get_missed_bid_reason().code == "missed_bid"
    clock.time_s += 1000
    assert task.get_missed_bid_reason() is None


def test_corrupt_stored_bid_is_ignored(tmp_path):
    (tmp_path / "bids").mkdir()
    (tmp_path / "bids/20200101T0000Z.json").touch()

    assert BiddingTask(make_service_site(tmp_path), print).latest_bid is None


def test_infeasible_block_publishes_nothing_and_runs_at_site_peak(tmp_path):
    site = make_service_site(
        tmp_path, {"peak_kw": 19}, state_command=["echo", INFEASIBLE_STATE_CSV]
    )
    clock = FakeClock(HOUR_START_S - 60)
    published = []
    task = BiddingTask(site, published.append, clock)

    with pytest.raises(flexhall.InfeasibleError):
        task.submit_due_bid()
    clock.time_s = HOUR_START_S
    task.activate_current_bid()

    assert not published
    assert BiddingTask(site, published.append, clock).latest_bid is None
    current_bid = flexhall.load_bid(tmp_path / "bids/current.json")
    assert (current_bid.power_kw, current_bid.reserve_kw) == (19, 0)


def test_preliminary_offer_is_withdrawn_if_block_becomes_infeasible(tmp_path, write_file):
    state_path = write_file("job_type,state,age_s")
    signal_path = write_signal_file(tmp_path, hours=48)
    site = make_service_site(tmp_path, state_command=["cat", str(state_path)], signal=signal_path)
    clock = FakeClock(HOUR_START_S - 1800)
    published = []
    task = BiddingTask(site, published.append, clock)
    task.submit_due_bid()
    state_path.write_text(INFEASIBLE_STATE_CSV)
    clock.time_s = HOUR_START_S - 60

    with pytest.raises(flexhall.InfeasibleError):
        task.submit_due_bid()

    offer, withdrawal = published
    assert offer.reserve_kw > 0
    assert (withdrawal.start, withdrawal.reserve_kw) == (offer.start, 0)
    assert task.get_missed_bid_reason().code == "missed_bid"


def test_offer_stands_if_search_fails_after_gate_closure(tmp_path, monkeypatch, validated_bid):
    site = make_service_site(tmp_path, state_command=EMPTY_QUEUE_COMMAND)
    clock = FakeClock(HOUR_START_S - 1800)
    published = []
    task = BiddingTask(site, published.append, clock)
    monkeypatch.setattr(BlockBidder, "create_bid", Mock(return_value=validated_bid))
    task.submit_due_bid()

    def fail_after_gate_closure(*_):
        clock.time_s = HOUR_START_S + 1
        raise flexhall.InfeasibleError("too many jobs")

    monkeypatch.setattr(BlockBidder, "create_bid", fail_after_gate_closure)
    clock.time_s = HOUR_START_S - 1
    with pytest.raises(flexhall.InfeasibleError):
        task.submit_due_bid()
    task.activate_current_bid()

    assert published == [task.current_bid]
    assert task.current_bid.reserve_kw == validated_bid.reserve_kw > 0


def test_blocks_follow_time_zone_of_market_export(tmp_path, write_file, monkeypatch, validated_bid):
    prices_path = write_file(
        "datetime_beginning_utc,datetime_beginning_ept,pnode_name,total_lmp_rt\n"
        "1/15/2027 5:00:00 AM,1/15/2027 12:00:00 AM,DOM,30\n"
        "1/15/2027 6:00:00 AM,1/15/2027 1:00:00 AM,DOM,40\n"
    )
    site = flexhall.Site(
        **make_site(make_job_type()).model_dump(exclude_unset=True),
        serve={
            "bids": str(tmp_path / "bids"),
            "prices": [str(prices_path)],
            "state_command": EMPTY_QUEUE_COMMAND,
        },
    )
    monkeypatch.setattr(BlockBidder, "create_bid", Mock(return_value=validated_bid))
    task = BiddingTask(site, print, FakeClock(HOUR_START_S - 60))

    task.submit_due_bid()

    assert task.latest_bid.start == "2027-01-15T03:00:00-05:00"


@pytest.mark.parametrize("state_command", [None, EMPTY_QUEUE_COMMAND], ids=["steady", "state"])
def test_bid_has_its_blocks_price_and_no_reserve_without_signal_file(tmp_path, state_command):
    prices_path = tmp_path / "prices.csv"
    make_hourly_prices("2027-01-15", 20.0 + np.arange(24)).to_csv(prices_path, index=False)
    site = make_service_site(
        tmp_path, PJM_WITH_AGGREGATOR, state_command=state_command, prices=[str(prices_path)]
    )
    task = BiddingTask(site, print, FakeClock(HOUR_START_S))  # 03:00 local time

    task.submit_due_bid()

    bid = task.latest_bid
    assert bid.start == "2027-01-15T04:00:00-05:00"
    assert bid.check.usd_per_mwh == {"energy": 24, "reserve": 60}
    assert bid.lead_hours == (1 if state_command else 0)
    assert bid.reserve_kw == 0
    assert bid.check.notes[0] == task.get_signal_problem()
    assert "signal under [serve]" in bid.check.notes[0]


def test_bid_has_no_reserve_if_padding_exceeds_real_signal(tmp_path):
    signal_path = write_signal_file(tmp_path, hours=47)
    site = make_service_site(tmp_path, state_command=EMPTY_QUEUE_COMMAND, signal=signal_path)
    task = BiddingTask(site, print, FakeClock(HOUR_START_S))

    task.submit_due_bid()

    assert task.latest_bid.reserve_kw == 0
    assert "short_signal" in get_codes(task.latest_bid.check.notes)
    assert task.get_signal_problem().code == "short_signal"


def test_curtailment_needs_no_signal_file(tmp_path):
    site = make_service_site(tmp_path, {"program": "emergency"})

    assert BiddingTask(site, print).get_signal_problem() is None


def format_state_table(state):
    running = pd.DataFrame(state.running).assign(state="running")
    running["run_s"] = -running["start_s"]
    running["done_share"] = 1 - running["remaining_work"] / running["work"]
    table = pd.concat([running, pd.DataFrame(state.waiting).assign(state="waiting")])
    table = table.assign(job_type="job", age_s=-table["arrival_s"])
    columns = ["job_type", "state", "age_s", "run_s", "count", "work", "done_share"]
    return table[columns].to_csv(index=False)


def test_service_makes_same_bids_as_backtest_from_same_inputs(tmp_path, monkeypatch):
    """At each decision time, the service gets the backtest's queue, past signal and past prices."""
    market = {"rules": {"gate_minutes": 10}}
    start = pd.Timestamp("2024-06-03", tz=EASTERN)
    values = flexhall.synthetic_signal(3, seed=1).values
    times = pd.date_range(start, periods=len(values), freq="2s")
    prices = make_hourly_prices("2024-06-02", np.linspace(40, 120, 27), 90)
    states = []
    create_bid = BlockBidder.create_bid

    def record_state(bidder, inputs):
        states.append(inputs.state)
        return create_bid(bidder, inputs)

    with monkeypatch.context() as patch:
        patch.setattr(BlockBidder, "create_bid", record_state)
        signal = flexhall.Signal(values, 2, times.tz_convert(None).to_numpy())
        site = make_service_site(tmp_path, market)
        result = flexhall.backtest(site, signal, prices=prices, compare=False)

    state_path = tmp_path / "state.csv"
    prices_path = tmp_path / "prices.csv"
    site = make_service_site(
        tmp_path,
        market,
        state_command=["cat", str(state_path)],
        prices=[str(prices_path)],
        signal="signal.csv",
    )
    # The backtest starts with no past signal, on which the service would offer no reserve.
    monkeypatch.setattr(bidding_task, "MIN_REAL_SIGNAL_HOURS", 0)
    clock = FakeClock(0)
    published = []
    task = BiddingTask(site, published.append, clock)
    for hour, state in enumerate(states):
        now = start + pd.Timedelta(hours=hour, minutes=-15)
        state_path.write_text(format_state_table(state))
        prices[prices["time"] + pd.Timedelta(hours=1) <= now].to_csv(prices_path, index=False)
        # A Signal cannot be empty, as the history is at the first gate.
        past_signal = Mock(values=values[times < now], period_s=2, source="past", hours=hour)
        monkeypatch.setattr(task, "load_signal", Mock(return_value=past_signal))
        clock.time_s = now.timestamp()
        task.submit_due_bid()

    backtest_bids = [
        (block.start, block.power_kw, block.reserve_kw, block.theta) for block in result.blocks
    ]
    assert [
        (bid.start, bid.power_kw, bid.reserve_kw, bid.theta) for bid in published
    ] == backtest_bids
    assert all(bid.reserve_kw > 0 and bid.checked for bid in published)
