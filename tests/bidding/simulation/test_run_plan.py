"""`simulate` runs a bid for one interval as its validation did, and `settle` agrees."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support.diagnostics import get_codes
from support.factories import UNCAPPED_BID, make_constant_signal, make_job_type, make_site
from support.outcomes import assert_same_outcome

import flexhall
from flexhall import Bid

# Jobs run for 100 s and are due after 7,200 s. They need over 10 kW, of which 5 kW is idle.
SITE = make_site(make_job_type(qos_threshold=71), standby_power_w=400, response_delay_s=0)
SIGNAL = make_constant_signal(hours=48, period_s=10)
DEFERRING_BID = Bid(power_kw=9, reserve_kw=2, then=UNCAPPED_BID)
BLOCK = {"start": "2025-03-01T10:00:00Z", "end": "2025-03-01T10:30:00Z"}
SAVED_DIRECTORY = Path(__file__).parents[2] / "saved"


def make_state(count, age_s):
    return pd.DataFrame([{"job_type": "job", "state": "waiting", "age_s": age_s, "count": count}])


def list_bid_changes(trace_directory):
    """Return the time and the P of each bid in a trace."""
    power = pd.read_csv(trace_directory / "power.csv")
    changes = power[power["bid_power_kw"].diff() != 0]
    return list(zip(changes["time_s"], changes["bid_power_kw"], strict=True))


def test_bid_from_state_runs_for_one_hour_and_then_until_deadlines(tmp_path):
    outcome = flexhall.simulate(
        SITE, DEFERRING_BID, SIGNAL, state=make_state(40, age_s=0), trace=tmp_path
    )

    assert list_bid_changes(tmp_path) == [(0, 9), (3600, UNCAPPED_BID.power_kw)]
    assert (outcome.warmup_hours, outcome.interval_hours, outcome.hours) == (0, 1, 3)
    assert outcome.feasible
    assert outcome.reserve_usd_per_hour == pytest.approx(0.002 * 100)
    assert outcome.mean_power_kw == pytest.approx(9, abs=0.1)
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_same_bid_without_successor_is_not_feasible_when_held():
    assert flexhall.simulate(SITE, replace(DEFERRING_BID, then=None), SIGNAL).feasible is False


def test_jobs_that_are_late_after_the_interval_count():
    bid = replace(DEFERRING_BID, power_kw=5.2, reserve_kw=0, then=Bid(5.2, 0))

    outcome = flexhall.simulate(SITE, bid, SIGNAL, state=make_state(40, age_s=0))

    assert outcome.feasible is False
    assert get_codes(outcome.reasons) == ["lateness"]


def test_unavoidably_late_jobs_are_not_counted(tmp_path):
    state = make_state(300, age_s=7150)

    outcome = flexhall.simulate(SITE, DEFERRING_BID, SIGNAL, state=state, trace=tmp_path)

    assert outcome.late_share == {"job": 0}
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_run_that_ends_before_the_deadlines_has_no_verdict():
    outcome = flexhall.simulate(SITE, DEFERRING_BID, SIGNAL, state=make_state(40, 0), hours=1)

    assert outcome.feasible is None
    assert "at least 3 h" in outcome.reasons[0]


def test_interval_over_a_limit_within_sampling_error_has_no_verdict():
    # A signal of -1 asks for 26 kW, which is 6 kW more than the cluster can draw.
    signal = flexhall.Signal([0.0] * 48 + [-1.0] * 12, period_s=10)

    outcome = flexhall.simulate(SITE, Bid(18, 8, then=UNCAPPED_BID), signal)

    assert outcome.feasible is None
    assert get_codes(outcome.reasons) == ["within_sampling_error"]


def test_block_bid_without_state_follows_a_warmup_under_its_successor(tmp_path):
    bid = replace(DEFERRING_BID, then=Bid(17, 0), **BLOCK)

    outcome = flexhall.simulate(SITE, bid, SIGNAL, trace=tmp_path)

    assert list_bid_changes(tmp_path) == [(0, 17), (3600, 9), (5400, 17)]
    assert outcome.feasible
    assert "interval_without_state" in get_codes(outcome.notes)
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_bid_for_later_block_runs_uncapped_from_its_state_until_the_block(tmp_path):
    check = flexhall.load_bid(SAVED_DIRECTORY / "bid-1.json").check
    check = replace(check, from_state=True, state_time="2025-03-01T09:20:00Z")
    bid = replace(DEFERRING_BID, then=Bid(17, 0), check=check, **BLOCK)

    outcome = flexhall.simulate(SITE, bid, SIGNAL, state=make_state(40, 0), trace=tmp_path)

    assert list_bid_changes(tmp_path)[1:] == [(2400, 9), (4200, 17)]
    assert json.loads((tmp_path / "run.json").read_text())["start"] == "2025-03-01T09:20:00+00:00"
    assert outcome.feasible
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_steady_bid_that_was_submitted_for_a_block_is_held():
    bid = replace(flexhall.load_bid(SAVED_DIRECTORY / "bid-1.json"), then=None, **BLOCK)
    bid = replace(bid, check=replace(bid.check, from_state=False))

    assert bid.interval_hours is None


def test_block_that_ends_before_it_starts_raises():
    with pytest.raises(flexhall.InputError, match="end must be later than start"):
        Bid(12, 2, start=BLOCK["end"], end=BLOCK["start"])
