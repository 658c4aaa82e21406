"""Evaluate live readings: stale points, constraint violations and the outcome of a trial."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.data.limit_bounds import LimitBound, list_limit_bounds
from flexhall.cooling.data.observations import compute_jitter_tolerances
from flexhall.cooling.data.readings import LatestReading, ReadingSeries
from flexhall.utils.datetimes import DAY_S

LatestReadings: TypeAlias = Mapping[str, LatestReading]  # by point name

_SENSOR_REMOVAL_TIMEOUT_MS = 1000 * DAY_S


def list_fresh_sensors(
    cooling: CoolingConfig, latest: LatestReadings, since_ms: float
) -> list[str]:
    """List the constraint sensors that have a reading at or after `since_ms`."""
    return [
        name
        for name, (time_ms, _) in latest.items()
        if time_ms >= since_ms
        and name not in cooling.input_names
        and any(limit.matches_sensor(name) for limit in cooling.limits)
    ]


def list_stale_points(
    cooling: CoolingConfig, latest: LatestReadings, now_ms: int, stale_ms: float
) -> list[str]:
    """List the required points with no reading in the last `stale_ms`, and limits with no sensor.

    A setpoint holds its last value, so it is stale only if it has never reported. A sensor that
    has been stale for a day counts as removed.
    """
    removal_cutoff_ms = now_ms - _SENSOR_REMOVAL_TIMEOUT_MS - stale_ms
    sensor_names = list_fresh_sensors(cooling, latest, removal_cutoff_ms)
    last_times_ms = {name: time_ms for name, (time_ms, _) in latest.items()}
    required_names = dict.fromkeys([*cooling.power_column_names, *cooling.context, *sensor_names])

    stale_names = [
        name for name in required_names if last_times_ms.get(name, 0) < now_ms - stale_ms
    ]
    missing_setpoints = [name for name in cooling.setpoint_names if name not in latest]
    unmonitored_limits = [
        ", ".join(limit.sensor_patterns)
        for limit in cooling.limits
        if not any(map(limit.matches_sensor, sensor_names))
    ]
    return stale_names + missing_setpoints + unmonitored_limits


def find_last_change_ms(cooling: CoolingConfig, read_series: Callable[[str], ReadingSeries]) -> int:
    """Return the time of the last setpoint change that `read_series` shows, or 0 if none."""
    last_change_ms = 0
    tolerances = compute_jitter_tolerances(cooling)
    for name, tolerance in zip(cooling.setpoint_names, tolerances, strict=True):
        series = read_series(name)
        differing_indices = np.flatnonzero(np.abs(series.values - series.values[-1:]) > tolerance)
        if len(differing_indices):
            last_change_ms = max(last_change_ms, int(series.times_ms[differing_indices[-1] + 1]))
    return last_change_ms


def build_trial(
    cooling: CoolingConfig,
    latest: LatestReadings,
    sensor_names: list[str],
    read_series: Callable[[str], ReadingSeries],
    settled_ms: float,
) -> dict[str, float]:
    """Summarize the readings under the current setpoints as a trial.

    Args:
        latest: The latest reading of every input and of each of `sensor_names`.
        read_series: Returns a point's readings under the current setpoints.
        settled_ms: The time from which the plant is settled.

    Returns:
        The current setpoints, the settled medians of the context and the meters, and each
        sensor's worst reading. A meter with no settled reading is omitted.
    """
    latest_values = {name: value for name, (_, value) in latest.items()}
    trial = {name: latest_values[name] for name in (*cooling.input_names, *sensor_names)}
    for name in (*cooling.context, *cooling.power_column_names):
        settled = read_series(name).select_since(settled_ms)
        if len(settled):
            trial[name] = float(np.median(settled.values))  # a dropout would bias a mean
    bounds = list_limit_bounds(cooling)
    for name in sensor_names:
        sensor_bounds = [bound for bound in bounds if bound.limit.matches_sensor(name)]
        trial[name] = _find_worst_reading(read_series(name), trial[name], sensor_bounds, settled_ms)
    return trial


def _find_worst_reading(
    series: ReadingSeries, latest_value: float, bounds: list[LimitBound], settled_ms: float
) -> float:
    """Return the reading that is furthest beyond, or else nearest to, any of `bounds`."""
    transient_values = series.values[series.times_ms < settled_ms]
    settled_values = series.values[series.times_ms >= settled_ms]
    candidates = []
    for bound in bounds:
        # A transient that is no worse than its first reading is due to the previous setpoints.
        is_worsening = bound.sign * (transient_values - transient_values[:1]) > 0
        values = np.array([*transient_values[is_worsening], *settled_values, latest_value])
        peak_level = (bound.sign * values).max()
        candidates.append((peak_level - bound.ceiling, float(bound.sign * peak_level)))
    _, worst_reading = max(candidates)
    return worst_reading
