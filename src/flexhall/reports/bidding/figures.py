"""Figures of the bid and run reports. Each function returns an SVG document."""

import io

import numpy as np

from flexhall.bidding.bid_check import Check
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.tracking import TRACKING_BAND
from flexhall.bidding.markets import Delivery
from flexhall.bidding.strategies.report_data import CostSurface
from flexhall.config import Site
from flexhall.reports.bidding.figure_data import (
    MAX_DELAY_RATIO,
    EventDeliveries,
    FigureDataRecorder,
)
from flexhall.reports.bidding.formatting import format_usd
from flexhall.reports.plotting import BLUE, DARK_GREY, GREEN, GREY, LIGHT_BLUE, RED, open_figure

_MAX_POWER_PLOT_S = 2 * 3600
_EVENT_MARGIN_S = 3600
_BAND_POINT_COUNT = 700
_MAX_TYPE_NAME_LENGTH = 30


def plot_power(delivery: Delivery, show_target: bool = True) -> str:
    """Plot metered power, and its target or limit, over the first hours of `delivery`."""
    max_tick_count = round(_MAX_POWER_PLOT_S / delivery.period_s)
    power_kw = delivery.power_kw[:max_tick_count]
    target_kw = delivery.bid_power_kw - delivery.reserve_kw * delivery.signal[:max_tick_count]
    minutes = np.arange(len(power_kw)) * delivery.period_s / 60
    with open_figure(svg := io.StringIO(), height_in=3.1) as axes:
        if delivery.reserve_kw:
            # Matplotlib simplifies lines but not filled areas, so downsample the band.
            stride = max(len(minutes) // _BAND_POINT_COUNT, 1)
            half_width_kw = TRACKING_BAND * delivery.reserve_kw
            axes.fill_between(
                minutes[::stride],
                target_kw[::stride] - half_width_kw,
                target_kw[::stride] + half_width_kw,
                color=LIGHT_BLUE,
                linewidth=0,
                label=f"target ± {TRACKING_BAND} R",
            )
        if show_target:
            target_label = "target" if delivery.reserve_kw else "power limit"
            axes.plot(minutes, target_kw, color=BLUE, linewidth=1, label=target_label)
        axes.plot(minutes, power_kw, color=DARK_GREY, linewidth=0.8, label="power")
        axes.set(xlabel="minutes", ylabel="kW", xlim=(0, len(minutes) * delivery.period_s / 60))
    return svg.getvalue()


def plot_event_power(event: EventDeliveries) -> str:
    """Plot metered power from up to an hour before a curtailment event until an hour after it."""
    period_s = event.before.period_s
    margin_tick_count = round(_EVENT_MARGIN_S / period_s)
    before_kw = event.before.power_kw[-margin_tick_count:]
    during_kw = np.concatenate([delivery.power_kw for delivery in event.during])
    power_kw = np.concatenate([before_kw, during_kw, event.after.power_kw[:margin_tick_count]])
    minutes = (np.arange(len(power_kw)) - len(before_kw)) * period_s / 60
    event_minutes = len(during_kw) * period_s / 60
    limit_kw = event.during[0].bid_power_kw
    with open_figure(svg := io.StringIO(), height_in=3.1) as axes:
        axes.axvspan(0, event_minutes, color=LIGHT_BLUE, linewidth=0, label="event")
        axes.plot([0, event_minutes], [limit_kw] * 2, color=BLUE, linewidth=2, label="power limit")
        axes.plot(minutes, power_kw, color=DARK_GREY, linewidth=0.8, label="power")
        axes.set(
            xlabel="minutes from the event's start", ylabel="kW", xlim=(minutes[0], minutes[-1])
        )
    return svg.getvalue()


def plot_saving_breakdown(check: Check) -> str:
    """Plot a waterfall chart from the baseline cost to the cost with the bid."""
    baseline_usd = check.baseline_usd_per_hour
    cost_usd = check.cost_usd_per_hour
    capping_usd = check.capping_saving_share * baseline_usd
    reserve_usd = check.reserve_saving_share * baseline_usd
    reserve_label = "Event revenue" if check.event_hours else "Saving from reserve"
    amounts_usd = [baseline_usd, capping_usd, reserve_usd, cost_usd]
    with open_figure(svg := io.StringIO(), height_in=1.9) as axes:
        bars = axes.barh(
            ["Baseline cost", "Saving from capping", reserve_label, "Cost with this bid"],
            amounts_usd,
            left=[0, baseline_usd - capping_usd, cost_usd, 0],
            color=[GREY, GREEN, GREEN, BLUE],
            height=0.65,
        )
        axes.bar_label(bars, [format_usd(amount) for amount in amounts_usd], padding=4)
        axes.use_sticky_edges = False
        axes.margins(x=0.1)
        # A negative cost needs space for its label to the left of the bar.
        axis_start_usd = 1.1 * cost_usd - 0.12 * baseline_usd if cost_usd < 0 else 0
        axes.set(xlabel="$ per hour", xlim=(axis_start_usd, None))
        axes.invert_yaxis()
    return svg.getvalue()


def plot_slowdowns(site: Site, recorder: FigureDataRecorder) -> str:
    """Plot each job type's median slowdown, and the quantile that its lateness limit constrains."""
    on_time_shares = np.array([1 - job_type.max_late_share for job_type in site.job_types])
    median_percent = 100 * recorder.compute_delay_ratio_quantile(0.5)
    constrained_percent = 100 * recorder.compute_delay_ratio_quantile(on_time_shares)
    if np.ptp(on_time_shares) == 0:
        constrained_label = f"{on_time_shares[0]:.0%} quantile"
    else:
        constrained_label = "quantile that must be on time"
    type_labels = [
        f"{job_type.name[:_MAX_TYPE_NAME_LENGTH]}  (limit {job_type.qos_threshold:g})"
        for job_type in site.job_types
    ]
    positions = np.arange(len(type_labels))
    max_percent = min(np.nan_to_num(constrained_percent).max() + 10, 100 * MAX_DELAY_RATIO)
    with open_figure(svg := io.StringIO(), height_in=1.1 + 0.27 * len(positions)) as axes:
        axes.barh(
            positions, constrained_percent, color=LIGHT_BLUE, height=0.65, label=constrained_label
        )
        axes.barh(positions, median_percent, color=BLUE, height=0.65, label="median")
        axes.axvline(100, color=RED, linewidth=1.5, label="limit")
        axes.set_yticks(positions, type_labels)
        axes.set(xlabel="slowdown, % of the type's limit", xlim=(0, max(max_percent, 110)))
        axes.set_ylim(len(positions) - 0.4, -0.6)
    return svg.getvalue()


def plot_cost_surface(bid: Bid, surface: CostSurface) -> str:
    """Plot cost contours over P and R.

    The plot follows Fig. 4 of the CONDOR paper, but shows the feasible region, not a penalty term.
    """
    grid = (surface.power_kw, surface.reserve_kw)
    # The ratio rises steeply outside the feasible region, so its clipped logarithm interpolates the
    # boundary between two grid points more accurately.
    log_ratio = np.log(np.clip(surface.max_constraint_ratio, 0.3, 3))
    with open_figure(svg := io.StringIO(), height_in=4.2) as axes:
        contours = axes.contourf(*grid, surface.cost_usd_per_hour, levels=12, cmap="YlGnBu_r")
        axes.figure.colorbar(contours, ax=axes, label="$ per hour")
        axes.contourf(*grid, log_ratio, levels=[0, 2], colors="white", alpha=0.75)
        if log_ratio.min() < 0 < log_ratio.max():
            axes.contour(*grid, log_ratio, levels=[0], colors=RED, linewidths=1.5)
            # A contour has no legend entry, so add an empty line as a proxy.
            axes.plot([], [], color=RED, label="feasible region boundary (faded: infeasible)")
        axes.plot(
            bid.power_kw,
            bid.reserve_kw,
            linestyle="",
            marker="o",
            markersize=9,
            markerfacecolor="white",
            markeredgecolor=DARK_GREY,
            markeredgewidth=2,
            clip_on=False,
            label="this bid",
        )
        axes.set(xlabel="power P, kW", ylabel="reserve R, kW")
    return svg.getvalue()
