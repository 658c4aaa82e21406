"""The follower's live measurements: the regulation signal and the meter."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from flexhall.adapters.protocols import RawReading, ReadingBatch, TelemetrySource
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.datetimes import parse_timestamp_ms

_MAX_METER_KW = 1e9
_RANGE_TOLERANCE = 1e-3  # relative; allows for the sender's rounding


@dataclass
class LatestMeasurement:
    """The most recent valid measurement of one input.

    Attributes:
        scale: Factor from the sender's unit to that of `value`.
        max_magnitude: Largest valid absolute value, after scaling.
        stale_s: Age at which a measurement is stale.
        timezone: Zone of timestamps that state none.
        value: None before the first measurement.
        measured_s: Monotonic time of the measurement, or of the subscription before the first one.
        last_error: Why a message was rejected since the last valid measurement, or None.
    """

    name: str
    scale: float
    max_magnitude: float
    stale_s: float
    timezone: str
    value: float | None = None
    measured_s: float = field(default_factory=time.monotonic)
    last_error: Diagnostic | None = None

    def is_stale(self) -> bool:
        return time.monotonic() > self.measured_s + self.stale_s

    def update_measurement(self, batch: ReadingBatch) -> None:
        if batch.parse_error:
            self.last_error = batch.parse_error
            return
        try:
            reading = _get_single_reading(batch)
            value = self._parse_value(reading)
            age_s = self._compute_age_s(reading)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            self.last_error = Diagnostic("invalid_measurement", str(error))
            return
        has_unknown_age = reading.timestamp is None and batch.is_retained
        if not has_unknown_age and age_s < self.stale_s:
            self.value = value
            self.measured_s = time.monotonic() - max(age_s, 0)
            self.last_error = None

    def _parse_value(self, reading: RawReading) -> float:
        value = float(reading.value) * self.scale
        if not abs(value) <= self.max_magnitude * (1 + _RANGE_TOLERANCE):  # NaN fails too
            raise InputError(f"the value must be within ±{self.max_magnitude:g}, got {value:g}")
        return min(max(value, -self.max_magnitude), self.max_magnitude)

    def _compute_age_s(self, reading: RawReading) -> float:
        if reading.timestamp is None:
            return 0
        return time.time() - parse_timestamp_ms(reading.timestamp, self.timezone) / 1000


class LiveInputs:
    """The inputs for which the site file gives a topic.

    `create_source` receives the topic of each input, by input name. The signal's topic is ignored
    if `is_signal_replayed`.

    Attributes:
        signal: The regulation signal, in [-1, 1], or None if there is no live signal.
        meter: Metered power in kW, or None if there is no meter.
    """

    def __init__(
        self,
        site: Site,
        create_source: Callable[[Mapping[str, str]], TelemetrySource],
        is_signal_replayed: bool,
    ) -> None:
        self.signal: LatestMeasurement | None = None
        self.meter: LatestMeasurement | None = None
        topics: dict[str, str] = {}
        if site.mqtt and site.mqtt.signal_topic and not is_signal_replayed:
            self.signal = _create_input(
                site, "signal", scale=site.signal.normalization_factor, max_magnitude=1
            )
            topics[self.signal.name] = site.mqtt.signal_topic
        if site.mqtt and site.mqtt.power_topic:
            self.meter = _create_input(site, "meter", scale=1, max_magnitude=_MAX_METER_KW)
            topics[self.meter.name] = site.mqtt.power_topic
        self._inputs = {
            live_input.name: live_input for live_input in (self.signal, self.meter) if live_input
        }
        self._source = create_source(topics) if topics else None

    def start(self) -> None:
        for live_input in self._inputs.values():
            live_input.measured_s = time.monotonic()
        if self._source:
            self._source.start(self._dispatch_batch)

    def stop(self) -> None:
        if self._source:
            self._source.stop()

    def _dispatch_batch(self, batch: ReadingBatch) -> None:
        for name in batch.addressed_points:
            self._inputs[name].update_measurement(batch)


def _create_input(site: Site, name: str, scale: float, max_magnitude: float) -> LatestMeasurement:
    return LatestMeasurement(
        name=name,
        scale=scale,
        max_magnitude=max_magnitude,
        stale_s=site.follow.stale_s,
        timezone=site.timezone,
    )


def _get_single_reading(batch: ReadingBatch) -> RawReading:
    if len(batch.readings) != 1:
        raise InputError(f"the message must hold exactly one value, got {len(batch.readings)}")
    return batch.readings[0]
