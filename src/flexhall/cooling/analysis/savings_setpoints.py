"""Tell from the setpoints in effect which hours were under advice, and which setpoints moved."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.analysis.baseline import HourlyMeans
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.observations import compute_jitter_tolerances
from flexhall.cooling.data.readings import ReadingTable
from flexhall.utils.arrays import BoolArray, FloatArray

_USUAL_RANGE_QUANTILES = [0.005, 0.995]
_CLUSTERING_ITERATION_COUNT = 20
_MIN_CHANGED_HOUR_SHARE = 0.1
_MIN_SHIFT_STANDARD_ERRORS = 4  # a strict threshold, because up to 48 setpoints are tested


@dataclass(frozen=True)
class SetpointChanges:
    """How the setpoints since the advice began differ from the operator's own.

    Attributes:
        is_changed: Whether each hour's setpoints differ from the operator's.
        moved_names: The setpoints whose change exceeds jitter and the operator's usual variation.
    """

    is_changed: BoolArray
    moved_names: list[str]


class _UsualSetpoints(NamedTuple):
    """Statistics of the operator's hourly setpoints, each of shape (setpoint_count,)."""

    mean: FloatArray
    std: FloatArray
    low: FloatArray
    high: FloatArray


def find_applied_advice_hours(
    cooling: CoolingConfig, readings: CleanedReadings, advised_changes: ReadingTable
) -> FloatArray:
    """Return the clock hours in which most rows have setpoints that were adopted from an advice.

    A run of constant setpoints is adopted if it equals the last advised change before its start.
    Advice that the operator ignores, or that only repeats the operator's values, does not count.

    Returns:
        Hour numbers: Unix time // 3600.
    """
    if not (len(advised_changes) and cooling.setpoints):
        return np.zeros(0)
    is_known = ~np.isnan(readings.inputs[:, : len(cooling.setpoints)]).all(axis=1)
    times_s = readings.times_s[is_known]
    setpoints = readings.inputs[is_known, : len(cooling.setpoints)]
    tolerances = compute_jitter_tolerances(cooling)
    is_run_start = (np.abs(np.diff(setpoints, axis=0, prepend=np.inf)) > tolerances).any(axis=1)
    run_starts = np.flatnonzero(is_run_start)

    advice_indices = advised_changes.times_s.searchsorted(times_s[run_starts], side="right") - 1
    advised = np.column_stack(list(map(advised_changes.get_column, cooling.setpoint_names)))
    differs = (np.abs(setpoints[run_starts] - advised[advice_indices]) > tolerances).any(axis=1)
    is_adopted_run = (advice_indices >= 0) & ~differs
    is_adopted_row = is_adopted_run[is_run_start.cumsum() - 1]

    hours, hour_indices = np.unique(times_s // 3600, return_inverse=True)
    return hours[2 * np.bincount(hour_indices, is_adopted_row) >= np.bincount(hour_indices)]


def find_fallback_hours(cooling: CoolingConfig, hours: HourlyMeans) -> BoolArray:
    """Mask the hours in which some setpoint is known, and every known one is at its fallback."""
    distances = np.abs(hours.setpoints - [setpoint.fallback for setpoint in cooling.setpoints])
    differs = (distances > compute_jitter_tolerances(cooling)).any(axis=1)
    return hours.has_setpoints & ~differs


def compare_setpoints(
    cooling: CoolingConfig, operator_hours: HourlyMeans, hours: HourlyMeans, is_adopted: BoolArray
) -> SetpointChanges:
    """Compare the setpoints of `hours` with the operator's.

    An hour is changed if it adopted an advice, if a setpoint is outside its usual range, or if
    its setpoints cluster apart from the operator's.

    Args:
        operator_hours: Hours without advice. A setpoint that they lack is taken at its fallback.
        hours: The hours since the advice began.
        is_adopted: Whether each of `hours` has setpoints that were adopted from an advice.
    """
    if not (cooling.setpoints and len(hours.power)):
        return SetpointChanges(np.zeros(len(hours.power), bool), moved_names=[])
    tolerances = np.array(compute_jitter_tolerances(cooling))
    usual = _summarize_usual_setpoints(cooling, operator_hours)
    margins = np.maximum(tolerances, usual.std)
    is_unusual = (hours.setpoints < usual.low - margins) | (hours.setpoints > usual.high + margins)
    offsets = np.nan_to_num(hours.setpoints - usual.mean)
    # Advice to recover may return to the operator's values, which is no change.
    is_usual = (np.abs(offsets) <= tolerances).all(axis=1) | find_fallback_hours(cooling, hours)
    is_adopted = is_adopted & ~is_usual
    is_changed = is_adopted | is_unusual.any(axis=1) | _find_shifted_cluster(offsets / margins)
    if is_changed.mean() < _MIN_CHANGED_HOUR_SHARE:
        return SetpointChanges(is_changed, moved_names=[])

    # The shift is over all hours: the changed ones alone were selected for their offsets.
    shifts = np.abs(offsets.mean(axis=0))
    has_moved = shifts > tolerances * is_changed.mean()
    if is_adopted.sum() < is_changed.sum() / 2:  # too few advice records prove the cause
        standard_errors = [
            _estimate_shift_error(operator_hours, index, hours.day_count)
            for index in range(len(cooling.setpoints))
        ]
        has_moved &= shifts > _MIN_SHIFT_STANDARD_ERRORS * np.array(standard_errors)
    return SetpointChanges(is_changed, np.array(cooling.setpoint_names)[has_moved].tolist())


def _summarize_usual_setpoints(
    cooling: CoolingConfig, operator_hours: HourlyMeans
) -> _UsualSetpoints:
    statistics = []
    for setpoint, column in zip(cooling.setpoints, operator_hours.setpoints.T, strict=True):
        is_known = ~np.isnan(column)
        values = column[is_known] if is_known.any() else np.array([setpoint.fallback])
        low, high = np.quantile(values, _USUAL_RANGE_QUANTILES)
        statistics.append([values.mean(), values.std(), low, high])
    return _UsualSetpoints(*np.transpose(statistics))


def _find_shifted_cluster(offsets: FloatArray) -> BoolArray:
    """Split the rows by k-means with k = 2, with one centroid fixed at the origin.

    Args:
        offsets: Each hour's setpoints minus the operator's mean, in units of their usual
            variation, shape (hour_count, setpoint_count).

    Returns:
        The rows of the free cluster, or none if it is within one unit of the origin.
    """
    centroid = offsets.mean(axis=0)
    for _ in range(_CLUSTERING_ITERATION_COUNT):
        is_shifted = offsets @ centroid >= centroid @ centroid / 2
        centroid = offsets[is_shifted].mean(axis=0)
    return is_shifted & (np.abs(centroid).max() > 1)


def _estimate_shift_error(
    operator_hours: HourlyMeans, setpoint_index: int, later_day_count: int
) -> float:
    """Return the standard error of a setpoint's mean shift, if the operator carried on as before.

    Daily means are modeled as an AR(1) process, so n days have an effective sample size of
    n (1 - r) / (1 + r). The result is infinite if the operator's values are unknown.
    """
    known = operator_hours.select_rows(~np.isnan(operator_hours.setpoints[:, setpoint_index]))
    if not len(known.power):
        return np.inf
    daily_means = known.average_by_day(known.setpoints[:, setpoint_index])
    deviations = daily_means - daily_means.mean()
    if not deviations.any():
        return 0
    correlation = max(deviations[1:] @ deviations[:-1] / (deviations @ deviations), 0)
    day_counts = np.array([len(daily_means), later_day_count])
    effective_counts = np.maximum(day_counts * (1 - correlation) / (1 + correlation), 1)
    return float(deviations.std() * np.sqrt((1 / effective_counts).sum()))
