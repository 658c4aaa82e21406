"""Measure each calendar month's peak demand, as a utility's meter does."""

from collections import defaultdict

import numpy as np

from flexhall.bidding.backtest.timeline import Timeline
from flexhall.utils.arrays import FloatArray


class DemandMeter:
    """Track the highest mean power over a window of `window_s`, by month."""

    def __init__(self, timeline: Timeline, window_s: float) -> None:
        self._timeline = timeline
        self._window_s = window_s
        self._window_energies_kws = defaultdict[float, float](float)  # a window may span blocks
        self._month_peaks_kw = defaultdict[np.datetime64, float](float)

    def record_block(self, block: range, power_kw: FloatArray) -> None:
        times_s = self._timeline.times_s[block.start : block.stop]
        window_ids, window_indices = np.unique(times_s // self._window_s, return_inverse=True)
        energies_kws = np.bincount(window_indices, power_kw) * self._timeline.period_s
        month = self._get_month(block)
        for window_id, energy_kws in zip(window_ids, energies_kws, strict=True):
            self._window_energies_kws[window_id] += energy_kws
            demand_kw = self._window_energies_kws[window_id] / self._window_s
            self._month_peaks_kw[month] = max(self._month_peaks_kw[month], demand_kw)

    def get_month_peak_kw(self, block: range) -> float:
        return self._month_peaks_kw[self._get_month(block)]

    @property
    def peak_kw(self) -> float:
        return float(max(self._month_peaks_kw.values()))

    def _get_month(self, block: range) -> np.datetime64:
        local_s = int(self._timeline.local_times_s[block.start])
        return np.datetime64(local_s, "s").astype("datetime64[M]")
