"""Time series of a backtest's market blocks."""

import io
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flexhall.bidding.backtest.results import Backtest
from flexhall.reports.plotting import BLUE, DARK_GREY, GREEN, GREY, LIGHT_BLUE, RED, open_figure
from flexhall.utils.arrays import FloatArray

_MAX_POINT_COUNT = 700


def plot_backtest_blocks(backtest: Backtest) -> str:
    """Return an SVG of power, varying prices, scores and the cumulative saving over time."""
    blocks = _downsample_blocks(backtest)
    edges_h = np.append(blocks["start_h"], backtest.hours)
    has_reserve = any(block.reserve_kw > 0 for block in backtest.blocks)
    prices = blocks[["energy_usd_per_mwh", "reserve_usd_per_mwh"]]
    has_varying_prices = bool(prices.round(6).nunique().max() > 1)
    panel_count = 2 + has_varying_prices + has_reserve

    with open_figure(
        svg := io.StringIO(), height_in=0.9 + 1.5 * panel_count, nrows=panel_count, sharex=True
    ) as axes_array:
        panels = iter(axes_array)
        _draw_power(next(panels), blocks, edges_h)
        if has_varying_prices:
            _draw_prices(next(panels), blocks, edges_h)
        if has_reserve:
            _draw_scores(next(panels), blocks, backtest.idle_score)
        _draw_cumulative_saving(next(panels), blocks, edges_h)
    return svg.getvalue()


def _downsample_blocks(backtest: Backtest) -> pd.DataFrame:
    """Add the plotted columns, and average adjacent blocks to at most `_MAX_POINT_COUNT` rows."""
    blocks = backtest.to_frame().drop(columns="start").astype(float)
    blocks["start_h"] = blocks["hours"].cumsum() - blocks["hours"]
    blocks["cumulative_saving_usd"] = (blocks["baseline_usd"] - blocks["cost_usd"]).cumsum()
    has_reserve = blocks["reserve_kw"] > 0
    blocks["min_target_kw"] = (blocks["power_kw"] - blocks["reserve_kw"]).where(has_reserve)
    blocks["max_target_kw"] = (blocks["power_kw"] + blocks["reserve_kw"]).where(has_reserve)
    group_size = math.ceil(len(blocks) / _MAX_POINT_COUNT)
    return blocks.groupby(np.arange(len(blocks)) // group_size).mean()


def _draw_power(axes: Axes, blocks: pd.DataFrame, edges_h: FloatArray) -> None:
    if blocks["reserve_kw"].any():
        axes.stairs(
            blocks["max_target_kw"],
            edges_h,
            baseline=blocks["min_target_kw"],
            fill=True,
            color=LIGHT_BLUE,
            label="P ± R",
        )
    axes.stairs(
        blocks["mean_power_kw"], edges_h, baseline=None, color=DARK_GREY, label="mean power"
    )
    axes.use_sticky_edges = False
    axes.set(ylabel="kW")


def _draw_prices(axes: Axes, blocks: pd.DataFrame, edges_h: FloatArray) -> None:
    for name, color in ("energy", GREY), ("reserve", BLUE):
        prices = blocks[f"{name}_usd_per_mwh"]
        axes.stairs(prices, edges_h, baseline=None, color=color, label=f"{name} price")
    axes.set(ylabel="$/MWh")


def _draw_scores(axes: Axes, blocks: pd.DataFrame, idle_score: float | None) -> None:
    axes.plot(blocks["start_h"], blocks["score"], ".", color=BLUE, markersize=4)
    if idle_score is not None:
        axes.axhline(idle_score, color=RED, linewidth=1, label="score with no response")
    axes.set(ylabel="score", ylim=(0, 1.05))


def _draw_cumulative_saving(axes: Axes, blocks: pd.DataFrame, edges_h: FloatArray) -> None:
    axes.plot(edges_h, np.append(0, blocks["cumulative_saving_usd"]), color=GREEN)
    axes.set(xlabel="hours settled", ylabel="cumulative saving, $", xlim=(0, edges_h[-1]))
