import numpy as np
from support.factories import make_job_type, make_site

from flexhall import State
from flexhall.bidding.workload.job_types import (
    STARTED_COHORT,
    build_logged_workload,
    build_workload,
)
from flexhall.bidding.workload.observed_state import build_observed_state

SITE = make_site(make_job_type(runtime_cv=1, time_limit_s=5000))


def make_running_state(job_count):
    """Create jobs of size 3 with completed work 2, a start time of 100 s and no time limit."""
    running = np.zeros(job_count, STARTED_COHORT)
    running["count"] = 1
    running["start_s"] = 100
    running["work"] = 3
    running["remaining_work"] = 1
    running["limit_s"] = np.inf
    return State(running=running)


def test_build_observed_state_erases_logged_sizes_and_restores_limits():
    rng = np.random.default_rng(0)
    state = build_observed_state(make_running_state(1), build_logged_workload(SITE), 300, rng)
    assert np.isnan(state.running["work"]).all()
    assert state.running[["start_s", "limit_s"]].tolist() == [(-200, 5000)]
    assert state.completed_work.tolist() == [2]


def test_build_observed_state_resamples_poisson_sizes_above_completed_work():
    rng = np.random.default_rng(0)
    state = build_observed_state(make_running_state(100), build_workload(SITE), 300, rng)
    assert len(np.unique(state.running["work"])) > 1
    assert state.running["work"].min() >= 2
    np.testing.assert_array_equal(state.running["remaining_work"], state.running["work"] - 2)
