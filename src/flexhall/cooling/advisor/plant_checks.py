"""Checks on a plant's latest readings and its history. Each returns a `Diagnostic` per finding."""

from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import LogSummary, count_fallback_violations
from flexhall.cooling.advisor.regions import ON_THRESHOLD, list_switch_indices
from flexhall.cooling.data.cleaning import CleanedReadings, format_unmonitored_note
from flexhall.cooling.data.limit_bounds import LimitBound, list_limit_bounds
from flexhall.cooling.data.observations import Observations
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.text import format_count, format_list, format_number

_MAX_READING_AGE_DAYS = 2
_MAX_FALLBACK_VIOLATION_SHARE = 0.01  # of the hours and trials at the fallback
_MIN_CONTEXT_READINGS = 10  # with fewer, a context variable has no known range
_CONTEXT_RANGE_TOLERANCE = 0.1  # share of the logged range


class _WorstReading(NamedTuple):
    bound_index: int
    bound: LimitBound
    sensor: str
    reading: float

    def to_diagnostic(self, code: str, comparison: str) -> Diagnostic:
        return Diagnostic(
            code,
            f"{self.sensor} read {format_number(self.reading)}, {comparison}",
            sensor=self.sensor,
            reading=self.reading,
            limit=self.bound.value,
        )


def list_latest_worst_sensors(readings: CleanedReadings) -> list[str | None]:
    """List the worst sensor of each limit bound in the last row, or None if none is live."""
    return [
        readings.point_names[readings.worst_sensor_indices[-1, index]]
        if np.isfinite(levels[-1:]).any()
        else None
        for index, levels in enumerate(readings.worst_levels.T)
    ]


def check_limits(
    cooling: CoolingConfig, readings: CleanedReadings, worst_sensors: list[str | None]
) -> dict[str, str]:
    """Describe each limit that the last row violates, keyed by the name of its worst sensor."""
    return {
        worst.sensor: worst.to_diagnostic("limit_violated", worst.bound.violation_text)
        for worst in _list_worst_readings(cooling, readings, worst_sensors)
        if worst.bound.is_violated_by(worst.reading)
    }


def check_guard_bands(
    cooling: CoolingConfig, readings: CleanedReadings, worst_sensors: list[str | None]
) -> dict[int, Diagnostic]:
    """Describe each limit whose guard band the last row lies in, by the index of its bound."""
    return {
        worst.bound_index: worst.to_diagnostic(
            "near_limit", f"near its {worst.bound.side} of {worst.bound.value:g}"
        )
        for worst in _list_worst_readings(cooling, readings, worst_sensors)
        if worst.bound.is_near(worst.reading)
    }


def _list_worst_readings(
    cooling: CoolingConfig, readings: CleanedReadings, worst_sensors: list[str | None]
) -> list[_WorstReading]:
    """List the last row's worst reading of each limit bound that has a live sensor."""
    bounds = list_limit_bounds(cooling)
    return [
        _WorstReading(index, bound, sensor, float(bound.sign * readings.worst_levels[-1, index]))
        for index, (bound, sensor) in enumerate(zip(bounds, worst_sensors, strict=True))
        if sensor is not None
    ]


def check_live_sensors(cooling: CoolingConfig, worst_sensors: list[str | None]) -> list[str]:
    return [
        Diagnostic("no_live_sensor", f"{bound.name} has no live reading", sensors=bound.name)
        for bound, sensor in zip(list_limit_bounds(cooling), worst_sensors, strict=True)
        if sensor is None
    ]


def check_power_readings(
    cooling: CoolingConfig, log_summary: LogSummary, trials: Observations
) -> list[str]:
    log_power = np.append(trials.log_power, log_summary.reference_observations.log_power)
    if not np.isnan(log_power).all():
        return []
    meter = cooling.power_column_names[0]
    return [Diagnostic("no_power_reading", f"{meter} has no reading to learn from", meter=meter)]


