"""The 95% confidence interval of a saving."""

import numpy as np
from scipy.special import stdtrit

from flexhall.cooling.advisor.advice import Estimate
from flexhall.cooling.analysis.baseline import (
    HourlyMeans,
    build_design_matrix,
    compute_holdout_residuals,
    fit_coefficients,
)
from flexhall.utils.arrays import FloatArray

_RESAMPLE_COUNT = 2000
_NORMAL_QUANTILE_975 = 1.96


def estimate_saving_share(
    baseline_hours: HourlyMeans,
    advised_hours: HourlyMeans,
    predicted_power: FloatArray,
    drift_share: float,
) -> Estimate:
    """Estimate the saving by a block bootstrap over the days of both periods.

    Whole days are resampled because the hours of a day are correlated. A bootstrap of few days
    underestimates the variance, so the interval uses Student's t and Bessel's correction.

    Args:
        predicted_power: The baseline's prediction for each of `advised_hours`.
        drift_share: The result of `estimate_drift_share`, which sets the interval's minimum width.
    """
    rng = np.random.default_rng(0)
    baseline_weights = _sample_day_weights(baseline_hours.day_count, rng)
    advised_weights = _sample_day_weights(advised_hours.day_count, rng)
    design = build_design_matrix(baseline_hours, advised_hours.context)
    resampled_terms = advised_weights @ advised_hours.sum_by_day(design)
    resampled_coefficients = fit_coefficients(baseline_hours, baseline_weights)
    resampled_prediction = (resampled_coefficients * resampled_terms).sum(axis=1)
    resampled_power = advised_weights @ advised_hours.sum_by_day(advised_hours.power)
    resampled_shares = 1 - resampled_power / resampled_prediction

    share = float(1 - advised_hours.power.sum() / predicted_power.sum())
    day_count = min(baseline_hours.day_count, advised_hours.day_count)
    t_quantile = stdtrit(day_count - 1, 0.975)
    half_width = float(t_quantile * resampled_shares.std() * np.sqrt(day_count / (day_count - 1)))
    half_width = max(half_width, _NORMAL_QUANTILE_975 * drift_share * (1 - share))
    return Estimate(share, share - half_width, share + half_width)


def estimate_drift_share(baseline_hours: HourlyMeans, day_count: int) -> float:
    """Return the RMS spurious saving over baseline windows of `day_count` consecutive days.

    The window is at most a quarter of the baseline period.
    """
    window = np.ones(min(day_count, baseline_hours.day_count // 4))
    daily_residuals = baseline_hours.sum_by_day(compute_holdout_residuals(baseline_hours))
    window_residuals = np.convolve(daily_residuals, window, "valid")
    window_power = np.convolve(baseline_hours.sum_by_day(baseline_hours.power), window, "valid")
    return float(np.sqrt(np.mean((window_residuals / window_power) ** 2)))


def _sample_day_weights(day_count: int, rng: np.random.Generator) -> FloatArray:
    """Return how often each resample draws each day, shape (resample_count, day_count)."""
    probabilities = np.full(day_count, 1 / day_count)
    return rng.multinomial(day_count, probabilities, _RESAMPLE_COUNT).astype(float)
