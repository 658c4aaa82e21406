"""The cohort engine against a job-by-job simulator, and on cases that can be computed by hand."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.factories import (
    UNCAPPED_BID,
    make_constant_signal,
    make_job_type,
    make_random_case,
    make_site,
)
from support.reference_simulator import simulate_reference
from support.scripted_runs import NO_ARRIVALS, make_cohort, simulate_arrivals

import flexhall
from flexhall import Bid, Signal
from flexhall.bidding.simulation.poisson_sampling import sample_arrivals
from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.workload.job_types import build_workload

SEEDS = st.integers(0, 2**32 - 1)


def sample_site_arrivals(site, signal, seed):
    ticks = range(len(signal.values))
    return sample_arrivals(
        build_workload(site), ticks, signal.period_s, np.random.default_rng(seed)
    )


def count_late_reference_jobs(jobs, workload, end_s):
    late_counts = np.zeros(len(workload.nodes))
    for job in jobs:
        sojourn_s = min(job.end_s, end_s) - job.arrival_s
        late_counts[job.type_index] += sojourn_s > job.work * workload.deadline_s[job.type_index]
    return late_counts


@pytest.mark.parametrize("policy", ["deadline", "aqa", "priority"])
@given(seed=SEEDS)
def test_simulation_matches_reference_simulator(policy, seed):
    site, bid, signal = make_random_case(seed, policy)
    workload = build_workload(site)
    arrivals = sample_site_arrivals(site, signal, seed)
    type_table = build_type_table(workload, signal.period_s)
    expected_jobs, expected_power_kw = simulate_reference(site, bid, signal, arrivals, type_table)

    results, started_cohorts, simulation = simulate_arrivals(
        site, bid, signal, arrivals, split_ticks=(1, 250, 251, 600)
    )

    power_kw = np.concatenate([result.delivery.power_kw for result in results])
    np.testing.assert_allclose(power_kw, expected_power_kw)

    started_jobs = np.repeat(started_cohorts, started_cohorts["count"].astype(int))
    schedule = started_jobs[["type", "arrival_s", "work", "start_s", "end_s"]].tolist()
    assert sorted(schedule) == sorted(
        (job.type_index, job.arrival_s, job.work, job.start_s, job.end_s)
        for job in expected_jobs
        if job.start_s < math.inf
    )

    killed_count = sum(result.ended_jobs.killed for result in results)
    assert killed_count == sum(job.was_killed for job in expected_jobs)

    ended_late_counts = sum(result.ended_jobs.late for result in results)
    np.testing.assert_array_equal(
        ended_late_counts + simulation.count_overdue_jobs().late,
        count_late_reference_jobs(expected_jobs, workload, simulation.time_s),
    )


@given(seed=SEEDS)
def test_simulation_resumed_from_state_matches_uninterrupted_run(seed):
    site, bid, signal = make_random_case(seed, "deadline")
    # A `State` does not hold the signal samples that a response delay has buffered.
    cluster = site.cluster.model_copy(update={"response_delay_s": 0})
    site = site.model_copy(update={"cluster": cluster})
    arrivals = sample_site_arrivals(site, signal, seed)
    split_tick = 400
    _, expected = simulate_arrivals(site, bid, signal, arrivals, split_ticks=[split_tick]).results

    first_signal = Signal(signal.values[:split_tick], signal.period_s)
    state = simulate_arrivals(site, bid, first_signal, arrivals).simulation.get_unfinished_jobs()
    split_s = split_tick * signal.period_s
    for cohorts in state.waiting, state.running, arrivals:
        cohorts["arrival_s"] -= split_s
    state.running["start_s"] -= split_s
    second_signal = Signal(signal.values[split_tick:], signal.period_s)
    (resumed,) = simulate_arrivals(site, bid, second_signal, arrivals, state=state).results

    np.testing.assert_allclose(resumed.delivery.power_kw, expected.delivery.power_kw)
    np.testing.assert_array_equal(resumed.ended_jobs.late, expected.ended_jobs.late)


def test_capped_job_runs_at_interpolated_speed():
    # One idle node and one at 300 W. Halfway up its cap range the job's speed is
    # (1/100 + 1/150) / 2, so it takes 120 s.
    bid = Bid(power_kw=0.1 + 0.3, reserve_kw=0)

    run = simulate_arrivals(
        make_site(servers=2), bid, make_constant_signal(), make_cohort(arrival_s=10)
    )

    delivery = run.results[0].delivery
    assert run.started_cohorts[["start_s", "end_s"]].tolist() == [(10, 130)]
    assert delivery.power_kw[[4, 5, 64, 65]] == pytest.approx([0.2, 0.4, 0.4, 0.2])
    assert delivery.baseline_kw == pytest.approx(0.2 + 0.3 * 100 / 3600)


@pytest.mark.parametrize(
    ("runtime_s", "expected_end_s"),
    [
        pytest.param(0.4, 2, id="at_least_one_tick"),
        pytest.param(28.9, 28, id="rounds_down"),
        pytest.param(29, 30, id="tie_rounds_up"),
        pytest.param(29.1, 30, id="rounds_up"),
    ],
)
def test_job_ends_at_nearest_tick(runtime_s, expected_end_s):
    site = make_site(make_job_type(min_runtime_s=runtime_s))

    run = simulate_arrivals(site, UNCAPPED_BID, make_constant_signal(), make_cohort(arrival_s=0))

    assert run.started_cohorts["end_s"].tolist() == [expected_end_s]


def test_small_job_ends_first_after_type_leaves_fifo_path():
    arrivals = np.concatenate([make_cohort(0, count=2), make_cohort(20, work=0.1)])

    run = simulate_arrivals(
        make_site(), UNCAPPED_BID, make_constant_signal(), arrivals, split_ticks=[5]
    )

    assert sorted(run.started_cohorts[["end_s", "count"]].tolist()) == [(30, 1), (100, 2)]


def test_power_tracks_signal_after_response_delay():
    site = make_site(servers=1000, standby_power_w=200, response_delay_s=6)
    step_signal = Signal(np.repeat([0.0, 1.0], 10), period_s=2)

    (result,) = simulate_arrivals(site, Bid(150, 20), step_signal, NO_ARRIVALS).results

    assert result.delivery.power_kw == pytest.approx([150] * 13 + [130] * 7)
    assert result.miss_share == pytest.approx(3 / 20)
    assert result.delivery.mean_error_kw == pytest.approx(3)


@pytest.mark.parametrize("min_power_w", [400, 401])
def test_cap_has_no_effect_if_min_power_is_not_below_max_power(min_power_w):
    site = make_site(make_job_type(min_power_w=min_power_w, max_power_w=400))
    jobs = pd.DataFrame({"job_type": ["job"], "state": ["running"], "age_s": [40], "run_s": [40]})
    state = flexhall.read_state(jobs, site)

    run = simulate_arrivals(site, Bid(1, 0), make_constant_signal(), NO_ARRIVALS, state=state)

    assert run.started_cohorts["end_s"].tolist() == [60]
    assert run.results[0].delivery.power_kw[0] == pytest.approx(5.3)


def test_simulation_handles_run_times_from_seconds_to_days():
    short_type = make_job_type(min_runtime_s=4, max_runtime_s=6, qos_threshold=20)
    long_type = make_job_type(
        name="long", nodes=2, min_runtime_s=86_400, max_runtime_s=100_000, qos_threshold=1
    )
    site = make_site(short_type, long_type, servers=200, utilization=0.4)

    outcome = flexhall.simulate(site, UNCAPPED_BID, make_constant_signal(), hours=480)

    assert outcome.feasible
    # 20 long jobs arrive per day, and those of the first 19 days end.
    assert outcome.jobs_counted["long"] == pytest.approx(20 * 19, rel=0.2)
    assert outcome.saving_share == pytest.approx(0, abs=1e-9)
