"""SVG figures for the status and savings reports."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from flexhall.cooling.advisor.advice import Estimate
from flexhall.cooling.analysis.effects import Effect
from flexhall.cooling.analysis.savings import Savings
from flexhall.cooling.analysis.status import Status
from flexhall.reports.plotting import BLUE, DARK_GREY, GREEN, GREY, RED, open_figure

_MAX_PLOTTED_LIMITS = 2  # the tables list all of them
_MAX_PLOTTED_TRIALS = 500
_MIN_PLOTTED_DAYS = 40
_MAX_TITLE_LENGTH = 80
_MAX_AXIS_LABEL_LENGTH = 40
_MAX_TICK_LABEL_LENGTH = 30


def plot_effects(status: Status) -> str:
    """Draw a forest plot of each setpoint's effect on power and on the worst sensors."""
    effects = status.effects
    limit_labels = list(effects[0].sensors)[:_MAX_PLOTTED_LIMITS]
    svg = io.StringIO()
    height_in = 1.2 + 0.3 * len(effects)
    column_count = 1 + len(limit_labels)
    with open_figure(svg, height_in, ncols=column_count, sharey=True, squeeze=False) as grid:
        power_axes, *limit_axes = grid[0]
        _draw_intervals(power_axes, [effect.power_share for effect in effects], scale=100)
        power_axes.set(xlabel="change in power, %")
        for axes, label in zip(limit_axes, limit_labels, strict=True):
            _draw_intervals(axes, [effect.sensors[label] for effect in effects])
            axes.set(xlabel=f"change in the worst of\n{label[:_MAX_AXIS_LABEL_LENGTH]}")
        power_axes.set_yticks(range(len(effects)), list(map(_format_effect_label, effects)))
        power_axes.set_ylim(len(effects) - 0.5, -0.5)
    return svg.getvalue()


def plot_trials(status: Status, power_name: str) -> str:
    """Plot each trial's power, and its worst sensors against their limits."""
    trials = status.trials[-_MAX_PLOTTED_TRIALS:]
    trial_numbers = np.arange(1, len(status.trials) + 1)[-_MAX_PLOTTED_TRIALS:]
    limits = status.limits[:_MAX_PLOTTED_LIMITS]
    svg = io.StringIO()
    height_in = 2.2 + 1.6 * len(limits)
    with open_figure(svg, height_in, nrows=1 + len(limits), sharex=True, squeeze=False) as grid:
        power_axes, *limit_axes = grid[:, 0]
        power = [np.nan if trial.power is None else trial.power for trial in trials]
        power_axes.plot(trial_numbers, power, ".-", color=BLUE, linewidth=0.8)
        power_axes.set_title(power_name[:_MAX_TITLE_LENGTH], loc="left", fontsize=10)
        for axes, limit in zip(limit_axes, limits, strict=True):
            readings = [trial.sensors.get(limit.label, np.nan) for trial in trials]
            axes.plot(trial_numbers, readings, ".-", color=DARK_GREY, linewidth=0.8)
            axes.axhline(limit.limit, color=RED, linewidth=1.2)
            axes.set_title(f"worst of {limit.label}"[:_MAX_TITLE_LENGTH], loc="left", fontsize=10)
        grid[-1, 0].set(xlabel="trial")
        power_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return svg.getvalue()


def plot_daily_power(savings: Savings) -> str:
    """Plot power and its baseline on the advised days, and on three times as many before them."""
    days = savings.days[-max(4 * savings.advised_days, _MIN_PLOTTED_DAYS) :]
    dates = np.array([day.date for day in days], "datetime64[D]")
    power = np.array([day.power for day in days])
    is_advised = np.array([day.advised for day in days])
    svg = io.StringIO()
    with open_figure(svg, height_in=3.2) as axes:
        axes.plot(dates, [day.baseline_power for day in days], color=GREY, label="baseline")
        axes.plot(
            dates[~is_advised],
            power[~is_advised],
            ".",
            color=DARK_GREY,
            label="measured without advice",
        )
        axes.plot(
            dates[is_advised],
            power[is_advised],
            "o",
            color=GREEN,
            markersize=4,
            label="measured with advice",
        )
        axes.set(ylabel="daily mean power")
    return svg.getvalue()


def _draw_intervals(axes: Axes, estimates: list[Estimate], scale: float = 1) -> None:
    """Draw one estimate in each row, in gray if its interval includes zero."""
    axes.axvline(0, color=GREY, linewidth=1)
    for row_index, estimate in enumerate(estimates):
        color = GREY if estimate.low < 0 < estimate.high else BLUE
        axes.plot(
            [scale * estimate.low, scale * estimate.high], [row_index] * 2, color=color, linewidth=2
        )
        axes.plot(scale * estimate.expected, row_index, "o", color=color)


def _format_effect_label(effect: Effect) -> str:
    name = effect.name[:_MAX_TICK_LABEL_LENGTH]
    label = f"{name}  {effect.start:g} \N{RIGHTWARDS ARROW} {effect.end:g}"
    return f"{label} *" if effect.doubts else label
