"""Confidence bounds for shares that are measured in a simulation."""

import numpy as np
from scipy.special import ndtri, stdtrit

from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.utils.arrays import FloatArray

CONFIDENCE = 0.99
_SAVING_INTERVAL_QUANTILE = 0.975


def estimate_share_by_batch_means(
    numerators: FloatArray, denominators: FloatArray, batch_hours: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Estimate a ratio of sums and its standard deviation by the method of batch means.

    Late jobs and missed ticks come in bursts, so the variance is taken between batches, which are
    long enough to be nearly independent.

    Args:
        numerators: Shape (batch_count,) or (batch_count, share_count).
        denominators: The same shape.
        batch_hours: Shape (batch_count,).

    Returns:
        The pooled share, and the standard deviation of that share over one hour.
    """
    batch_count = len(batch_hours)
    total = np.maximum(denominators.sum(axis=0), 1e-12)
    share = numerators.sum(axis=0) / total
    squared_residuals = ((numerators - share * denominators) ** 2).sum(axis=0)
    variance = squared_residuals * batch_count / max(batch_count - 1, 1)
    return share, np.sqrt(variance * batch_hours.sum()) / total


def compute_prediction_bound(
    numerators: FloatArray,
    denominators: FloatArray,
    batch_hours: FloatArray,
    independent_hours: float,
    prediction_hours: float,
) -> FloatArray:
    """Return a one-sided Student's t bound for a share over a new period of `prediction_hours`.

    The arrays are those of `estimate_share_by_batch_means`. Only `independent_hours` of the
    simulated hours count as independent data.
    """
    share, hourly_std = estimate_share_by_batch_means(numerators, denominators, batch_hours)
    independent_batch_count = max(independent_hours / batch_hours.mean(), 2)
    quantile = stdtrit(independent_batch_count - 1, CONFIDENCE)
    return share + quantile * np.sqrt(1 / prediction_hours + 1 / independent_hours) * hourly_std


def compute_wilson_bound(event_count: FloatArray, sample_count: FloatArray) -> FloatArray:
    """Return the upper Wilson score bound, which stays above zero when no event was observed."""
    z = ndtri(CONFIDENCE)
    sample_count = np.maximum(sample_count, 1e-9)
    half_width = z * np.sqrt(event_count * (1 - event_count / sample_count) + z**2 / 4)
    return (event_count + z**2 / 2 + half_width) / (sample_count + z**2)


def compute_saving_interval(metrics: MetricsTable) -> tuple[float, float]:
    """Return a two-sided 95% confidence interval for the mean saving share."""
    if not metrics.baseline_usd.any():  # free energy; `saving_share` is then 0 by definition
        return 0.0, 0.0
    share, hourly_std = estimate_share_by_batch_means(
        metrics.baseline_usd - metrics.cost_usd, np.abs(metrics.baseline_usd), metrics.hours
    )
    quantile = stdtrit(len(metrics.hours) - 1, _SAVING_INTERVAL_QUANTILE)
    half_width = quantile * hourly_std / np.sqrt(metrics.total_hours)
    return float(share - half_width), float(share + half_width)
