"""PJM's regulation performance scores. docs/reference/markets.md has the formulas and sources.

Scores are computed per window and returned per tick. Windows are aligned to the start of the
delivery, and no time shift extends past its end.
"""

import numpy as np

from flexhall.bidding.markets.delivery import Delivery
from flexhall.config import MarketRules
from flexhall.utils.arrays import FloatArray, IndexArray
from flexhall.utils.jit import jit_compile

_MAX_DELAY_S = 300
_MIN_SIGNAL_STD = 0.02  # below this, a window's signal is too flat for a correlation
_TICK_TOLERANCE = 1e-6  # absorbs floating-point error when a duration is converted to ticks


def compute_precision_scores(delivery: Delivery, rules: MarketRules) -> FloatArray:
    """Compute the score in force since October 2025.

    Each window scores `1 - mean|response - signal| / (mean|signal| / 2 + 1 / 2)`, and at least 0.

    Returns:
        Shape (tick_count,): the score of the window that contains each tick.
    """
    window_edges = _compute_window_edges(delivery, 60 * rules.window_minutes)
    mean_errors, mean_magnitudes = _compute_window_errors(
        delivery.signal,
        delivery.response,
        window_edges,
        _count_sample_ticks(delivery, rules),
        _count_latency_ticks(delivery, rules),
    )
    scores = np.maximum(1 - mean_errors / (0.5 * mean_magnitudes + 0.5), 0)
    return np.repeat(scores, np.diff(window_edges))


def compute_composite_scores(delivery: Delivery, rules: MarketRules) -> FloatArray:
    """Compute the score in force until September 2025.

    Each hour scores the mean of its correlation, delay and precision scores. An hour in which the
    signal is flat in every window scores its precision alone.

    Returns:
        Shape (tick_count,): the score of the hour that contains each tick.
    """
    signal = delivery.signal
    response = delivery.response
    sample_ticks = _count_sample_ticks(delivery, rules)
    latency_ticks = _count_latency_ticks(delivery, rules)

    hour_edges = _compute_window_edges(delivery, 3600)
    mean_errors, mean_magnitudes = _compute_window_errors(
        signal, response, hour_edges, sample_ticks, latency_ticks
    )
    precision = np.maximum(1 - mean_errors / np.maximum(mean_magnitudes, 1e-9), 0)

    window_edges = np.union1d(
        _compute_window_edges(delivery, 60 * rules.window_minutes), hour_edges
    )
    max_delay_ticks = round(_MAX_DELAY_S / delivery.period_s)
    window_scores = _maximize_correlation_plus_delay(
        signal, response, window_edges, sample_ticks, latency_ticks, max_delay_ticks
    )

    hour_indices = hour_edges.searchsorted(window_edges[:-1], "right") - 1
    scored_ticks = np.diff(window_edges) * ~np.isnan(window_scores)
    hourly_totals = np.bincount(hour_indices, scored_ticks * np.nan_to_num(window_scores))
    hourly_ticks = np.bincount(hour_indices, scored_ticks)
    correlation_plus_delay = np.where(
        hourly_ticks > 0, hourly_totals / np.maximum(hourly_ticks, 1), 2 * precision
    )
    return np.repeat((correlation_plus_delay + precision) / 3, np.diff(hour_edges))


def _compute_window_edges(delivery: Delivery, window_s: float) -> IndexArray:
    """Return the first tick of each window, followed by the delivery's tick count."""
    tick_count = len(delivery.signal)
    window_ticks = max(window_s / delivery.period_s, 1)
    first_ticks = np.ceil(np.arange(0, tick_count, window_ticks) - _TICK_TOLERANCE)
    return np.unique(np.append(first_ticks, tick_count).astype(np.intp))


def _count_sample_ticks(delivery: Delivery, rules: MarketRules) -> int:
    """Return the number of ticks between two scored samples."""
    return max(round(rules.sample_s / delivery.period_s), 1)


def _count_latency_ticks(delivery: Delivery, rules: MarketRules) -> int:
    """Return the number of ticks by which a response may lag without a penalty."""
    return int(rules.latency_s / delivery.period_s + _TICK_TOLERANCE)


@jit_compile
def _compute_window_errors(
    signal: FloatArray,
    response: FloatArray,
    window_edges: IndexArray,
    sample_ticks: int,
    latency_ticks: int,
) -> tuple[FloatArray, FloatArray]:
    """Return each window's mean absolute error and mean absolute signal.

    The error is minimized over response shifts from 0 to `latency_ticks`.
    """
    window_count = len(window_edges) - 1
    mean_errors = np.full(window_count, np.inf)
    mean_magnitudes = np.empty(window_count)
    for window in range(window_count):
        start = window_edges[window]
        stop = window_edges[window + 1]
        mean_magnitudes[window] = np.abs(signal[start:stop:sample_ticks]).mean()
        for shift in range(latency_ticks + 1):
            total_error = 0.0
            sample_count = 0.0
            for tick in range(start, min(stop, len(signal) - shift), sample_ticks):
                total_error += abs(response[tick + shift] - signal[tick])
                sample_count += 1
            if sample_count:
                mean_errors[window] = min(mean_errors[window], total_error / sample_count)
    return mean_errors, mean_magnitudes


@jit_compile
def _maximize_correlation_plus_delay(
    signal: FloatArray,
    response: FloatArray,
    window_edges: IndexArray,
    sample_ticks: int,
    latency_ticks: int,
    max_delay_ticks: int,
) -> FloatArray:
    """Return each window's highest sum of correlation and delay score over response shifts.

    The result is NaN for a window whose signal is flat.
    """
    best_scores = np.full(len(window_edges) - 1, np.nan)
    for window in range(len(best_scores)):
        start = window_edges[window]
        stop = window_edges[window + 1]
        if signal[start:stop:sample_ticks].std() < _MIN_SIGNAL_STD:
            continue
        best_scores[window] = 0
        for shift in range(max_delay_ticks + 1):
            delay_score = 1 - max(shift - latency_ticks, 0) / max(max_delay_ticks, 1)
            if 1 + delay_score <= best_scores[window]:
                break  # even a perfect correlation cannot improve on the best score
            overlap_stop = min(stop, len(signal) - shift)
            if 2 * (overlap_stop - start) < stop - start:
                break  # less than half of the shifted window lies within the delivery
            if shift <= latency_ticks or shift % sample_ticks == 0:
                correlation = _compute_pearson_correlation(
                    signal[start:overlap_stop:sample_ticks],
                    response[start + shift : overlap_stop + shift : sample_ticks],
                )
                best_scores[window] = max(best_scores[window], correlation + delay_score)
    return best_scores


@jit_compile
def _compute_pearson_correlation(x: FloatArray, y: FloatArray) -> float:
    """Return the correlation coefficient, or 0 if either series is constant."""
    mean_x = x.mean()
    mean_y = y.mean()
    sum_xx = 0.0
    sum_yy = 0.0
    sum_xy = 0.0
    for index in range(len(x)):
        dx = x[index] - mean_x
        dy = y[index] - mean_y
        sum_xx += dx * dx
        sum_yy += dy * dy
        sum_xy += dx * dy
    return sum_xy / np.sqrt(sum_xx * sum_yy) if min(sum_xx, sum_yy) > 1e-18 else 0.0
