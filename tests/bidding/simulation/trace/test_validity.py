"""`settle` neither scores nor pays for time with a missing or stale signal or meter."""

import numpy as np
import pandas as pd
import pytest
from support.diagnostics import get_codes
from support.factories import make_site
from support.recordings import record_trace

import flexhall
from flexhall import Bid
from flexhall.bidding.simulation.trace.validity import infer_valid_ticks, map_ticks_to_rows

FULL_REVENUE_USD_PER_HOUR = 0.002 * 100  # 2 kW at $100/MWh


@pytest.mark.parametrize(
    ("invalid_hours", "expected_verdict"),
    [(0, "feasible"), (1, "feasible"), (20, "no verdict"), (24, "no verdict")],
)
def test_invalid_time_earns_nothing_and_limits_verdict(invalid_hours, expected_verdict, tmp_path):
    record_trace(tmp_path, np.arange(24) < 24 - invalid_hours, period_s=3600)

    outcome = flexhall.settle(tmp_path)

    assert outcome.invalid_hours == invalid_hours
    assert outcome.reserve_usd_per_hour == pytest.approx(
        FULL_REVENUE_USD_PER_HOUR * (1 - invalid_hours / 24)
    )
    assert outcome.verdict == expected_verdict
    assert get_codes(outcome.reasons) == ([] if outcome.feasible else ["valid_data"])


def test_recording_with_no_valid_tick_has_no_score_and_no_saving(run_cli, tmp_path):
    site = make_site(market={"program": "pjm", "aggregator_share": 0})
    record_trace(tmp_path, [False] * 10, site)

    outcome = flexhall.settle(tmp_path)

    assert (outcome.score, outcome.saving_share) == (None, 0)
    assert "For 0.333 h (100.0% of the trace)" in run_cli("settle .")


def test_curtailment_is_not_paid_while_meter_is_stale(tmp_path):
    site = make_site(market={"program": "emergency", "rules": {"usual_kw": 15}})
    record_trace(tmp_path, [True] * 5 + [False] * 15, site, Bid(10, 0))

    assert flexhall.settle(tmp_path).reserve_usd_per_hour == pytest.approx(0.005 * 100 / 4)


def test_caps_of_dry_run_save_nothing(tmp_path):
    record_trace(tmp_path, [True] * 10, bid=Bid(10, 0), is_applied=False)

    assert flexhall.settle(tmp_path).saving_share == 0


@pytest.mark.parametrize(
    ("column", "reserve_kw", "last_update_tick", "expected_first_invalid_tick"),
    [
        pytest.param("signal", 2, 22, 23, id="dead_signal"),
        pytest.param("power_kw", 0, 22, 23, id="dead_meter"),
        pytest.param("signal", 2, 5, 20, id="constant_before_outage"),
        pytest.param("signal", 0, 22, 30, id="signal_not_needed"),
        pytest.param("signal", 2, 29, 30, id="no_repeat"),
    ],
)
def test_outage_starts_after_last_update(
    column, reserve_kw, last_update_tick, expected_first_invalid_tick, tmp_path
):
    ticks = np.arange(40)
    record_trace(tmp_path, ticks < 30, bid=Bid(12, reserve_kw), period_s=2)  # stale_s is 10 ticks
    power = pd.read_csv(tmp_path / "power.csv").assign(power_kw=12 + ticks / 100)
    power.loc[last_update_tick:, column] = power.loc[last_update_tick, column]
    power.to_csv(tmp_path / "power.csv", index=False)

    invalid_s = 3600 * flexhall.settle(tmp_path).invalid_hours

    assert invalid_s == pytest.approx(2 * (40 - expected_first_invalid_tick))


def test_gap_is_invalid_time(tmp_path):
    record_trace(tmp_path, [True] * 30, skipped_ticks=range(1, 16))

    outcome = flexhall.settle(tmp_path)

    assert (outcome.hours, outcome.invalid_hours) == pytest.approx((1, 0.5))
    assert outcome.reserve_usd_per_hour == pytest.approx(FULL_REVENUE_USD_PER_HOUR / 2)


@pytest.mark.parametrize("times_s", [[0, 4, 2], [0, 2, 2], [-2, 0], [0, 2, 1e12]])
def test_times_out_of_order_or_range_raise(times_s):
    with pytest.raises(ValueError, match="time_s"):
        map_ticks_to_rows(np.array(times_s, float), period_s=2)


@pytest.mark.parametrize(
    ("column", "value", "tick_count", "is_uncapped", "is_stale"),
    [
        pytest.param("signal", 0.3, 20, True, True, id="signal_in_failsafe"),
        pytest.param("power_kw", 11, 20, True, True, id="meter_in_failsafe"),
        pytest.param("signal", 0.3, 20, False, False, id="followed_step"),
        pytest.param("signal", 0.3, 400, False, True, id="frozen_publisher"),
        pytest.param("signal", -1, 400, True, False, id="saturated_signal"),
    ],
)
def test_version_1_validity_is_inferred(column, value, tick_count, is_uncapped, is_stale):
    signal = 0.9 * np.sin(np.arange(1000))
    power = pd.DataFrame(
        {"signal": signal, "power_kw": 12 - 2 * signal, "bid_reserve_kw": 2, "standby_kw": 0}
    )
    is_constant = np.arange(1000) >= 1000 - tick_count
    power.loc[999 - tick_count :, column] = value  # the first of these is a new reading

    is_valid = infer_valid_ticks(power, is_constant & is_uncapped, period_s=2, is_metered=True)

    np.testing.assert_array_equal(~is_valid, is_constant & is_stale)
