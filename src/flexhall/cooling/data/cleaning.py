"""Remove invalid readings from a table, and reduce each limit's sensors to the worst one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig, Limit
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.data.sensor_faults import (
    detect_dropouts,
    detect_faulty_readings,
    detect_sentinel_values,
)
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray, subsample_values
from flexhall.utils.text import format_list

# Power thresholds, relative to the 90th percentile of the positive power readings.
_MAX_OFF_POWER_RATIO = 0.05
_MAX_VALID_POWER_RATIO = 100

_OFFSET_QUANTILES = [0.1, 0.5, 0.9]
_QUANTILE_SAMPLE_COUNT = 5000


@dataclass(frozen=True)
class CleanedReadings:
    """The valid readings of a table, with NaN for the others.

    Attributes:
        times_s: Unix time, shape (row_count,).
        inputs: Setpoints, then context, shape (row_count, input_count).
        power: Net power, shape (row_count,). NaN while the plant is off.
        is_off: Whether the plant is off, shape (row_count,).
        worst_levels: Level (see `LimitBound`) of the worst valid sensor, shape
            (row_count, bound_count).
        adjusted_levels: `worst_levels`, raised where a typically worse sensor has no valid reading.
        worst_sensor_indices: Index into `point_names` of the sensor behind each worst level.
        point_names: The table's column names.
        invalid_row_counts: The number of rejected readings of each point that has any.
        unmonitored_sensors: Constraint sensors with no valid reading in the table's last row.
    """

    times_s: FloatArray
    inputs: FloatArray
    power: FloatArray
    is_off: BoolArray
    worst_levels: FloatArray
    adjusted_levels: FloatArray
    worst_sensor_indices: IndexArray
    point_names: list[str]
    invalid_row_counts: dict[str, int]
    unmonitored_sensors: list[str]

    def select_rows(self, mask: BoolArray) -> "CleanedReadings":
        return replace(
            self,
            times_s=self.times_s[mask],
            inputs=self.inputs[mask],
            power=self.power[mask],
            is_off=self.is_off[mask],
            worst_levels=self.worst_levels[mask],
            adjusted_levels=self.adjusted_levels[mask],
            worst_sensor_indices=self.worst_sensor_indices[mask],
        )


class _WorstLevels(NamedTuple):
    """The worst of a group of sensors in each row."""

    levels: FloatArray
    adjusted_levels: FloatArray
    sensor_indices: IndexArray


def clean_readings(cooling: CoolingConfig, table: ReadingTable) -> CleanedReadings:
    """Mask invalid readings, and find each limit's worst sensor, in a table sorted by time."""
    cleaner = _ColumnCleaner(cooling, table)
    inputs = cleaner.clean_inputs()
    power, is_off = cleaner.clean_power()

    point_names = list(table.columns)
    bounds = list_limit_bounds(cooling)
    worst_levels = np.full((len(table), len(bounds)), np.nan)
    adjusted_levels = worst_levels.copy()
    worst_sensor_indices = np.zeros(worst_levels.shape, np.intp)
    unmonitored_sensors = []
    for limit in cooling.limits:
        point_indices = np.flatnonzero(
            [limit.matches_sensor(name) and name not in cooling.input_names for name in point_names]
        )
        if not (len(point_indices) and len(table)):
            continue
        readings = cleaner.clean_sensors(limit, [point_names[index] for index in point_indices])
        unmonitored_sensors += [
            point_names[index] for index in point_indices[np.isnan(readings[:, -1])]
        ]
        for bound_index, bound in enumerate(bounds):
            if bound.limit is limit:
                worst = _find_worst_levels(readings, bound.sign)
                worst_levels[:, bound_index] = worst.levels
                adjusted_levels[:, bound_index] = worst.adjusted_levels
                worst_sensor_indices[:, bound_index] = point_indices[worst.sensor_indices]

    return CleanedReadings(
        times_s=table.times_s,
        inputs=inputs,
        power=power,
        is_off=is_off,
        worst_levels=worst_levels,
        adjusted_levels=adjusted_levels,
        worst_sensor_indices=worst_sensor_indices,
        point_names=point_names,
        invalid_row_counts=cleaner.invalid_row_counts,
        unmonitored_sensors=list(dict.fromkeys(unmonitored_sensors)),
    )


def format_unmonitored_note(sensor_names: Sequence[str]) -> Diagnostic:
    return Diagnostic(
        "unmonitored_sensors",
        "Unmonitored sensors (invalid, stuck or missing): "
        f"{format_list(sensor_names, max_count=20)}.",
        sensors=list(sensor_names),
    )


