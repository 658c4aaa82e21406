"""The operator's page of a running service."""

import datetime as dt
import io
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
from matplotlib.axes import Axes

from flexhall.bidding.bids import Bid
from flexhall.config import Site
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.analysis.savings import Savings
from flexhall.cooling.data.limit_bounds import LimitBound, list_limit_bounds
from flexhall.cooling.data.readings import ReadingSeries
from flexhall.reports.bidding.formatting import format_kw, format_usd, has_power_limit
from flexhall.reports.cooling.summary import describe_validity, format_estimate, format_power_name
from flexhall.reports.html import inline_svg, render_template
from flexhall.reports.plotting import BLUE, DARK_GREY, RED, open_figure
from flexhall.reports.terminal import format_percent_with_interval
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import format_list

_BIN_COUNT = 400
_MAX_PLOTTED_BOUNDS = 3
_MAX_TITLE_LENGTH = 80
_HOURS_AXIS_THRESHOLD_S = 7200  # a shorter span is labeled in minutes


@dataclass(frozen=True)
class ServiceStatus:
    """The state of the service that the operator page shows.

    `problems` describes every failure other than `stale_points`. `current_bid` is in force, and
    `latest_bid` was made last. `readings_svg` is the result of `plot_recent_readings`.
    """

    stale_points: list[str]
    problems: list[str]
    unknown_points: list[str]
    advice: Advice | None
    advice_time_s: float
    savings: Savings | None
    current_bid: Bid | None
    latest_bid: Bid | None
    readings_svg: str


def render_operator_page(site: Site, status: ServiceStatus) -> str:
    filters = {
        "kw": format_kw,
        "usd": format_usd,
        "has_power_limit": has_power_limit,
        "percent_with_interval": format_percent_with_interval,
        "name_list": format_list,
        "estimate": format_estimate,
        "validity": describe_validity,
        "power_name": format_power_name,
        "local_time": partial(_format_display_time, timezone=site.timezone),
        "inline_svg": inline_svg,
    }
    bids_by_label = {}
    if status.current_bid:
        bids_by_label["Current"] = status.current_bid
    if status.latest_bid and status.latest_bid is not status.current_bid:
        bids_by_label["Next"] = status.latest_bid
    return render_template(
        "operator_page.html",
        filters,
        site=site,
        status=status,
        time_s=time.time(),
        bids_by_label=bids_by_label,
    )


def plot_recent_readings(
    site: Site,
    point_names: Sequence[str],
    read_series: Callable[[str], ReadingSeries],
    start_s: float,
    span_s: float,
) -> str:
    """Plot cooling power, and for each of the first limits its worst sensor, in time bins.

    The sensors are selected from `point_names`. `read_series` returns a point's readings since the
    Unix time `start_s`. The result is an SVG document, or an empty string without readings.
    """
    cooling = site.require_cooling()
    bounds = list_limit_bounds(cooling)[:_MAX_PLOTTED_BOUNDS]
    bin_starts_ms = 1000 * (start_s + np.linspace(0, span_s, _BIN_COUNT, endpoint=False))
    total_power, *subtracted_powers = (
        _compute_bin_maxima([read_series(name)], bin_starts_ms)
        for name in cooling.power_column_names
    )
    power = total_power - sum(subtracted_powers)
    worst_readings = [
        _compute_worst_readings(bound, point_names, read_series, bin_starts_ms) for bound in bounds
    ]
    if np.isnan([power, *worst_readings]).all():
        return ""

    unit_name, unit_s = ("hours", 3600) if span_s > _HOURS_AXIS_THRESHOLD_S else ("minutes", 60)
    bin_ages = (start_s + span_s - bin_starts_ms / 1000) / unit_s
    panel_count = 1 + len(bounds)
    height_in = 0.6 + 1.6 * panel_count
    svg = io.StringIO()
    with open_figure(svg, height_in, nrows=panel_count, sharex=True, squeeze=False) as grid:
        power_axes, *bound_axes = grid[:, 0]
        _draw_panel(power_axes, bin_ages, power, title=format_power_name(site), color=BLUE)
        for axes, bound, readings in zip(bound_axes, bounds, worst_readings, strict=True):
            _draw_panel(axes, bin_ages, readings, title=f"worst of {bound.label}", color=DARK_GREY)
            axes.axhline(bound.value, color=RED, linewidth=1.2)
        grid[-1, 0].set(xlabel=f"{unit_name} ago", xlim=(span_s / unit_s, 0))
    return svg.getvalue()


def _compute_worst_readings(
    bound: LimitBound,
    point_names: Sequence[str],
    read_series: Callable[[str], ReadingSeries],
    bin_starts_ms: FloatArray,
) -> FloatArray:
    """Return each bin's highest reading for an upper bound, and its lowest for a lower bound."""
    sensor_series = (read_series(name) for name in point_names if bound.limit.matches_sensor(name))
    return bound.sign * _compute_bin_maxima(sensor_series, bin_starts_ms, bound.sign)


def _compute_bin_maxima(
    all_series: Iterable[ReadingSeries], bin_starts_ms: FloatArray, sign: int = 1
) -> FloatArray:
    """Return the maximum of `sign * value` in each time bin, or NaN for an empty bin."""
    maxima = np.full(len(bin_starts_ms), np.nan)
    for series in all_series:
        bin_indices = (bin_starts_ms.searchsorted(series.times_ms, "right") - 1).clip(min=0)
        np.fmax.at(maxima, bin_indices, sign * series.values)
    return maxima


def _draw_panel(axes: Axes, ages: FloatArray, values: FloatArray, title: str, color: str) -> None:
    has_value = ~np.isnan(values)
    axes.plot(ages[has_value], values[has_value], ".", markersize=3, color=color)
    axes.set_title(title[:_MAX_TITLE_LENGTH], loc="left", fontsize=10)


def _format_display_time(time_s: float, timezone: str) -> str:
    return f"{dt.datetime.fromtimestamp(time_s, ZoneInfo(timezone)):%Y-%m-%d %H:%M:%S %Z}"
