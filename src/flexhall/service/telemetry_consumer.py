"""Pass readings from a telemetry source to the reading buffer."""

import logging
import math
import time

from flexhall.adapters.protocols import RawReading, ReadingBatch
from flexhall.cooling.data.readings import Reading
from flexhall.errors import InputError
from flexhall.service.reading_buffer import MAX_PENDING_READINGS, ReadingBuffer

logger = logging.getLogger(__name__)

_MIN_WARNING_INTERVAL_S = 60


class TelemetryConsumer:
    """Acknowledges each batch once it is stored. Invalid input is counted, logged and dropped.

    `rejected_count` includes both single readings and whole messages.
    """

    def __init__(self, buffer: ReadingBuffer) -> None:
        self.rejected_count = 0
        self._buffer = buffer
        self._last_warning_s = -math.inf

    def consume_batch(self, batch: ReadingBatch) -> None:
        if batch.parse_error:
            self._record_rejection(batch.parse_error)
        readings = [
            reading
            for raw_reading in batch.readings
            if (reading := self._accept_reading(raw_reading, batch))
        ]
        if not batch.has_backpressure and self._buffer.pending_count > MAX_PENDING_READINGS:
            self._record_rejection(
                f"over {MAX_PENDING_READINGS:,} readings are waiting to be stored; "
                "publish with QoS 1"
            )
            return
        self._buffer.enqueue_readings(readings, on_stored=batch.acknowledge)

    def _accept_reading(self, raw_reading: RawReading, batch: ReadingBatch) -> Reading | None:
        # A retained reading may be of any age, but a retained setpoint is still the one in force.
        if (
            batch.is_retained
            and raw_reading.timestamp is None
            and not self._buffer.is_setpoint(raw_reading.point)
        ):
            return None
        try:
            return self._buffer.accept_reading(raw_reading, batch.may_be_delayed)
        except InputError as error:
            self._record_rejection(str(error))
            return None

    def _record_rejection(self, reason: str) -> None:
        self.rejected_count += 1
        if time.monotonic() > self._last_warning_s + _MIN_WARNING_INTERVAL_S:
            self._last_warning_s = time.monotonic()
            logger.warning(
                "Rejected a reading (logged at most once in %d s): %.300r",
                _MIN_WARNING_INTERVAL_S,
                reason,
            )
