"""The state of the plant at the time for which advice is requested."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig, Site
from flexhall.cooling.advisor import plant_checks
from flexhall.cooling.advisor.context_range import (
    ContextRange,
    compute_context_range,
    summarize_context_history,
)
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.regions import ON_THRESHOLD
from flexhall.cooling.data.cleaning import CleanedReadings, clean_readings
from flexhall.cooling.data.limit_bounds import select_critical_readings
from flexhall.cooling.data.observations import (
    Observations,
    build_observations,
    compute_jitter_tolerances,
)
from flexhall.cooling.data.readings import ReadingTable
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import BoolArray, FloatArray
from flexhall.utils.datetimes import HOUR_S, format_local_time


@dataclass(frozen=True)
class PlantState:
    """The inputs of the decision rules, apart from the log. Each message is a `Diagnostic`.

    Attributes:
        now_s: The time of the request, in Unix seconds.
        expires: The time until which the advice is valid, in ISO 8601.
        context: The value of each context variable.
        context_range: The values that the context can reach by then.
        setpoints: The current value of each setpoint.
        minutes_since_change: The time for which each setpoint has had its current value.
        trials: The recorded trials, oldest first.
        latest_worst_sensors: For each limit bound, the sensor that was worst in the latest reading,
            or None if it has no live sensor.
        latest_levels: The level of each limit bound in that reading, or NaN.
        latest_inputs: The setpoints and the context at which that reading was taken.
        near_limits: A clause for each bound, by index, whose guard band that reading lies in.
        violating_sensors: The worst sensor of each limit that the latest reading violates.
        violations: A clause that describes each of those readings.
        has_moved_since_reading: Whether the setpoints have changed since the readings that are near
            or past a limit.
        missing_inputs: A clause for each limit with no live sensor, for power with no reading, and
            for too few running units.
        fallback_violations: A sentence for each limit that the fallback has violated too often.
        is_out_of_distribution: Whether the context lies outside the logged range.
        notes: The warnings to pass on with the advice.
    """

    now_s: float
    expires: str
    context: FloatArray
    context_range: ContextRange
    setpoints: FloatArray
    minutes_since_change: FloatArray
    trials: Observations
    latest_worst_sensors: list[str | None]
    latest_levels: FloatArray
    latest_inputs: FloatArray
    near_limits: dict[int, Diagnostic]
    violating_sensors: tuple[str, ...]
    violations: list[str]
    has_moved_since_reading: bool
    missing_inputs: list[str]
    fallback_violations: list[str]
    is_out_of_distribution: bool
    notes: list[str]

    @property
    def needs_recovery(self) -> bool:
        """Whether the readings rule out any step that aims to save power."""
        return bool(self.violations or self.near_limits or self.missing_inputs)


class _SetpointState(NamedTuple):
    value: float
    change_time_s: float
    differs_from_record: bool


def build_plant_state(
    site: Site,
    log_summary: LogSummary,
    trials: ReadingTable,
    current_values: dict[str, float],
    now_s: float,
) -> PlantState:
    """Combine the stored data with the values of a request.

    `current_values` holds every context value, and any setpoints and sensors as they are now.
    """
    cooling = site.require_cooling()
    sensor_values = {
        name: value for name, value in current_values.items() if name not in cooling.input_names
    }
    readings, is_trial = clean_trials(cooling, log_summary, trials, sensor_values, now_s)
    trial_observations = build_observations(readings, is_trial)
    context = np.array([current_values[name] for name in cooling.context])
    setpoint_states = _resolve_setpoint_states(cooling, readings, current_values, now_s)
    current = np.array([state.value for state in setpoint_states])

    worst_sensors = plant_checks.list_latest_worst_sensors(readings)
    violations = plant_checks.check_limits(cooling, readings, worst_sensors)
    near_limits = plant_checks.check_guard_bands(cooling, readings, worst_sensors)
    missing_inputs = [
        *plant_checks.check_live_sensors(cooling, worst_sensors),
        *plant_checks.check_power_readings(cooling, log_summary, trial_observations),
        *plant_checks.check_running_units(cooling, current),
    ]
    fallback_violations = plant_checks.check_fallback(cooling, log_summary, trial_observations)
    context_warnings = plant_checks.check_context_range(cooling, readings, context)
    notes = [
        *fallback_violations,
        *plant_checks.list_identifiability_notes(cooling, log_summary),
        *context_warnings,
        *plant_checks.check_monitoring(cooling, readings, now_s),
    ]
    if violations or missing_inputs:
        notes += plant_checks.check_stopped_units(cooling, current)

    # A reading in the request itself was measured at the current setpoints.
    critical_sensors = [*violations, *(worst_sensors[index] for index in near_limits)]
    is_reading_current = any(sensor in sensor_values for sensor in critical_sensors)
    latest_levels, latest_inputs = _get_latest_measurement(readings, np.append(current, context))
    has_moved = any(state.differs_from_record for state in setpoint_states)
    change_times_s = np.array([state.change_time_s for state in setpoint_states])
    context_history = log_summary.context_history.merge_history(
        summarize_context_history(cooling, trial_observations)
    )
    return PlantState(
        now_s=now_s,
        expires=format_local_time(now_s + HOUR_S * cooling.valid_hours, site.timezone),
        context=context,
        context_range=compute_context_range(site, context, context_history),
        setpoints=current,
        minutes_since_change=(now_s - change_times_s) / 60,
        trials=trial_observations,
        latest_worst_sensors=worst_sensors,
        latest_levels=latest_levels,
        latest_inputs=latest_inputs,
        near_limits=near_limits,
        violating_sensors=tuple(violations),
        violations=list(violations.values()),
        has_moved_since_reading=has_moved and not is_reading_current,
        missing_inputs=missing_inputs,
        fallback_violations=fallback_violations,
        is_out_of_distribution=bool(context_warnings),
        notes=notes,
    )


def clean_trials(
    cooling: CoolingConfig,
    log_summary: LogSummary,
    trials: ReadingTable,
    sensor_values: dict[str, float],
    now_s: float,
) -> tuple[CleanedReadings, BoolArray]:
    """Clean the trials together with a sample of the log, which reveals invalid and stuck sensors.

    Args:
        sensor_values: Current readings. If there are any, they form a last row, in which the other
            sensors keep their previous values. A recent reading that is near or past a limit is
            carried into that row too, unless its sensor has reported since.
        now_s: The time of that row, unless a stored row is later.

    Returns:
        The cleaned rows in order of time, and whether each of them is a trial.
    """
    table = log_summary.sample_readings.append_rows(trials)
    time_order = np.argsort(table.times_s, kind="stable")
    table = table.select_rows(time_order)
    is_trial = time_order >= len(log_summary.sample_readings)
    sensor_values = _find_uncleared_readings(cooling, table) | sensor_values
    if sensor_values:
        previous_values = {
            name: column[-1] for name, column in table.columns.items() if len(column)
        }
        last_row = {
            name: np.array([value])
            for name, value in (previous_values | sensor_values).items()
            if name not in cooling.input_names
        }
        last_time_s = table.times_s.max(initial=now_s)
        table = table.append_rows(ReadingTable(np.array([last_time_s]), last_row))
        is_trial = np.append(is_trial, False)
    return clean_readings(cooling, table), is_trial


def _find_uncleared_readings(cooling: CoolingConfig, table: ReadingTable) -> dict[str, float]:
    """Find the critical readings, within `valid_hours`, of sensors that the last row lacks."""
    since_s = table.times_s.max(initial=0) - HOUR_S * cooling.valid_hours
    recent = table.select_rows(table.times_s >= since_s)
    last_values = {
        name: recent.get_latest_value(name)
        for name, column in recent.columns.items()
        if np.isnan(column[-1:]).any()
    }
    return select_critical_readings(cooling, last_values)


def _get_latest_measurement(
    readings: CleanedReadings, current_inputs: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the last row's levels and inputs. An input that it lacks takes its current value."""
    if not len(readings.times_s):
        return np.full(readings.adjusted_levels.shape[1], np.nan), current_inputs
    inputs = readings.inputs[-1]
    return readings.adjusted_levels[-1], np.where(np.isnan(inputs), current_inputs, inputs)


