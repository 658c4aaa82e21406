"""Training observations for the models: one for each trial, and one for each hour of the log."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray

MAX_LOADED_TRIALS = 2000  # the models select their training data from this many latest trials


@dataclass(frozen=True)
class Observations:
    """Model inputs and targets.

    Attributes:
        times_s: Unix time, shape (row_count,).
        inputs: Setpoints, then context, shape (row_count, input_count), with no NaN.
        targets: The logarithm of power, then the level of each limit bound, shape
            (row_count, 1 + bound_count), with NaN where unknown.
        is_logged: Whether each row comes from the log rather than from a trial.
    """

    times_s: FloatArray
    inputs: FloatArray
    targets: FloatArray
    is_logged: BoolArray

    @property
    def log_power(self) -> FloatArray:
        return self.targets[:, 0]

    @property
    def levels(self) -> FloatArray:
        return self.targets[:, 1:]

    def __len__(self) -> int:
        return len(self.times_s)

    def select_rows(self, selector: Any) -> "Observations":
        """Index the rows with a slice, a mask or an index array."""
        return Observations(
            times_s=self.times_s[selector],
            inputs=self.inputs[selector],
            targets=self.targets[selector],
            is_logged=self.is_logged[selector],
        )

    def append_rows(self, other: "Observations") -> "Observations":
        return Observations(
            times_s=np.concatenate([self.times_s, other.times_s]),
            inputs=np.concatenate([self.inputs, other.inputs]),
            targets=np.concatenate([self.targets, other.targets]),
            is_logged=np.concatenate([self.is_logged, other.is_logged]),
        )


class _SetpointSegments(NamedTuple):
    """For each row, the start of its run of unchanged setpoints, and whether it has settled."""

    start_indices: IndexArray
    is_settled: BoolArray


def build_observations(
    readings: CleanedReadings, mask: BoolArray, is_logged: bool = False
) -> Observations:
    """Convert the rows that are in `mask` and have every input."""
    observations = Observations(
        times_s=readings.times_s,
        inputs=readings.inputs,
        targets=np.column_stack([np.log(readings.power), readings.adjusted_levels]),
        is_logged=np.full(len(readings.times_s), is_logged),
    )
    return observations.select_rows(mask & ~np.isnan(readings.inputs).any(axis=1))


def select_settled_observations(cooling: CoolingConfig, readings: CleanedReadings) -> Observations:
    """Return the log rows in which the plant is on and has settled after a setpoint change."""
    observations = build_observations(readings, ~readings.is_off, is_logged=True)
    return observations.select_rows(_segment_by_setpoints(cooling, observations).is_settled)


def aggregate_hourly(cooling: CoolingConfig, readings: CleanedReadings) -> Observations:
    """Reduce each hour at constant setpoints to its mean settled power and its peak levels.

    The window is longer than an hour if twice the settling time is.
    """
    observations = build_observations(readings, ~readings.is_off, is_logged=True)
    if not len(observations):
        return observations
    segments = _segment_by_setpoints(cooling, observations)
    window_s = max(3600, 2 * 60 * cooling.settle_minutes)
    elapsed_s = observations.times_s - observations.times_s[segments.start_indices]
    is_new_segment = np.diff(segments.start_indices, prepend=-1) != 0
    is_new_window = np.diff(elapsed_s // window_s, prepend=-1) != 0
    window_starts = np.flatnonzero(is_new_segment | is_new_window)

    settled_log_power = np.where(segments.is_settled, observations.log_power, np.nan)
    mean_log_power = _compute_window_means(settled_log_power, window_starts)
    peak_levels = _compute_peak_levels(cooling, observations.levels, segments, window_starts)
    hourly = Observations(
        times_s=observations.times_s[window_starts],
        inputs=_compute_window_means(observations.inputs, window_starts),
        targets=np.column_stack([mean_log_power, peak_levels]),
        is_logged=observations.is_logged[window_starts],
    )
    return hourly.select_rows(~np.isnan(hourly.targets).all(axis=1))


def compute_jitter_tolerances(cooling: CoolingConfig) -> list[float]:
    """Return, for each setpoint, the largest variation of its reading that is not a change."""
    return [
        min(setpoint.move_limit / 4, (setpoint.step or np.inf) / 2)
        for setpoint in cooling.setpoints
    ]


def _segment_by_setpoints(cooling: CoolingConfig, observations: Observations) -> _SetpointSegments:
    times_s = observations.times_s
    setpoints = observations.inputs[:, : len(cooling.setpoints)]
    changes = np.abs(np.diff(setpoints, axis=0, prepend=setpoints[:1]))
    is_changed = (changes > compute_jitter_tolerances(cooling)).any(axis=1)
    start_indices = np.maximum.accumulate(np.where(is_changed, np.arange(len(times_s)), 0))

    settle_s = 60 * cooling.settle_minutes
    follows_long_gap = np.diff(times_s, prepend=-np.inf) >= settle_s
    is_settled = (times_s - times_s[start_indices] >= settle_s) | follows_long_gap
    return _SetpointSegments(start_indices, is_settled | (start_indices == 0))


def _compute_window_means(values: FloatArray, window_starts: IndexArray) -> FloatArray:
    """Average each window along the first axis, ignoring NaN."""
    sums = np.add.reduceat(np.nan_to_num(values), window_starts)
    counts = np.add.reduceat((~np.isnan(values)).astype(np.intp), window_starts)
    return sums / np.where(counts, counts, np.nan)


def _compute_peak_levels(
    cooling: CoolingConfig,
    levels: FloatArray,
    segments: _SetpointSegments,
    window_starts: IndexArray,
) -> FloatArray:
    """Return the peak level that each window's setpoints caused, shape (window_count, bound_count).

    Residual heat from the previous setpoints does not count, so an unsettled row counts only if
    it exceeds the level at the change. A window that never settled counts only if it already
    violates the bound.
    """
    initial_levels = np.fmax(levels[segments.start_indices - 1], levels[segments.start_indices])
    is_attributable = segments.is_settled[:, None] | (levels > initial_levels)
    peak_levels = np.fmax.reduceat(np.where(is_attributable, levels, np.nan), window_starts)
    is_violation = peak_levels > [bound.ceiling for bound in list_limit_bounds(cooling)]
    has_settled = np.logical_or.reduceat(segments.is_settled, window_starts)
    peak_levels[~has_settled[:, None] & ~is_violation] = np.nan
    return peak_levels
