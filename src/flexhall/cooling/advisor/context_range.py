"""The range that the context can reach while an advice is valid."""

from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig, Site
from flexhall.cooling.data.observations import Observations
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S, HOUR_S
from flexhall.utils.text import normalize_name

_MIN_LOAD_CHANGE_SHARE = 0.1

_CHANGE_QUANTILE = 0.995  # excludes a few outages and glitches in a long log
_MAX_ROW_GAP_S = 2 * DAY_S  # the change over a longer gap says nothing about a few hours

# With fewer rows, the weather is assumed to move by at least two degrees or percentage points.
_MIN_HISTORY_ROW_COUNT = 12
_DEFAULT_WEATHER_CHANGE = 2

# Any context variable may be an IT load, unless its name marks it as weather.
_WEATHER_WORDS = {
    *("temperature", "temp", "degc", "degf", "oat", "ambient", "outdoor", "outside"),
    *("bulb", "wetbulb", "drybulb", "wb", "dew", "dewpoint", "humidity", "rh", "enthalpy"),
}
_TEMPERATURE_UNITS = {"c", "f", "k"}
_HUMIDITY_WORDS = {"humidity", "rh"}
_LOAD_WORDS = {"it", "load", "power", "w", "kw", "mw", "kva", "amps", "ups", "pdu"}


class ContextHistory(NamedTuple):
    """Statistics of each context variable over `row_count` rows.

    `falls` and `rises` are how far it has moved within `valid_hours`. Neither is negative.
    """

    falls: FloatArray
    rises: FloatArray
    maxima: FloatArray
    row_count: int

    def merge_history(self, other: "ContextHistory") -> "ContextHistory":
        return ContextHistory(
            falls=np.maximum(self.falls, other.falls),
            rises=np.maximum(self.rises, other.rises),
            maxima=np.maximum(self.maxima, other.maxima),
            row_count=self.row_count + other.row_count,
        )


class ContextRange(NamedTuple):
    low: FloatArray
    high: FloatArray


def summarize_context_history(cooling: CoolingConfig, observations: Observations) -> ContextHistory:
    """Take a high quantile, over the rows, of the largest change in the following `valid_hours`.

    Each window extends to the first row at or after its end, so that sparse rows still count.
    """
    times_s = observations.times_s
    contexts = observations.inputs[:, len(cooling.setpoints) :]
    maxima = contexts.max(axis=0, initial=-np.inf)
    if not contexts.size:
        no_change = np.zeros(len(cooling.context))
        return ContextHistory(no_change, no_change, maxima, len(observations))
    end_times_s = times_s + HOUR_S * cooling.valid_hours
    stop_indices = np.minimum(
        times_s.searchsorted(end_times_s) + 1, times_s.searchsorted(end_times_s + _MAX_ROW_GAP_S)
    )
    # Every second interval between these boundaries is a window. The padding is in none of them.
    boundaries = np.column_stack([np.arange(len(times_s)), stop_indices]).ravel()
    padded = np.vstack([contexts, contexts[-1]])
    falls = contexts - np.minimum.reduceat(padded, boundaries)[::2]
    rises = np.maximum.reduceat(padded, boundaries)[::2] - contexts
    large_falls, large_rises = np.quantile(
        [falls, rises], _CHANGE_QUANTILE, axis=1, method="higher"
    )
    return ContextHistory(large_falls, large_rises, maxima, len(observations))


def compute_context_range(site: Site, context: FloatArray, history: ContextHistory) -> ContextRange:
    """Compute the range around `context` that an advice must be certified over."""
    cooling = site.require_cooling()
    margins = cooling.context_margin or {}
    low = context - history.falls
    high = context + history.rises
    for index, (name, value) in enumerate(zip(cooling.context, context.tolist(), strict=True)):
        if name in margins:
            low[index] = value - margins[name]
            high[index] = value + margins[name]
            continue
        if name == site.meter.it_load or not _is_weather(name):
            # The recovery from a dip is a large rise, but it leads to no new maximum.
            high[index] = min(high[index], history.maxima[index])
            low[index] = max(low[index], 0)
            min_change = _MIN_LOAD_CHANGE_SHARE * abs(value)
            min_value, max_value = _compute_load_range_under_bids(site, name, value)
        else:
            min_change = _get_min_weather_change(name, value, history.row_count)
            min_value = max_value = value
        low[index] = min(low[index], value - min_change, min_value)
        high[index] = max(high[index], value + min_change, max_value)
    return ContextRange(low, high)


def _is_weather(name: str) -> bool:
    words = normalize_name(name).split("_")
    has_weather_word = not _WEATHER_WORDS.isdisjoint(words) or words[-1] in _TEMPERATURE_UNITS
    return has_weather_word and _LOAD_WORDS.isdisjoint(words)


def _get_min_weather_change(name: str, value: float, history_row_count: int) -> float:
    if history_row_count >= _MIN_HISTORY_ROW_COUNT:
        return 0
    is_share = value <= 1 and not _HUMIDITY_WORDS.isdisjoint(normalize_name(name).split("_"))
    return _DEFAULT_WEATHER_CHANGE / 100 if is_share else _DEFAULT_WEATHER_CHANGE


def _compute_load_range_under_bids(site: Site, name: str, load: float) -> tuple[float, float]:
    """Return the lowest and highest IT load that any bid can cause, in the unit of the log."""
    if site.cluster is None or site.meter.it_load not in (None, name):
        return load, load
    meter = site.meter
    idle_load = site.cluster.total_idle_power_kw / meter.kw_per_log_unit
    max_load = site.max_cluster_power_kw / meter.kw_per_log_unit
    if meter.it_load:
        other_load = meter.other_it_kw / meter.kw_per_log_unit
        return other_load + idle_load, other_load + max_load
    if load < idle_load:  # this variable cannot include the cluster's power
        return load, load
    # The cluster's part of the load is unknown, so it may be at either end of its range.
    swing = max_load - idle_load
    return max(load - swing, idle_load), load + swing
