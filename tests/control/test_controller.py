import numpy as np
import pandas as pd
import pytest
from support.closed_loop import simulate_closed_loop
from support.factories import make_job_type, make_site

from flexhall import Bid, Signal, synthetic_signal
from flexhall.adapters.protocols import NO_JOB_TYPE, ClusterSnapshot
from flexhall.control.controller import Controller

SIGNAL = synthetic_signal(0.35, seed=3)
FLEXIBLE_SITE = make_site(
    make_job_type(min_power_w=150, max_runtime_s=200, qos_threshold=20),
    servers=200,
    standby_power_w=400,
)
REGULATION_BID = Bid(power_kw=55, reserve_kw=12, theta=0.3)


@pytest.mark.parametrize("true_to_model_power_ratio", [0.9, 1.1])
def test_meter_feedback_corrects_a_ten_percent_model_error(true_to_model_power_ratio):
    result = simulate_closed_loop(
        FLEXIBLE_SITE, REGULATION_BID, SIGNAL, true_to_model_power_ratio, poll_ticks=2
    )
    assert result.precision_score > 0.85


@pytest.mark.parametrize("true_to_model_power_ratio", [0.9, 1.1])
def test_ten_percent_model_error_lowers_the_score_without_a_meter(true_to_model_power_ratio):
    short_signal = Signal(SIGNAL.values[:400], SIGNAL.period_s)
    result = simulate_closed_loop(
        FLEXIBLE_SITE,
        REGULATION_BID,
        short_signal,
        true_to_model_power_ratio,
        has_meter=False,
        poll_ticks=2,
    )
    assert result.precision_score < 0.6


def test_cap_is_lifted_before_the_time_limit():
    site = make_site(make_job_type(max_runtime_s=1000), utilization=0.1)
    low_power_bid = Bid(power_kw=5.6, reserve_kw=0.01)
    signal = Signal(np.zeros(500), period_s=2)
    unlimited = simulate_closed_loop(site, low_power_bid, signal, poll_ticks=5)
    limited = simulate_closed_loop(site, low_power_bid, signal, limit_s=200, poll_ticks=5)
    assert 110 < limited.max_runtime_s <= 200 < unlimited.max_runtime_s


def test_host_shared_with_a_job_that_did_not_opt_in_is_not_capped():
    jobs = pd.DataFrame({"id": ["1", "2", "3"], "type": [0, NO_JOB_TYPE, 0]}).assign(
        nodes=0.5, limit_s=np.inf, submit_s=0.0, start_s=0.0, ready=False
    )
    controller = Controller(make_site(), period_s=2, capping_delays_s={})
    controller.update_snapshot(
        ClusterSnapshot(
            time_s=0,
            held_jobs=jobs[:0],
            pending_jobs=jobs[:0],
            running_jobs=jobs,
            hosts=["shared", "exclusive"],
            allocation_job_indices=np.array([0, 1, 2]),
            allocation_host_indices=np.array([0, 0, 1]),
        )
    )
    bid = Bid(power_kw=1, reserve_kw=0)
    decision = controller.decide_actions(time_s=0, bid=bid, signal=0, meter_kw=None)
    assert decision.host_cap_w.tolist() == [np.inf, 200]
