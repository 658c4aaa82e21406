"""Containers for raw readings, before any cleaning."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flexhall.utils.arrays import FloatArray

# Words that a building management system logs for a binary point, and their numeric values.
BINARY_STATE_VALUES = {
    **dict.fromkeys(["on", "true", "active", "running", "yes"], 1.0),
    **dict.fromkeys(["off", "false", "inactive", "stopped", "no"], 0.0),
}


class Reading(NamedTuple):
    """One value of one point: a meter, a sensor, a setpoint or a context variable."""

    point: str
    time_ms: int  # Unix time
    value: float


class LatestReading(NamedTuple):
    """The most recent value of a point."""

    time_ms: int  # Unix time
    value: float


@dataclass(frozen=True)
class ReadingSeries:
    """The readings of one point. A stored series is sorted by time, with no duplicate times."""

    times_ms: NDArray[np.int64]  # Unix time
    values: FloatArray

    def __len__(self) -> int:
        return len(self.times_ms)

    def merge_series(self, other: "ReadingSeries") -> "ReadingSeries":
        """Return the sorted union. For a duplicate time, keep the first value, `self` first."""
        times_ms, first_indices = np.unique(
            np.append(self.times_ms, other.times_ms), return_index=True
        )
        return ReadingSeries(times_ms, np.append(self.values, other.values)[first_indices])

    def select_rows(self, selector: Any) -> "ReadingSeries":
        """Index the readings with a slice, a mask or an index array."""
        return ReadingSeries(self.times_ms[selector], self.values[selector])

    def select_since(self, time_ms: float) -> "ReadingSeries":
        return self.select_rows(slice(self.times_ms.searchsorted(time_ms), None))


@dataclass(frozen=True)
class ReadingTable:
    """The readings of several points at shared times."""

    times_s: FloatArray  # Unix time
    columns: dict[str, FloatArray]  # keyed by point name, with NaN for a missing reading

    def __len__(self) -> int:
        return len(self.times_s)

    def get_column(self, name: str) -> FloatArray:
        """Return the point's values, which are all NaN if the table has no such column."""
        return self.columns.get(name, np.full(len(self), np.nan))

    def get_latest_value(self, name: str) -> float:
        """Return the point's most recent reading, or NaN if it has none."""
        values = self.get_column(name)
        valid_indices = np.flatnonzero(~np.isnan(values))
        if not len(valid_indices):
            return np.nan
        return values[valid_indices[self.times_s[valid_indices].argmax()]]

    def select_rows(self, selector: Any) -> "ReadingTable":
        """Index the rows with a slice, a mask or an index array."""
        columns = {name: values[selector] for name, values in self.columns.items()}
        return ReadingTable(self.times_s[selector], columns)

    def append_rows(self, other: "ReadingTable") -> "ReadingTable":
        """Return this table's rows followed by `other`'s, with the columns of both."""
        columns = {
            name: np.append(self.get_column(name), other.get_column(name))
            for name in self.columns | other.columns
        }
        return ReadingTable(np.append(self.times_s, other.times_s), columns)
