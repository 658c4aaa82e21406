"""When a market's blocks start and end, and when their bids are due. Times are Unix seconds."""

import datetime as dt
import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from flexhall.utils.datetimes import DAY_S, HOUR_S

_MAX_SEARCH_LEAD_S = 300


@dataclass(frozen=True)
class MarketCalendar(ABC):
    """A division of time into blocks that follow the local clock."""

    timezone: str  # IANA name of the zone whose wall clock the blocks follow
    gate_lead_s: float  # time from gate closure to the start of the block

    @property
    def search_lead_s(self) -> float:
        """The time that is allowed for a search, which must end by gate closure."""
        return _MAX_SEARCH_LEAD_S

    @property
    def decision_lead_s(self) -> float:
        """The time from the start of a search, when its inputs are read, to the block's start."""
        return self.search_lead_s + self.gate_lead_s

    def get_gate_closure_s(self, block_start_s: float) -> float:
        return block_start_s - self.gate_lead_s

    def get_decision_time_s(self, block_start_s: float) -> float:
        return block_start_s - self.decision_lead_s

    def get_open_block_start_s(self, now_s: float) -> float:
        """Return the start of the first block whose gate closes after `now_s`."""
        return self.get_block_end_s(now_s + self.gate_lead_s)

    def get_block_end_s(self, time_s: float) -> float:
        """Return the end of the block that contains `time_s`. A clock change also ends a block."""
        offset_s = self._get_utc_offset_s(time_s)
        end_s = self._get_local_block_end_s(time_s + offset_s) - offset_s
        seconds = range(math.ceil(time_s), math.ceil(end_s))
        if not seconds or self._get_utc_offset_s(seconds[-1]) == offset_s:
            return end_s
        # Find the first second after the clock change.
        index = bisect_left(seconds, True, key=lambda s: self._get_utc_offset_s(s) != offset_s)
        return float(seconds[index])

    def accepts_bid(self, time_s: float) -> bool:
        """Return whether the block that contains `time_s` accepts a bid."""
        return True

    @abstractmethod
    def _get_local_block_end_s(self, local_s: float) -> float:
        """Return the next block boundary, with both times as wall-clock seconds since 1970."""

    def _get_utc_offset_s(self, time_s: float) -> float:
        offset = dt.datetime.fromtimestamp(time_s, ZoneInfo(self.timezone)).utcoffset()
        return offset.total_seconds() if offset else 0.0


@dataclass(frozen=True)
class UniformCalendar(MarketCalendar):
    """Blocks of `block_s` from each local midnight. The last block of a day may be shorter."""

    block_s: float

    @property
    def search_lead_s(self) -> float:
        return min(_MAX_SEARCH_LEAD_S, self.block_s / 3)

    def _get_local_block_end_s(self, local_s: float) -> float:
        day, time_of_day_s = divmod(local_s, DAY_S)
        # The tolerance assigns a boundary with rounding error to the block that starts there.
        block_index = (time_of_day_s + 1e-6) // self.block_s
        return day * DAY_S + min((block_index + 1) * self.block_s, DAY_S)


@dataclass(frozen=True)
class DailyEventCalendar(MarketCalendar):
    """One event a day, which is the only block with a bid. Other time is in hourly blocks."""

    event_start_s: float  # since local midnight
    event_duration_s: float

    def accepts_bid(self, time_s: float) -> bool:
        local_s = time_s + self._get_utc_offset_s(time_s)
        return local_s - self._get_last_event_start_s(local_s) < self.event_duration_s

    def _get_local_block_end_s(self, local_s: float) -> float:
        last_start_s = self._get_last_event_start_s(local_s)
        if local_s < last_start_s + self.event_duration_s:
            return last_start_s + self.event_duration_s
        next_hour_s = (local_s // HOUR_S + 1) * HOUR_S
        return min(next_hour_s, last_start_s + DAY_S)

    def _get_last_event_start_s(self, local_s: float) -> float:
        return (local_s - self.event_start_s) // DAY_S * DAY_S + self.event_start_s
