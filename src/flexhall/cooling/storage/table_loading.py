"""Load the stored log and trials as `ReadingTable`s, under the site's point names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.data.alignment import align_readings
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import ReadingSeries, ReadingTable
from flexhall.cooling.storage.reading_store import ReadingStore
from flexhall.cooling.storage.rows import StoredTrial
from flexhall.utils.arrays import FloatArray

_MAX_LOADED_READINGS = 60_000_000


def load_log_table(
    store: ReadingStore, cooling: CoolingConfig, resolver: PointResolver
) -> ReadingTable:
    """Load and align the latest whole weeks of the log, up to about `_MAX_LOADED_READINGS`."""
    stored_names = {}
    reading_counts = Counter[str]()
    total_count = 0
    first_week = 0
    for weekly in sorted(store.count_weekly_readings(), key=lambda weekly: -weekly.week):
        if total_count > _MAX_LOADED_READINGS and weekly.week < first_week:
            break
        if name := resolver.resolve_name(weekly.point):
            stored_names[name] = weekly.point
            reading_counts[name] += weekly.reading_count
            total_count += weekly.reading_count
            first_week = weekly.week

    # A live feed may exceed the limit within one week. All but the setpoints are then decimated.
    stride = max(total_count // _MAX_LOADED_READINGS, 1)

    def read_series(name: str) -> ReadingSeries:
        series = store.read_series(stored_names[name], first_week)
        return series if name in cooling.setpoint_names else series.select_rows(np.s_[::stride])

    return align_readings(cooling, dict(sorted(reading_counts.items())), read_series)


def build_trial_table(trials: Sequence[StoredTrial], resolver: PointResolver) -> ReadingTable:
    columns: dict[str, FloatArray] = {}
    for row_index, trial in enumerate(trials):
        for spelling, value in trial.readings.items():
            if name := resolver.resolve_name(spelling):
                if name not in columns:
                    columns[name] = np.full(len(trials), np.nan)
                columns[name][row_index] = value
    return ReadingTable(np.array([trial.time_ms for trial in trials]) / 1000, columns)