def check_running_units(cooling: CoolingConfig, current: FloatArray) -> list[str]:
    running_count = int((current[list_switch_indices(cooling)] > ON_THRESHOLD).sum())
    if cooling.units is None or running_count >= cooling.units.min_running:
        return []
    message = f"Only {running_count} of the {cooling.units.min_running} required units run"
    return [Diagnostic("too_few_units", message, running_count=running_count)]


def check_fallback(
    cooling: CoolingConfig, log_summary: LogSummary, trials: Observations
) -> list[str]:
    """Report each limit that was violated too often at the fallback, in the log and the trials."""
    warnings: list[str] = []
    for bound, log_counts, trial_counts in zip(
        list_limit_bounds(cooling),
        log_summary.fallback_counts,
        count_fallback_violations(cooling, trials),
        strict=True,
    ):
        observation_count = log_counts.observation_count + trial_counts.observation_count
        violation_count = log_counts.violation_count + trial_counts.violation_count
        if violation_count > _MAX_FALLBACK_VIOLATION_SHARE * observation_count:
            warnings.append(
                Diagnostic(
                    "unsafe_fallback",
                    f"The fallback is not safe: {bound.name} went {bound.violation_text} in "
                    f"{violation_count:,} of its {observation_count:,} hours and trials. "
                    "Choose a safer one.",
                    sensors=bound.name,
                    violation_count=violation_count,
                    observation_count=observation_count,
                )
            )
    return warnings


def list_identifiability_notes(cooling: CoolingConfig, log_summary: LogSummary) -> list[str]:
    groups = [
        {cooling.setpoint_names[index] for index in indices}
        for indices in cooling.setpoint_groups.values()
    ]
    return [
        warning.to_diagnostic()
        for warning in log_summary.identifiability_warnings
        if not any(warning.is_internal_to_group(group) for group in groups)
    ]


def check_context_range(
    cooling: CoolingConfig, readings: CleanedReadings, context: FloatArray
) -> list[str]:
    """Report each context value that lies well outside its range while the plant was running."""
    warnings: list[str] = []
    columns = readings.inputs[~readings.is_off, len(cooling.setpoints) :].T
    for name, value, logged_values in zip(cooling.context, context.tolist(), columns, strict=True):
        if np.isfinite(logged_values).sum() < _MIN_CONTEXT_READINGS:
            continue
        low = float(np.nanmin(logged_values))
        high = float(np.nanmax(logged_values))
        if abs(value - np.clip(value, low, high)) > _CONTEXT_RANGE_TOLERANCE * (high - low):
            warnings.append(
                Diagnostic(
                    "context_out_of_range",
                    f"{name} = {format_number(value)} is outside the logged range "
                    f"({format_number(low)} to {format_number(high)}), so moves are halved and "
                    "safety margins widened.",
                    name=name,
                    value=value,
                    low=low,
                    high=high,
                )
            )
    return warnings


def check_monitoring(cooling: CoolingConfig, readings: CleanedReadings, now_s: float) -> list[str]:
    """Report unmonitored sensors, a site without limits, and stale readings."""
    warnings: list[str] = []
    if readings.unmonitored_sensors:
        warnings.append(format_unmonitored_note(readings.unmonitored_sensors))
    if not cooling.limits:
        warnings.append(
            Diagnostic(
                "no_limits", "No limit is set, so this advice is not checked against any sensor."
            )
        )
    age_days = float(now_s - readings.times_s[-1]) / DAY_S if len(readings.times_s) else 0
    if age_days > _MAX_READING_AGE_DAYS:
        warnings.append(
            Diagnostic(
                "stale_readings",
                f"The latest reading is {format_count(round(age_days), 'day')} old; record or "
                "ingest a newer one.",
                age_days=age_days,
            )
        )
    return warnings


def check_stopped_units(cooling: CoolingConfig, current: FloatArray) -> list[str]:
    names = tuple(
        setpoint.name
        for setpoint, value in zip(cooling.setpoints, current, strict=True)
        if setpoint.is_on_off and not value
    )
    if not names:
        return []
    message = (
        f"Off now: {format_list(names)}. Each advice starts at most one unit, after its minimum "
        "off time; ask again to start another."
    )
    return [Diagnostic("stopped_units", message, units=names)]
