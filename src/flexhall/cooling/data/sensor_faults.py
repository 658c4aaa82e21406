"""Detect invalid readings and stuck sensors. The rules are in docs/reference/plant-logs.md."""

import numpy as np

from flexhall.config import Limit
from flexhall.cooling.data.limit_bounds import compute_guard_band
from flexhall.utils.arrays import BoolArray, FloatArray, subsample_values
from flexhall.utils.datetimes import DAY_S

_MAX_NEGATIVE_SENTINEL = -40  # a disconnected temperature probe reads -40 or lower
_MAX_UNAMBIGUOUS_SENTINEL = -100  # lower values are invalid, whatever the other readings
_ZERO_CELSIUS_IN_FAHRENHEIT = 32
_MIN_DISTINCT_VALUE_COUNT = 10
_MIN_OVERFLOW_VALUE = 200
_DISTRIBUTION_SAMPLE_COUNT = 100_000

_MIN_STUCK_REPEAT_COUNT = 3
_MIN_TIMED_REPEAT_COUNT = 12  # a shorter run of equal values may only span a gap in the log
_ALWAYS_STUCK_DAYS = 7
_SMALL_CHANGE_RESOLUTIONS = 3
_LARGE_CHANGE_RESOLUTIONS = 10


def detect_sentinel_values(values: FloatArray, low: float, high: float, margin: float) -> BoolArray:
    """Mask the values that a logger writes in the absence of a reading.

    These are 0 or a very negative number, if over `margin` below the normal range
    [`low`, `high`], and overflows far above that range.
    """
    is_candidate = (values == 0) | (values <= _MAX_NEGATIVE_SENTINEL)
    is_overflow = values > high + 100 * max(margin, abs(high))
    return (is_candidate & (values < low - margin)) | is_overflow


def detect_dropouts(values: FloatArray) -> BoolArray:
    """Mask the sentinel values of a point whose normal range must be estimated from `values`.

    0 is a valid reading, for example of the weather, if other readings come near it.
    """
    normal_values = np.unique(values[(values != 0) & (values > _MAX_NEGATIVE_SENTINEL)])
    if len(normal_values) < _MIN_DISTINCT_VALUE_COUNT:
        return values <= _MAX_UNAMBIGUOUS_SENTINEL
    low, high = np.quantile(normal_values, [0.01, 0.99], method="nearest")
    return detect_sentinel_values(values, low, high, margin=(high - low) / 2)


def detect_faulty_readings(limit: Limit, times_s: FloatArray, readings: FloatArray) -> BoolArray:
    """Mask the implausible or stuck readings of one limit's sensors.

    A reading that is near or past the limit is accepted, unless it is a sentinel value.
    `readings` and the mask have shape (sensor_count, row_count), with the rows sorted by time.
    """
    if limit.min is None and limit.max is not None and limit.max <= 1:
        # An alarm point correctly reads 0 for years.
        return readings <= min(_MAX_NEGATIVE_SENTINEL, 2 * limit.max)

    low = -np.inf if limit.min is None else limit.min + compute_guard_band(limit.min)
    high = np.inf if limit.max is None else limit.max - compute_guard_band(limit.max)
    is_faulty = _detect_implausible_readings(limit, readings)
    is_valid = ~is_faulty & ~np.isnan(readings)
    valid_counts = is_valid.sum(axis=0)
    valid_sums = readings.sum(axis=0, where=is_valid)
    for sensor_index, valid_mask in enumerate(is_valid):
        values = readings[sensor_index][valid_mask]
        peer_means = (valid_sums[valid_mask] - values) / np.maximum(valid_counts[valid_mask] - 1, 1)
        is_stuck = _detect_stuck_readings(times_s[valid_mask], values, peer_means)
        is_faulty[sensor_index][valid_mask] = is_stuck & (low <= values) & (values <= high)
    return is_faulty


def _detect_implausible_readings(limit: Limit, readings: FloatArray) -> BoolArray:
    """Mask overflows, and readings under half the median if almost none lie just above that.

    Under a limit with no `max`, such as on a pressure, 0 may be the violation, so it is accepted.
    """
    if limit.max is None or limit.max <= 0:
        return readings <= min(_MAX_NEGATIVE_SENTINEL, 2 * (limit.min or limit.max or 0))
    overflow_threshold = max(4 * limit.max, _MIN_OVERFLOW_VALUE)
    sample = subsample_values(readings.ravel(), _DISTRIBUTION_SAMPLE_COUNT)
    sample = sample[(sample > 0) & (sample < overflow_threshold)]
    median = min(np.median(sample), limit.max) if len(sample) else limit.max

    near_half_count = np.sum((sample > 0.5 * median) & (sample < 0.6 * median))
    has_low_tail = near_half_count > 0.01 * len(sample)
    is_too_low = readings < (_MAX_NEGATIVE_SENTINEL + 1 if has_low_tail else 0.5 * median)
    if limit.min is not None:
        is_too_low &= (readings <= 0) | (readings == _ZERO_CELSIUS_IN_FAHRENHEIT)
    return is_too_low | (readings > overflow_threshold)


def _detect_stuck_readings(
    times_s: FloatArray, values: FloatArray, peer_means: FloatArray
) -> BoolArray:
    """Mask the runs of identical values during which the sensor should have changed.

    A run is stuck if the other sensors change much, if they change slightly and it lasts a day,
    or if it lasts a week.

    Args:
        values: One sensor's readings, with no NaN.
        peer_means: The mean of the limit's other sensors in each row.
    """
    changes = np.abs(np.diff(values))
    run_edges = np.flatnonzero(np.diff(changes == 0, prepend=False, append=False))
    run_starts, run_ends = run_edges.reshape(-1, 2).T
    is_long_run = run_ends - run_starts >= _MIN_STUCK_REPEAT_COUNT
    first_indices = run_starts[is_long_run]
    last_indices = run_ends[is_long_run]
    if not len(first_indices):
        return np.zeros(len(values), bool)

    # Every second interval between these boundaries is a run. The others are the gaps.
    boundaries = np.column_stack([first_indices, last_indices + 1]).ravel()
    padded_means = np.append(peer_means, 0)
    peer_maxima = np.maximum.reduceat(padded_means, boundaries)[::2]
    peer_minima = np.minimum.reduceat(padded_means, boundaries)[::2]
    peer_ranges = peer_maxima - peer_minima
    durations_days = np.where(
        last_indices - first_indices >= _MIN_TIMED_REPEAT_COUNT,
        (times_s[last_indices] - times_s[first_indices]) / DAY_S,
        0,
    )
    resolution = changes[changes > 0].min() if changes.any() else 1e-9
    is_stuck_run = (
        (durations_days >= _ALWAYS_STUCK_DAYS)
        | ((durations_days >= 1) & (peer_ranges > _SMALL_CHANGE_RESOLUTIONS * resolution))
        | (peer_ranges > max(_LARGE_CHANGE_RESOLUTIONS * resolution, peer_means.std()))
    )

    # Expand the runs to rows with a difference array.
    differences = np.zeros(len(values) + 1, np.int8)
    differences[first_indices[is_stuck_run]] += 1
    differences[last_indices[is_stuck_run] + 1] -= 1
    return differences.cumsum()[:-1] > 0
