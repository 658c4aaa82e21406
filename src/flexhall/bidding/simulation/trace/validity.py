"""Find the ticks of a live recording that lack a current signal or meter reading."""

import numpy as np
import pandas as pd

from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray

_MAX_GAP_TICKS = 20_000_000  # bounds the memory that a wrong `time_s` can take

_MIN_MISSED_UPDATES = 10  # the default `stale_s`, in periods of the default signal
_MIN_UPDATE_COUNT = 10  # for an estimate of the update period
# PJM's RegA and RegD hold a value for less than a minute, except at ±1.
_MAX_CONSTANT_S = 600
_MAX_SATURATED_S = 3600


def map_ticks_to_rows(times_s: FloatArray, period_s: float) -> tuple[IndexArray, BoolArray]:
    """Return the last row at or before each tick, and whether that row is the tick's own.

    Raises:
        ValueError: If `times_s` is negative or does not rise, or its gaps are too long.
    """
    row_ticks = np.rint(times_s / period_s)
    if row_ticks[0] < 0 or (np.diff(row_ticks) <= 0).any():
        raise ValueError(
            f"time_s must not be negative, and must rise by at least {period_s:g} in each row"
        )
    gap_tick_count = row_ticks[-1] + 1 - len(row_ticks)
    if gap_tick_count > _MAX_GAP_TICKS:
        raise ValueError(
            f"time_s may skip at most {_MAX_GAP_TICKS:,} ticks, got {gap_tick_count:,.0f}"
        )
    ticks = np.arange(row_ticks[-1] + 1)
    row_indices = np.maximum(row_ticks.searchsorted(ticks, "right") - 1, 0)
    return row_indices, row_ticks[row_indices] == ticks


def read_valid_ticks(power: pd.DataFrame, stale_tick_count: int) -> BoolArray:
    """Return the column `valid`, with each outage extended back to its input's last update.

    The follower detects an outage only after `stale_s`, and until then repeats the last value.

    Args:
        power: The rows of power.csv.
        stale_tick_count: The follower's `stale_s`, in ticks.
    """
    is_valid: BoolArray = power["valid"].to_numpy() == 1
    has_reserve = power["bid_reserve_kw"].to_numpy() > 0
    signal = power["signal"].to_numpy()
    power_kw = power["power_kw"].to_numpy()
    for last_tick in np.flatnonzero(is_valid[:-1] & ~is_valid[1:]):
        ticks = slice(max(last_tick - stale_tick_count, 0), last_tick + 1)
        repeat_count = _count_final_repeats(power_kw[ticks])
        if has_reserve[last_tick]:
            repeat_count = max(repeat_count, _count_final_repeats(signal[ticks]))
        is_valid[ticks.stop - repeat_count : ticks.stop] = False
    return is_valid


def _count_final_repeats(values: FloatArray) -> int:
    """Count the trailing values that equal their predecessor."""
    is_repeat = values[1:] == values[:-1]
    return int(np.logical_and.accumulate(is_repeat[::-1]).sum())


def infer_valid_ticks(
    power: pd.DataFrame, is_uncapped: BoolArray, period_s: float, is_metered: bool
) -> BoolArray:
    """Infer the column `valid` for a recording of format version 1, which lacks it.

    While an input was stale, the follower repeated its last value, lifted every cap and stopped the
    standby jobs. A value that repeats for longer than a regulation signal does is stale too.

    Args:
        power: The rows of power.csv.
        is_uncapped: Whether no job type was capped, shape (tick_count,).
        period_s: Length of a tick.
        is_metered: Whether `power_kw` is from a meter, and not from the model.
    """
    signal = power["signal"].to_numpy()
    has_reserve = power["bid_reserve_kw"].to_numpy() > 0
    # At a signal of -1, a working follower lifts its caps too.
    is_failsafe = is_uncapped & (power["standby_kw"].to_numpy() == 0)
    is_failsafe &= ~(has_reserve & (signal == -1))
    max_constant_s = np.where(np.abs(signal) == 1, _MAX_SATURATED_S, _MAX_CONSTANT_S)

    def find_stale_ticks(values: FloatArray) -> BoolArray:
        run_lengths = np.diff(np.flatnonzero(np.diff(values, prepend=np.inf, append=np.inf)))
        update_ticks = np.median(run_lengths) if len(run_lengths) >= _MIN_UPDATE_COUNT else 1
        constant_ticks = np.repeat(run_lengths, run_lengths)
        has_missed_updates = constant_ticks >= _MIN_MISSED_UPDATES * update_ticks
        is_frozen = constant_ticks * period_s >= max_constant_s
        is_repeat = np.diff(values, prepend=values[0]) == 0
        return is_repeat & ((has_missed_updates & is_failsafe) | (is_frozen & has_reserve))

    is_stale = has_reserve & find_stale_ticks(signal)
    if is_metered:
        is_stale |= find_stale_ticks(power["power_kw"].to_numpy())
    return ~is_stale
