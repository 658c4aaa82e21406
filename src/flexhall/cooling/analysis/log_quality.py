"""Assess a log's quality: its usable rows, its invalid readings and its missing points."""

from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig, Site
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.observations import select_settled_observations
from flexhall.cooling.data.readings import ReadingTable
from flexhall.utils.datetimes import format_local_time


@dataclass(frozen=True)
class LogStatistics:
    """How much of the stored log is usable.

    Attributes:
        rows: Number of rows after aligning the points on time.
        first: Time of the first row, as ISO 8601 in the site's time zone, or None with no rows.
        last: Time of the last row, in the same form.
        scored_rows: Number of rows in which the plant is on and settled, with power and every
            setpoint and context value.
        off_rows: Number of rows in which the plant is off.
        dead_rows: Number of invalid or stuck readings of each point that has any.
        unmonitored: Constraint sensors with no valid reading in the last row.
        missing: Points and sensor patterns that the site file names and the log lacks.
    """

    rows: int
    first: str | None
    last: str | None
    scored_rows: int
    off_rows: int
    dead_rows: dict[str, int]
    unmonitored: list[str]
    missing: list[str]


def assess_log_quality(
    site: Site, log: ReadingTable, cleaned_log: CleanedReadings
) -> LogStatistics:
    cooling = site.require_cooling()
    return LogStatistics(
        rows=len(log),
        first=format_local_time(log.times_s[0], site.timezone) if len(log) else None,
        last=format_local_time(log.times_s[-1], site.timezone) if len(log) else None,
        scored_rows=_count_usable_rows(cooling, cleaned_log),
        off_rows=int(cleaned_log.is_off.sum()),
        dead_rows=cleaned_log.invalid_row_counts,
        unmonitored=cleaned_log.unmonitored_sensors,
        missing=_list_missing_points(cooling, log),
    )


def _count_usable_rows(cooling: CoolingConfig, cleaned_log: CleanedReadings) -> int:
    has_power = np.isfinite(select_settled_observations(cooling, cleaned_log).log_power)
    return int(has_power.sum())


def _list_missing_points(cooling: CoolingConfig, log: ReadingTable) -> list[str]:
    required_names = [*cooling.power_column_names, *cooling.input_names]
    unmatched_patterns = [
        ", ".join(limit.sensor_patterns)
        for limit in cooling.limits
        if not any(map(limit.matches_sensor, log.columns))
    ]
    return [name for name in required_names if name not in log.columns] + unmatched_patterns