class _ColumnCleaner:
    """Return a table's columns with NaN for invalid readings, and count those readings."""

    def __init__(self, cooling: CoolingConfig, table: ReadingTable) -> None:
        self._cooling = cooling
        self._table = table
        self.invalid_row_counts: dict[str, int] = {}

    def clean_inputs(self) -> FloatArray:
        """Return the setpoints and the context, shape (row_count, input_count)."""
        inputs = np.empty((len(self._table), len(self._cooling.input_names)))
        for index, setpoint in enumerate(self._cooling.setpoints):
            is_invalid = detect_sentinel_values(
                self._table.get_column(setpoint.name),
                setpoint.low,
                setpoint.high,
                margin=setpoint.high - setpoint.low,
            )
            inputs[:, index] = self._mask_column(setpoint.name, is_invalid)
        for index, name in enumerate(self._cooling.context, start=len(self._cooling.setpoints)):
            inputs[:, index] = self._mask_dropouts(name)
        return inputs

    def clean_power(self) -> tuple[FloatArray, BoolArray]:
        """Return the total meter minus any submeters, and whether the plant is off in each row."""
        total_name, *submeter_names = self._cooling.power_column_names
        power = self._table.get_column(total_name) - sum(map(self._mask_dropouts, submeter_names))
        positive_power = power[power > 0]
        reference_power = (
            np.quantile(positive_power, 0.9, method="lower") if len(positive_power) else 0
        )
        is_off = power <= _MAX_OFF_POWER_RATIO * reference_power
        is_overflow = power > _MAX_VALID_POWER_RATIO * reference_power
        return np.where(is_off | is_overflow, np.nan, power), is_off

    def clean_sensors(self, limit: Limit, sensor_names: list[str]) -> FloatArray:
        """Return the readings of one limit's sensors, shape (sensor_count, row_count)."""
        readings = np.stack([self._table.columns[name] for name in sensor_names])
        is_faulty = detect_faulty_readings(limit, self._table.times_s, readings)
        for index, name in enumerate(sensor_names):
            readings[index] = self._mask_column(name, is_faulty[index])
        return readings

    def _mask_dropouts(self, name: str) -> FloatArray:
        return self._mask_column(name, detect_dropouts(self._table.get_column(name)))

    def _mask_column(self, name: str, is_invalid: BoolArray) -> FloatArray:
        if is_invalid.any():
            self.invalid_row_counts[name] = int(is_invalid.sum())
        return np.where(is_invalid, np.nan, self._table.get_column(name))


def _find_worst_levels(readings: FloatArray, sign: int) -> _WorstLevels:
    """Find the worst sensor of each row, and adjust its level for the sensors that are missing.

    The adjustment is the amount by which the typically worst sensor exceeds the typically worst
    of the row's valid sensors, at a low, the median or a high quantile, whichever is largest.
    Without it, a failure of the hottest rack's sensor would look like a drop in temperature.

    Args:
        readings: Shape (sensor_count, row_count), with NaN for an invalid reading.
        sign: The bound's sign, which converts readings to levels.
    """
    row_count = readings.shape[1]
    worst_levels = np.full(row_count, -np.inf)
    sensor_indices = np.zeros(row_count, np.intp)
    max_quantiles = np.full((len(_OFFSET_QUANTILES), 1), -np.inf)
    max_valid_quantiles = np.full((len(_OFFSET_QUANTILES), row_count), -np.inf)
    for sensor_index, values in enumerate(readings):
        is_valid = ~np.isnan(values)
        if not is_valid.any():
            continue
        levels = sign * values
        sensor_indices[levels > worst_levels] = sensor_index
        worst_levels = np.fmax(worst_levels, levels)
        sample = subsample_values(levels[is_valid], _QUANTILE_SAMPLE_COUNT)
        quantiles = np.quantile(sample, _OFFSET_QUANTILES)[:, None]
        max_quantiles = np.maximum(max_quantiles, quantiles)
        np.maximum(max_valid_quantiles, quantiles, out=max_valid_quantiles, where=is_valid)

    has_reading = np.isfinite(worst_levels)
    offsets = np.zeros_like(max_valid_quantiles)
    np.subtract(max_quantiles, max_valid_quantiles, out=offsets, where=has_reading)
    worst_levels[~has_reading] = np.nan
    return _WorstLevels(worst_levels, worst_levels + offsets.max(axis=0), sensor_indices)
