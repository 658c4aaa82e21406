"""Parse and validate the readings and times of an advice query or a trial."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flexhall.config import CoolingConfig
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import BINARY_STATE_VALUES
from flexhall.errors import InputError
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.spelling import find_closest_name
from flexhall.utils.text import format_list

_MAX_FUTURE_GAP_DAYS = 8
_MAX_READING_MAGNITUDE = 1e15


def parse_query(
    cooling: CoolingConfig,
    resolver: PointResolver,
    context: Mapping[str, Any],
    current: Mapping[str, Any] | None,
) -> dict[str, float]:
    """Return a query's context, setpoints and sensor readings by canonical name.

    `context` must hold every context variable. Meter readings are dropped.
    """
    values = _parse_readings(cooling, resolver, context, required_names=cooling.context)
    if current is not None:
        values |= parse_values(cooling, resolver, current)
    return {
        name: value
        for name, value in values.items()
        if name in cooling.input_names or name not in cooling.power_column_names
    }


def parse_values(
    cooling: CoolingConfig, resolver: PointResolver, values: Mapping[str, Any]
) -> dict[str, float]:
    """Return the values of any of the site's points by canonical name."""
    return _parse_readings(cooling, resolver, values, required_names=[])


def parse_trial(
    cooling: CoolingConfig, resolver: PointResolver, readings: Mapping[str, Any]
) -> dict[str, float]:
    """Return a trial's readings by canonical name: every input, and at least one outcome."""
    values = _parse_readings(cooling, resolver, readings, required_names=cooling.input_names)
    if set(values) <= set(cooling.input_names):
        outcome_names = [*cooling.power_column_names, *_list_sensor_patterns(cooling)]
        raise InputError(
            "a trial must have a power or sensor reading, got only setpoints and context; "
            f"add {format_list(outcome_names)}"
        )
    return values


def parse_reading(name: str, value: Any) -> float:
    """Convert a number, or a state such as "on", to a float. A blank value becomes NaN."""
    text = str(value).strip().lower()
    if text in ("", "none", "<na>"):
        return math.nan
    try:
        number = float(BINARY_STATE_VALUES.get(text, value))
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if abs(number) > _MAX_READING_MAGNITUDE:
        raise InputError(
            f"{name} must be a number within ±{_MAX_READING_MAGNITUDE:g}, such as 21.5, "
            f"got {value!r:.60}"
        )
    return number


def validate_no_future_jump(times_ms: NDArray[np.int64], latest_stored_ms: int) -> None:
    """Reject a time that is far ahead of the clock, the stored data and the other `times_ms`.

    A reading with a mistyped year would remain the latest one and mask every later constraint
    violation. A simulation may still advance into the future in small steps.
    """
    now_ms = 1000 * time.time()
    future_times_ms = np.sort(times_ms[times_ms > now_ms])
    gaps_ms = np.diff(future_times_ms, prepend=max(latest_stored_ms, now_ms))
    jump_times_ms = future_times_ms[gaps_ms > 1000 * DAY_S * _MAX_FUTURE_GAP_DAYS]
    if len(jump_times_ms):
        raise InputError(
            f"a reading is dated {_format_utc_time(jump_times_ms[0])}, in the future; its time "
            f"must be at most {_MAX_FUTURE_GAP_DAYS} days after the clock or the previous reading"
        )


def validate_trial_time(time_ms: int, latest_stored_ms: int) -> None:
    """Reject a trial that jumps into the future, or that stored future data would mask."""
    validate_no_future_jump(np.array([time_ms]), latest_stored_ms)
    if time_ms <= 1000 * (time.time() + DAY_S) < latest_stored_ms:
        raise InputError(
            f"a stored reading is dated {_format_utc_time(latest_stored_ms)}, in the future, and "
            "would mask this trial; forget that trial, or replace the log"
        )


def _parse_readings(
    cooling: CoolingConfig,
    resolver: PointResolver,
    readings: Mapping[str, Any],
    required_names: list[str],
) -> dict[str, float]:
    values = {}
    unknown_names = []
    for spelling, value in readings.items():
        name = resolver.resolve_name(str(spelling))
        if name is None:
            unknown_names.append(str(spelling))
        elif not math.isnan(number := parse_reading(name, value)):
            values[name] = number
    if unknown_names:
        raise InputError(_describe_unknown_names(cooling, unknown_names))
    if missing_names := [name for name in required_names if name not in values]:
        raise InputError(f"missing a value for {format_list(missing_names, max_count=20)}")
    return values


def _describe_unknown_names(cooling: CoolingConfig, unknown_names: list[str]) -> str:
    known_names = [
        *cooling.input_names,
        *cooling.power_column_names,
        *_list_sensor_patterns(cooling),
    ]
    first_name = unknown_names[0]
    suggestion = find_closest_name(re.sub(r"\d+", "*", first_name), known_names)
    hint = (
        f"did you mean {suggestion!r}?"
        if suggestion
        else f"it has {format_list(known_names, max_count=20)}"
    )
    quoted_names = [f"{name!r:.60}" for name in unknown_names]
    return f"the site file has no point {format_list(quoted_names)}; {hint}"


def _list_sensor_patterns(cooling: CoolingConfig) -> list[str]:
    return [pattern for limit in cooling.limits for pattern in limit.sensor_patterns]


def _format_utc_time(time_ms: int) -> str:
    return f"{np.datetime64(int(time_ms), 'ms').astype('datetime64[s]')}Z"
