"""Resample the points of a log onto shared times."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from flexhall.config import CoolingConfig
from flexhall.cooling.data.readings import ReadingSeries, ReadingTable
from flexhall.utils.arrays import FloatArray, subsample_values

_MAX_SCAN_DURATION_MS = 60_000  # the time that a logger may take to poll all of its points
_MIN_SENSOR_HOLD_MS = 30 * 60_000
_MAX_SENSOR_HOLD_MS = 6 * 3_600_000
_PERIOD_SAMPLE_COUNT = 5000


def align_readings(
    cooling: CoolingConfig,
    reading_counts: Mapping[str, int],
    read_series: Callable[[str], ReadingSeries],
) -> ReadingTable:
    """Join points on time, with a zero-order hold whose length depends on the type of point.

    There is one row for each power reading, and one for each reading of the most frequent
    constraint sensor in between. A setpoint holds indefinitely, a sensor or context variable
    holds until it is stale, and power is not held.

    Args:
        reading_counts: The number of readings of each point, in the order of the output columns.
        read_series: Loads one point, so that only one raw series is in memory at a time.
    """
    reference_names = _select_reference_points(cooling, reading_counts)
    if not reference_names:
        return ReadingTable(np.zeros(0), {})
    times_ms, tolerance_ms = _merge_time_axes(
        primary_ms=read_series(reference_names[0]).times_ms,
        secondary_ms=read_series(reference_names[-1]).times_ms,
    )

    columns = {}
    for name in reading_counts:
        series = read_series(name)
        if name in cooling.setpoint_names:
            hold_ms = np.inf
        elif name == cooling.power_column_names[0]:
            hold_ms = tolerance_ms  # held power would be attributed to later setpoints
        else:
            period_ms = _estimate_period_ms(series.times_ms)
            hold_ms = np.clip(0.99 * period_ms, _MIN_SENSOR_HOLD_MS, _MAX_SENSOR_HOLD_MS)
        columns[name] = _resample_series(series, times_ms, hold_ms, tolerance_ms)
    return ReadingTable(times_ms / 1000, columns)


def _select_reference_points(
    cooling: CoolingConfig, reading_counts: Mapping[str, int]
) -> list[str]:
    """Return the power meter and the most frequent sensor, omitting either that is absent."""
    non_sensor_names = {*cooling.input_names, *cooling.power_column_names}
    sensor_names = [name for name in reading_counts if name not in non_sensor_names]
    reference_names = sorted(sensor_names, key=reading_counts.__getitem__)[-1:]
    if cooling.power_column_names[0] in reading_counts:
        reference_names.insert(0, cooling.power_column_names[0])
    return reference_names


def _merge_time_axes(
    primary_ms: NDArray[np.int64], secondary_ms: NDArray[np.int64]
) -> tuple[NDArray[np.int64], float]:
    """Add the secondary times that match no primary time, and return the matching tolerance."""
    period_ms = min(_estimate_period_ms(primary_ms), _estimate_period_ms(secondary_ms))
    tolerance_ms = min(_MAX_SCAN_DURATION_MS, 0.49 * period_ms)
    primary = ReadingSeries(primary_ms, np.zeros(len(primary_ms)))
    is_unmatched = np.isnan(_resample_series(primary, secondary_ms, tolerance_ms, tolerance_ms))
    return np.union1d(primary_ms, secondary_ms[is_unmatched]), tolerance_ms


def _estimate_period_ms(times_ms: NDArray[np.int64]) -> float:
    intervals_ms = np.diff(times_ms)
    if not len(intervals_ms):
        return _MAX_SCAN_DURATION_MS
    return float(np.median(subsample_values(intervals_ms, _PERIOD_SAMPLE_COUNT)))


def _resample_series(
    series: ReadingSeries, times_ms: NDArray[np.int64], hold_ms: float, tolerance_ms: float
) -> FloatArray:
    """Take the nearest reading within `tolerance_ms`, else the previous one within `hold_ms`."""
    if np.array_equal(series.times_ms, times_ms):
        return series.values
    previous_indices = np.searchsorted(series.times_ms, times_ms, side="right") - 1
    next_indices = previous_indices + 1
    # Pad the arrays, so that the out-of-range indices len(series) and -1 match no reading.
    padded_times_ms = np.concatenate([series.times_ms, [np.inf, -np.inf]])
    padded_values = np.append(series.values, np.nan)

    age_ms = times_ms - padded_times_ms[previous_indices]
    lead_ms = padded_times_ms[next_indices] - times_ms
    is_next_nearer = (lead_ms <= tolerance_ms) & (lead_ms < age_ms)
    held_values = np.where(age_ms <= hold_ms, padded_values[previous_indices], np.nan)
    return np.where(is_next_nearer, padded_values[next_indices], held_values)
