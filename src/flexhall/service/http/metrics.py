"""Export the service's state to Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from flexhall.bidding.bids import Bid
from flexhall.cooling.advisor.advice import Advice
from flexhall.service.application import Health, Service
from flexhall.service.reading_buffer import ReadingBuffer


@dataclass(eq=False)
class ServiceCollector(Collector):
    service: Service

    def collect(self) -> Iterator[Metric]:
        service = self.service
        yield from _collect_health_metrics(service.get_health())
        if service.reading_buffer and service.telemetry_consumer:
            rejected_count = service.telemetry_consumer.rejected_count
            yield from _collect_reading_metrics(service.reading_buffer, rejected_count)
        if service.advice_task and (advice := service.advice_task.advice):
            yield from _collect_advice_metrics(advice, service.advice_task.advice_time_s)
        if service.bidding_task and (bid := service.bidding_task.latest_bid):
            yield from _collect_bid_metrics(bid)


def _collect_health_metrics(health: Health) -> Iterator[Metric]:
    yield Gauge(
        "flexhall_problems",
        "Problems in /health, such as a failing task or an unreachable broker.",
        len(health.problems),
    )
    yield Gauge("flexhall_stale_points", "Points with no fresh reading.", len(health.stale))


def _collect_reading_metrics(buffer: ReadingBuffer, rejected_count: int) -> Iterator[Metric]:
    yield Counter(
        "flexhall_readings_stored", "Readings stored, including duplicates.", buffer.stored_count
    )
    yield Counter(
        "flexhall_readings_refused", "MQTT readings and messages rejected.", rejected_count
    )
    yield Counter(
        "flexhall_readings_unknown",
        "Readings of points that the site file does not name.",
        buffer.unknown_count,
    )
    yield Gauge("flexhall_readings_waiting", "Readings not yet stored.", buffer.pending_count)


def _collect_advice_metrics(advice: Advice, time_s: float) -> Iterator[Metric]:
    yield Gauge("flexhall_advice_timestamp_seconds", "Unix time of the latest advice.", time_s)
    yield Gauge(
        "flexhall_advice_is_fallback",
        "1 if the latest advice is the fallback, and otherwise 0.",
        advice.kind == "fallback",
    )
    setpoints = Gauge(
        "flexhall_advised_setpoint", "Advised value, in the setpoint's unit.", labels=["name"]
    )
    for name, value in advice.setpoints.items():
        setpoints.add_metric([name], value)
    yield setpoints


def _collect_bid_metrics(bid: Bid) -> Iterator[Metric]:
    _, end_s = bid.span_s
    yield Gauge("flexhall_bid_power_watts", "Power P of the latest bid.", 1000 * bid.power_kw)
    yield Gauge("flexhall_bid_reserve_watts", "Reserve R of the latest bid.", 1000 * bid.reserve_kw)
    yield Gauge(
        "flexhall_bid_end_timestamp_seconds", "Unix time at which the latest bid ends.", end_s
    )
