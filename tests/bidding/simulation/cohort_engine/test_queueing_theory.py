"""The cohort engine against closed-form results of queueing theory."""

import numpy as np
import pytest
from support.factories import UNCAPPED_BID, make_constant_signal, make_job_type, make_site

import flexhall


@pytest.mark.parametrize("runtime_cv", [0, 0.5, 1])
def test_single_server_wait_matches_pollaczek_khinchine_formula(runtime_cv):
    utilization = 0.6
    runtime_s = 120
    job_type = make_job_type(min_runtime_s=runtime_s, runtime_cv=runtime_cv)
    site = make_site(job_type, servers=1, utilization=utilization)
    waits_s = []

    def record_waits(result):
        cohorts = result.detail.ended_cohorts
        cohort_waits_s = cohorts["start_s"] - cohorts["arrival_s"]
        waits_s.append(np.repeat(cohort_waits_s, cohorts["count"].astype(int)))

    signal = make_constant_signal(period_s=4)
    flexhall.simulate(site, UNCAPPED_BID, signal, hours=6000, on_step=record_waits)

    # Successive waits are correlated, so estimate the standard error by batch means.
    batch_means_s = [batch.mean() for batch in np.array_split(np.concatenate(waits_s), 30)]
    standard_error_s = np.std(batch_means_s, ddof=1) / np.sqrt(len(batch_means_s))
    expected_wait_s = utilization * runtime_s * (1 + runtime_cv**2) / (2 * (1 - utilization))
    assert standard_error_s < 0.03 * expected_wait_s
    assert np.mean(batch_means_s) == pytest.approx(expected_wait_s, abs=3.5 * standard_error_s)


def test_running_job_count_is_poisson_without_queueing():
    """In an M/G/infinity queue, the mean and the variance both equal the offered load."""
    site = make_site(
        make_job_type(name="narrow", load_share=0.25),
        make_job_type(name="wide", nodes=3, runtime_cv=0.8),
        servers=400,
        utilization=0.3,
    )
    counts_by_chunk = []

    flexhall.simulate(
        site,
        UNCAPPED_BID,
        make_constant_signal(),
        hours=300,
        on_step=lambda result: counts_by_chunk.append(result.detail.running_jobs),
    )

    running_counts = np.concatenate(counts_by_chunk[1:])  # the first chunk is the warm-up
    # About 5,000 independent samples: standard errors of 0.3% on a mean and 2% on a variance.
    np.testing.assert_allclose(running_counts.mean(axis=0), [30, 30], rtol=0.01)
    np.testing.assert_allclose(running_counts.var(axis=0), [30, 30], rtol=0.07)
