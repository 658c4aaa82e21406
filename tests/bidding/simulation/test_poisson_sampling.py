import numpy as np
import pytest
from support.factories import make_job_type, make_site

from flexhall.bidding.simulation.poisson_sampling import sample_arrivals
from flexhall.bidding.workload.job_types import build_workload


@pytest.mark.parametrize("servers", [5, 500, 100_000])
def test_sample_arrivals_matches_rate_and_size_distribution(servers):
    job_type = make_job_type(min_runtime_s=100, runtime_cv=0.7)
    workload = build_workload(make_site(job_type, servers=servers, utilization=0.7))
    tick_count = min(80_000_000 // servers, 400_000)
    period_s = 2

    cohorts = sample_arrivals(workload, range(tick_count), period_s, np.random.default_rng(0))

    job_count = cohorts["count"].sum()
    expected_count = 0.7 * servers / 100 * period_s * tick_count
    assert job_count == pytest.approx(expected_count, abs=4 * np.sqrt(job_count))
    mean_size = np.average(cohorts["work"], weights=cohorts["count"])
    size_variance = np.average((cohorts["work"] - mean_size) ** 2, weights=cohorts["count"])
    assert mean_size == pytest.approx(1, abs=0.03)
    assert np.sqrt(size_variance) == pytest.approx(0.7, abs=0.03)
    assert (np.diff(cohorts["arrival_s"]) >= 0).all()
    assert len(cohorts) < 25 * tick_count  # bounded by the number of sizes, not of servers
