import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.factories import (
    UNCAPPED_BID,
    make_constant_signal,
    make_job_type,
    make_random_case,
    make_site,
)
from support.scripted_runs import make_cohort, simulate_arrivals

import flexhall
from flexhall import Bid


@given(seed=st.integers(0, 2**32 - 1))
def test_deadline_policy_kills_no_job_and_stays_below_p_plus_r(seed):
    site, bid, signal = make_random_case(seed, "deadline")
    peaks_kw = []

    def record_peak(result):
        peaks_kw.append(result.delivery.power_kw.max())

    outcome = flexhall.simulate(site, bid, signal, hours=2, on_step=record_peak)

    assert outcome.jobs_killed == 0
    assert max(peaks_kw) <= bid.power_kw + bid.reserve_kw + 1e-9


def test_deadline_policy_does_not_starve_wide_job():
    site = make_site(
        make_job_type(name="narrow", min_runtime_s=20, qos_threshold=1),
        make_job_type(name="wide", nodes=50),
    )
    narrow_cohorts = [make_cohort(arrival_s, count=2) for arrival_s in range(0, 3600, 2)]
    wide_cohort = make_cohort(arrival_s=100, type_index=1)
    arrivals = np.sort(np.concatenate([*narrow_cohorts, wide_cohort]), order="arrival_s")

    started = simulate_arrivals(
        site, UNCAPPED_BID, make_constant_signal(), arrivals
    ).started_cohorts

    deadline_s = 500
    assert started[started["type"] == 1]["end_s"].item() <= 100 + deadline_s


def simulate_tight_time_limit(policy):
    site = make_site(make_job_type(time_limit_s=120), utilization=0.5)
    return flexhall.simulate(site, Bid(11, 4, policy), flexhall.synthetic_signal(24))


def test_deadline_policy_respects_time_limit():
    assert simulate_tight_time_limit("deadline").jobs_killed == 0


def test_aqa_policy_ignores_time_limit():
    outcome = simulate_tight_time_limit("aqa")

    assert outcome.jobs_killed > 0
    assert any(reason.code == "time_limits" for reason in outcome.reasons)
