"""The division of a run's ticks into a warm-up, a bid period and chunks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from flexhall.bidding.simulation.chunks import CHUNK_HOURS, count_ticks, split_ticks
from flexhall.bidding.simulation.cohort_engine.lateness import ArrivalWindow


@dataclass(frozen=True)
class RunLayout:
    """The structure of a run. A trace stores it, so that `settle` evaluates the same periods.

    Attributes:
        period_s: Length of a tick.
        chunks: The ticks of each chunk. A chunk is settled as one delivery.
        bid_ticks: The ticks under the submitted bids, from the end of the warm-up. Only jobs that
            arrive then count toward the late shares.
        second_half_start_tick: The tick from which the backlog is measured.
    """

    period_s: float
    chunks: list[range]
    bid_ticks: range
    second_half_start_tick: int

    @classmethod
    def split_run(
        cls,
        period_s: float,
        tick_count: int,
        warmup_tick_count: int,
        max_bid_hours: float = math.inf,
        bid_change_ticks: Iterable[int] = (),
    ) -> Self:
        """Split a run into chunks that cross no boundary between periods or bids."""
        bid_stop = tick_count
        if math.isfinite(max_bid_hours):
            bid_stop = min(warmup_tick_count + count_ticks(max_bid_hours, period_s), tick_count)
        second_half_start_tick = max(tick_count // 2, warmup_tick_count)
        boundaries = [0, warmup_tick_count, second_half_start_tick, bid_stop, tick_count]
        chunks = split_ticks([*boundaries, *bid_change_ticks], count_ticks(CHUNK_HOURS, period_s))
        return cls(period_s, chunks, range(warmup_tick_count, bid_stop), second_half_start_tick)

    @property
    def tick_count(self) -> int:
        return self.chunks[-1].stop

    @property
    def duration_s(self) -> float:
        return self.tick_count * self.period_s

    @property
    def warmup_s(self) -> float:
        return self.bid_ticks.start * self.period_s

    @property
    def second_half_start_s(self) -> float:
        return self.second_half_start_tick * self.period_s

    @property
    def arrival_window(self) -> ArrivalWindow:
        """The arrival times of counted jobs. With no warm-up, the initial state's jobs count."""
        return self.warmup_s or -math.inf, self.bid_ticks.stop * self.period_s


class IntervalLayout(RunLayout):
    """A run that scores only `bid_ticks`, with the jobs that are present during those ticks."""

    @classmethod
    def split_interval_run(
        cls, period_s: float, tick_count: int, warmup_tick_count: int, interval_hours: float
    ) -> Self:
        stop_tick = min(warmup_tick_count + count_ticks(interval_hours, period_s), tick_count)
        boundaries = [0, warmup_tick_count, stop_tick, tick_count]
        chunks = split_ticks(boundaries, count_ticks(CHUNK_HOURS, period_s))
        return cls(period_s, chunks, range(warmup_tick_count, stop_tick), warmup_tick_count)

    @property
    def arrival_window(self) -> ArrivalWindow:
        return -math.inf, self.bid_ticks.stop * self.period_s
