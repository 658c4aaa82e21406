"""Split a signal into a training part and a holdout part that share no sample."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray

MIN_SIGNAL_HOURS = 2
TRAINING_HOURS = 48
MAX_HOLDOUT_HOURS = 240

_SEGMENT_HOURS = 5  # does not divide a day, so each part gets every time of day
_MIN_SEGMENT_COUNT = 4
_SEGMENTS_PER_TWO_DAYS = 10
_MIN_SIGNAL_STD = 0.05


class SignalSplit(NamedTuple):
    training: Signal
    holdout: Signal


def split_signal(signal: Signal) -> SignalSplit:
    """Assign evenly spaced segments, at most every second one, to training.

    Up to `MAX_HOLDOUT_HOURS` of the remaining segments are held out.
    """
    validate_splittable_signal(signal)
    segment_count = max(round(signal.hours / _SEGMENT_HOURS), _MIN_SEGMENT_COUNT)
    segments = np.array_split(signal.values, segment_count)

    def select_evenly(indices: list[int], hours: float) -> list[int]:
        count = min(len(indices), math.ceil(hours * segment_count / signal.hours))
        return [indices[step * len(indices) // count] for step in range(count)]

    def join_segments(indices: list[int]) -> Signal:
        values = _sort_into_extreme_days([segments[index] for index in indices])
        return replace(signal, values=values, times=None)

    training_indices = select_evenly(list(range(0, segment_count, 2)), TRAINING_HOURS)
    remaining_indices = sorted(set(range(segment_count)) - set(training_indices))
    holdout_indices = select_evenly(remaining_indices, MAX_HOLDOUT_HOURS)
    return SignalSplit(join_segments(training_indices), join_segments(holdout_indices))


def validate_splittable_signal(signal: Signal) -> None:
    """Raise an `InputError` if `signal` is too short or too one-sided to split."""
    if signal.hours < MIN_SIGNAL_HOURS:
        raise InputError(
            f"{signal.source} must have at least {MIN_SIGNAL_HOURS} h of signal for training and "
            f"holdout sets, got {signal.hours:.2g} h; a week is recommended"
        )
    values = signal.values
    if values.std() < _MIN_SIGNAL_STD or values.min() >= 0 or values.max() <= 0:
        raise InputError(
            f"{signal.source} must have both signs and a standard deviation of at least "
            f"{_MIN_SIGNAL_STD}, got values from {values.min():.3g} to {values.max():.3g} with a "
            f"standard deviation of {values.std():.2g}; check its column and scale under [signal]"
        )


def _sort_into_extreme_days(segments: list[FloatArray]) -> FloatArray:
    """Sort each two days of segments by their mean, to make one low-mean and one high-mean day.

    A queue integrates the signal, so a bid fails on the days whose mean is most extreme. A short
    signal seldom contains such a day, so sorting constructs one from real hours.
    """
    group_count = max(round(len(segments) / _SEGMENTS_PER_TWO_DAYS), 1)
    groups = np.array_split(np.arange(len(segments)), group_count)
    sorted_groups = [sorted((segments[index] for index in group), key=np.mean) for group in groups]
    return np.concatenate([segment for group in sorted_groups for segment in group])
