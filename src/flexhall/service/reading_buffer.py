"""Validate readings from any thread, and store many of them in each transaction."""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from flexhall.adapters.protocols import RawReading
from flexhall.config import Site
from flexhall.cooling.data.readings import Reading
from flexhall.cooling.data.validation import parse_reading
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.errors import InputError
from flexhall.utils.datetimes import parse_timestamp_ms
from flexhall.utils.periodic_task import PeriodicTask

MAX_PENDING_READINGS = 200_000
MAX_POINT_NAME_LENGTH = 200
_MAX_POINTS = 20_000
_MAX_LISTED_UNKNOWN_POINTS = 100
_MAX_CLOCK_SKEW_MS = 120_000
_MIN_TIME_MS = 946_684_800_000  # 2000-01-01; an earlier time is from a clock that was never set


class _PendingBatch(NamedTuple):
    readings: list[Reading]
    on_stored: Callable[[], object]


class ReadingBuffer:
    """A write buffer in front of the cooling database.

    Attributes:
        flush_task: Writes the pending readings. The owner starts it.
        unknown_age_points: Points whose latest reading may be old, and so must not count as fresh.
        pending_count: Readings that are not yet stored.
        stored_count: Readings stored since the start, including duplicates.
        unknown_count: Readings dropped since the start, because the site file has no such point.
        unknown_points: The names of the first 100 such points, as the keys of a dictionary.
    """

    def __init__(self, site: Site) -> None:
        self.flush_task = PeriodicTask("Storing readings", self._flush_batches, interval_s=1)
        self.unknown_age_points: set[str] = set()
        self.pending_count = 0
        self.stored_count = 0
        self.unknown_count = 0
        self.unknown_points: dict[str, None] = {}
        self._campaign = LiveCampaign(site)
        self._timezone = site.timezone
        self._point_resolver = self._campaign.get_point_resolver()
        self._setpoint_names = site.require_cooling().setpoint_names
        latest_readings = self._campaign.get_latest_readings()
        self._latest_time_ms = {name: reading.time_ms for name, reading in latest_readings.items()}
        self._lock = threading.Lock()
        self._batches: list[_PendingBatch] = []

    def is_known_point(self, point: str) -> bool:
        return self._point_resolver.resolve_name(point) is not None

    def is_setpoint(self, point: str) -> bool:
        return self._point_resolver.resolve_name(point) in self._setpoint_names

    def accept_reading(
        self, raw_reading: RawReading, may_be_delayed: bool = False
    ) -> Reading | None:
        """Validate a reading, and update its point's latest time. Nothing is stored.

        A reading without a timestamp is dated now, and is of unknown age if `may_be_delayed`.
        Return None if the value is blank or the site file does not name the point.

        Raises:
            InputError: The value or the timestamp is invalid, or there are too many points.
        """
        is_too_long = len(raw_reading.point) > MAX_POINT_NAME_LENGTH
        name = None if is_too_long else self._point_resolver.resolve_name(raw_reading.point)
        if name is None:
            self._count_unknown_reading(raw_reading.point[:MAX_POINT_NAME_LENGTH])
            return None
        value = parse_reading(raw_reading.point, raw_reading.value)
        if math.isnan(value):
            return None
        if name not in self._latest_time_ms and len(self._latest_time_ms) >= _MAX_POINTS:
            raise InputError(
                f"cannot add the point {raw_reading.point}: "
                f"a site may have at most {_MAX_POINTS:,} points"
            )
        previous_ms = self._latest_time_ms.get(name, 0)
        time_ms = self._resolve_time_ms(raw_reading, previous_ms)
        if may_be_delayed and raw_reading.timestamp is None and name not in self._setpoint_names:
            self.unknown_age_points.add(name)
        else:
            self.unknown_age_points.discard(name)
        self._latest_time_ms[name] = max(previous_ms, time_ms)
        return Reading(name, time_ms, value)

    def enqueue_readings(self, readings: list[Reading], on_stored: Callable[[], object]) -> None:
        """Queue readings without blocking. `flush_task` calls `on_stored` once they are on disk."""
        with self._lock:
            self._batches.append(_PendingBatch(readings, on_stored))
            self.pending_count += len(readings)
        self.flush_task.request_run()

    def close(self) -> None:
        self.flush_task.stop()
        self.flush_task.run_once()
        self._campaign.close()

    def _count_unknown_reading(self, point: str) -> None:
        with self._lock:
            self.unknown_count += 1
            if len(self.unknown_points) < _MAX_LISTED_UNKNOWN_POINTS:
                self.unknown_points[point] = None

    def _resolve_time_ms(self, raw_reading: RawReading, previous_ms: int) -> int:
        now_ms = round(1000 * time.time())
        if raw_reading.timestamp is None:
            return max(previous_ms + 1, now_ms)  # an equal time would make it a duplicate
        time_ms = parse_timestamp_ms(raw_reading.timestamp, self._timezone)
        if not _MIN_TIME_MS < time_ms < now_ms + _MAX_CLOCK_SKEW_MS:
            raise InputError(
                f"the time of {raw_reading.point} must be after 2000-01-01 and under "
                f"{_MAX_CLOCK_SKEW_MS // 1000} s in the future, got {raw_reading.timestamp!r}; "
                "check the sender's clock and time zone"
            )
        return time_ms

    def _flush_batches(self) -> None:
        """Store and acknowledge the pending batches. They stay pending if the write fails."""
        batches = self._batches.copy()
        readings = [reading for batch in batches for reading in batch.readings]
        if readings:
            self._campaign.append_readings(readings)
        with self._lock:
            del self._batches[: len(batches)]
            self.pending_count -= len(readings)
        self.stored_count += len(readings)
        for batch in batches:
            batch.on_stored()
