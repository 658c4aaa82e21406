"""Summary statistics of a regulation signal, which are inputs of the network."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.utils.arrays import FloatArray

WINDOWS_S = np.array([60, 180, 600, 1800, 5400, 16_200, 43_200, 86_400], dtype=float)

_QUANTILE_BIN_COUNT = 12
_DOWNSAMPLED_PERIOD_S = 10
_WINDOW_OVERLAP_COUNT = 16  # the number of windows that cover each sample
_LARGE_CHANGE_THRESHOLD = 0.3


class MeanAbsChanges(NamedTuple):
    """The mean absolute change of a signal over three time lags."""

    over_response_delay: float
    over_20_s: float
    over_60_s: float


@dataclass(frozen=True, eq=False)
class SignalStatistics:
    """The amplitude and the speed of a signal's deviations from its mean."""

    period_s: float
    hours: float
    mean: float
    quantile_means: FloatArray  # mean deviation from `mean` in each quantile bin, ascending
    window_mean_std: FloatArray  # of the moving average over each of `WINDOWS_S`
    window_mean_p98: FloatArray  # 98th percentile of that moving average, minus `mean`
    mean_abs_changes: MeanAbsChanges
    large_change_share: float  # share of the changes over the response delay that are large

    @property
    def std(self) -> float:
        """The signal's standard deviation, estimated from `quantile_means`."""
        return float(np.sqrt(np.mean(self.quantile_means**2)))


def compute_signal_statistics(signal: Signal, response_delay_s: float) -> SignalStatistics:
    """Summarize `signal` for a cluster that responds to it after `response_delay_s`."""
    mean = float(signal.values.mean())
    stride = max(round(_DOWNSAMPLED_PERIOD_S / signal.period_s), 1)
    deviations = signal.values[::stride] - mean
    # Repeating each value makes the length divisible by the number of bins.
    bins = np.repeat(np.sort(deviations), _QUANTILE_BIN_COUNT).reshape(_QUANTILE_BIN_COUNT, -1)
    moving_averages = _compute_moving_averages(deviations, stride * signal.period_s)
    delay_changes = _compute_abs_changes(signal, lag_s=response_delay_s)
    return SignalStatistics(
        period_s=signal.period_s,
        hours=signal.hours,
        mean=mean,
        quantile_means=bins.mean(axis=1),
        window_mean_std=np.array([averages.std() for averages in moving_averages]),
        window_mean_p98=np.array([np.quantile(averages, 0.98) for averages in moving_averages]),
        mean_abs_changes=MeanAbsChanges(
            over_response_delay=delay_changes.mean(),
            over_20_s=_compute_abs_changes(signal, lag_s=20).mean(),
            over_60_s=_compute_abs_changes(signal, lag_s=60).mean(),
        ),
        large_change_share=float(np.mean(delay_changes > _LARGE_CHANGE_THRESHOLD)),
    )


def _compute_abs_changes(signal: Signal, lag_s: float) -> FloatArray:
    lag_ticks = math.ceil(lag_s / signal.period_s)
    return np.abs(signal.values - np.roll(signal.values, lag_ticks))


def _compute_moving_averages(values: FloatArray, period_s: float) -> list[FloatArray]:
    """Return the moving average for each of `WINDOWS_S`.

    Windows wrap around the end of `values`, because a simulation also repeats its signal.
    """
    window_lengths = np.maximum(np.round(WINDOWS_S / period_s).astype(int), 1)
    cumulative_sum = np.cumsum(np.resize(values, len(values) + window_lengths.max()))
    moving_averages = []
    for length in window_lengths:
        starts = np.arange(0, len(values), max(length // _WINDOW_OVERLAP_COUNT, 1))
        moving_averages.append((cumulative_sum[starts + length] - cumulative_sum[starts]) / length)
    return moving_averages