def _resolve_setpoint_states(
    cooling: CoolingConfig,
    readings: CleanedReadings,
    current_values: dict[str, float],
    now_s: float,
) -> list[_SetpointState]:
    """Take each setpoint from the request, or else from its last record, or else its fallback."""
    tolerances = compute_jitter_tolerances(cooling)
    states = []
    for index, setpoint in enumerate(cooling.setpoints):
        is_valid = ~np.isnan(readings.inputs[:, index])
        recorded_values = readings.inputs[is_valid, index]
        last_value = recorded_values[-1] if len(recorded_values) else setpoint.fallback
        value = current_values.get(setpoint.name, last_value)
        change_time_s = _estimate_change_time_s(
            times_s=readings.times_s[is_valid],
            is_different=np.abs(recorded_values - value) > tolerances[index],
            is_off=value <= ON_THRESHOLD,
            now_s=now_s,
        )
        states.append(
            _SetpointState(value, change_time_s, bool(abs(value - last_value) > tolerances[index]))
        )
    return states


def _estimate_change_time_s(
    times_s: FloatArray, is_different: BoolArray, is_off: bool, now_s: float
) -> float:
    """Estimate when a setpoint took its current value, from which of its records differ from it.

    Where no pair of records brackets the change, the estimate favors cooling: a running unit counts
    as started as late as possible, and a stopped unit as stopped as early as possible.
    """
    first_match_index = np.flatnonzero(is_different).max(initial=-1) + 1
    if is_off and first_match_index == 0:
        return -np.inf
    if first_match_index < len(times_s):
        return times_s[first_match_index]
    return times_s[-1] if is_off else now_s
