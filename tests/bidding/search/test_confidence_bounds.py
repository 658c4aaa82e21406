import numpy as np
import pytest
from scipy import stats

from flexhall.bidding.search.confidence_bounds import (
    compute_wilson_bound,
    estimate_share_by_batch_means,
)


def test_batch_means_match_scipy_standard_error():
    batch_hours = np.full(12, 3.0)
    missed_hours = np.random.default_rng(0).uniform(0, 1, 12)

    share, hourly_std = estimate_share_by_batch_means(missed_hours, batch_hours, batch_hours)

    assert share == pytest.approx(missed_hours.mean() / 3)
    assert hourly_std / np.sqrt(36) == pytest.approx(stats.sem(missed_hours / 3))


def test_wilson_bound_matches_scipy():
    interval = stats.binomtest(3, 200, alternative="less").proportion_ci(0.99, "wilson")

    assert compute_wilson_bound(3, 200) == pytest.approx(interval.high)
