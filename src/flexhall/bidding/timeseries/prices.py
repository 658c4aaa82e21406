"""Market prices as piecewise-constant time series, with their means and forecasts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

LOOKBACK_DAYS = 7


@dataclass(frozen=True, eq=False)
class PriceSeries:
    """A piecewise-constant price. Its intervals are sorted and disjoint, and may leave gaps.

    Attributes:
        starts_s: Start of each interval in Unix time, inclusive. Shape (interval_count,).
        ends_s: End of each interval in Unix time, exclusive.
        usd_per_mwh: Price in each interval.
    """

    starts_s: FloatArray
    ends_s: FloatArray
    usd_per_mwh: FloatArray

    def get_prices(self, times_s: FloatArray) -> FloatArray:
        """Look up the price at each time.

        Args:
            times_s: Unix times.

        Returns:
            Prices in $/MWh, with NaN for a time that is in no interval.
        """
        indices = self.starts_s.searchsorted(times_s, "right") - 1
        is_covered = (indices >= 0) & (times_s < self.ends_s[indices])
        return np.where(is_covered, self.usd_per_mwh[indices], np.nan)

    def compute_mean(self, from_s: float = -math.inf, to_s: float = math.inf) -> float:
        """Compute the duration-weighted mean price in a window, by default the whole series.

        Args:
            from_s: Start of the window in Unix time.
            to_s: End of the window in Unix time.

        Returns:
            The mean in $/MWh, or NaN if no interval overlaps the window.
        """
        window, durations_s = self._clip_intervals(from_s, to_s)
        if not durations_s.any():
            return math.nan
        return float(durations_s @ self.usd_per_mwh[window] / durations_s.sum())

    def compute_covered_s(self, from_s: float = -math.inf, to_s: float = math.inf) -> float:
        """Return the time that has a price in a window, by default the whole series.

        :meta private:
        """
        _, durations_s = self._clip_intervals(from_s, to_s)
        return float(durations_s.sum())

    def select_ended_by(self, now_s: float) -> "PriceSeries":
        """Return the series of the intervals that have ended.

        Args:
            now_s: Unix time by which an interval must have ended.
        """
        ended = slice(self.ends_s.searchsorted(now_s, "right"))
        return PriceSeries(self.starts_s[ended], self.ends_s[ended], self.usd_per_mwh[ended])

    def compute_last_week_mean(self) -> float:
        """Return the mean price of the series' last seven days, or NaN if it is empty."""
        if not len(self.ends_s):
            return math.nan
        return self.compute_mean(self.ends_s[-1] - LOOKBACK_DAYS * DAY_S)

    def forecast_mean(self, from_s: float, to_s: float) -> float:
        """Forecast the mean price in a window by blending persistence with a daily profile.

        The forecast is the average of the series' last hour and of the same window on each of the
        seven previous days. If none of those days has a price, it is the last hour's mean alone.

        Args:
            from_s: Start of the window in Unix time.
            to_s: End of the window in Unix time.

        Returns:
            The forecast in $/MWh, or NaN if the series is empty.
        """
        if not len(self.ends_s):
            return math.nan
        last_hour_mean = self.compute_mean(self.ends_s[-1] - 3600)
        lagged_means = [
            self.compute_mean(from_s - lag_days * DAY_S, to_s - lag_days * DAY_S)
            for lag_days in range(1, LOOKBACK_DAYS + 1)
        ]
        lagged_means = [mean for mean in lagged_means if not math.isnan(mean)]
        if not lagged_means:
            return last_hour_mean
        return (last_hour_mean + sum(lagged_means) / len(lagged_means)) / 2

    def _clip_intervals(self, from_s: float, to_s: float) -> tuple[slice, FloatArray]:
        """Return the intervals that overlap a window, and the duration of each overlap."""
        window = slice(self.ends_s.searchsorted(from_s, "right"), self.starts_s.searchsorted(to_s))
        clipped_starts_s = np.maximum(self.starts_s[window], from_s)
        clipped_ends_s = np.minimum(self.ends_s[window], to_s)
        return window, clipped_ends_s - clipped_starts_s


@dataclass(frozen=True, eq=False)
class Prices:
    """Market prices, as returned by `read_prices`.

    Attributes:
        series: A series for each price type that the tables contain: "energy", "reserve" or
            "performance".
        source: Names of the files, as shown in results and messages.
        timezone: The market's time zone if a table is a PJM or NYISO export, otherwise None.
        notes: Assumptions that were made while reading the tables.
        span_s: Start and end, in Unix time, of the time in which every series has a price.
    """

    series: dict[str, PriceSeries]
    source: str
    timezone: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def span_s(self) -> tuple[float, float]:
        starts_s, ends_s = self._common_intervals_s
        return starts_s[0], ends_s[-1]

    @property
    def has_common_period(self) -> bool:
        """Whether there is any time at which every series has a price.

        :meta private:
        """
        starts_s, _ = self._common_intervals_s
        return bool(len(starts_s))

    def select_common_period(self) -> "Prices":
        """Return the series restricted to the times at which all of them have a price.

        :meta private:
        """
        starts_s, ends_s = self._common_intervals_s
        common_series = {
            price_type: PriceSeries(starts_s, ends_s, series.get_prices(starts_s))
            for price_type, series in self.series.items()
        }
        return replace(self, series=common_series)

    @cached_property
    def _common_intervals_s(self) -> tuple[FloatArray, FloatArray]:
        """The starts and ends of the intervals in which every series has a constant price."""
        all_series = self.series.values()
        boundaries_s = np.unique(
            np.concatenate([np.append(series.starts_s, series.ends_s) for series in all_series])
        )
        starts_s = boundaries_s[:-1]
        is_common = ~np.isnan([series.get_prices(starts_s) for series in all_series]).any(axis=0)
        return starts_s[is_common], boundaries_s[1:][is_common]
