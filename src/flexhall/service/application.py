"""One site's service: its reading buffer, its background tasks and their latest results."""

import datetime as dt
import hashlib
import logging
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flexhall.adapters.factory import create_message_broker
from flexhall.adapters.protocols import MessageBroker
from flexhall.bidding.bids import Bid, serialize_bid
from flexhall.config import Site
from flexhall.config.operations import MqttConfig
from flexhall.cooling.advisor.advice import Advice, serialize_advice
from flexhall.cooling.analysis.savings import Savings
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.diagnostics import Diagnostic
from flexhall.service.advice_task import AdviceTask
from flexhall.service.bidding_task import BiddingTask
from flexhall.service.reading_buffer import ReadingBuffer
from flexhall.service.telemetry_consumer import TelemetryConsumer
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.periodic_task import PeriodicTask
from flexhall.utils.process_lock import acquire_process_lock
from flexhall.utils.text import format_list

logger = logging.getLogger(__name__)

_TRAINING_CHECK_INTERVAL_S = 3600
_BIDDING_INTERVAL_S = 5
_BID_ACTIVATION_INTERVAL_S = 0.5
_TASK_STOP_TIMEOUT_S = 30
_MAX_LOGGED_SETPOINTS = 12


@dataclass(frozen=True)
class Health:
    """The response of `GET /health`.

    Attributes:
        ok: Whether `stale` and `problems` are both empty.
        stale: Points that have no fresh reading.
        problems: Failing tasks, a broken broker connection, a fallback or recovery advice, a
            sensor near its limit, a missed bid, and a missing or short regulation signal.
        unknown_readings: Readings dropped since the start, because the site file has no such point.
        unknown_points: The names of the first 100 such points.
    """

    ok: bool
    stale: list[str]
    problems: list[str]
    unknown_readings: int
    unknown_points: list[str]


class Service:
    """A context manager that runs a site's background tasks.

    An attribute is None if the site lacks the table that it needs.

    Attributes:
        campaign: Serves HTTP requests. Each task has a separate campaign and database connection.
        savings: The latest estimate of cooling savings.
    """

    def __init__(self, site: Site) -> None:
        self.site = site
        self.campaign: LiveCampaign | None = None
        self.reading_buffer: ReadingBuffer | None = None
        self.telemetry_consumer: TelemetryConsumer | None = None
        self.advice_task: AdviceTask | None = None
        self.bidding_task: BiddingTask | None = None
        self.savings: Savings | None = None
        self._broker: MessageBroker | None = None
        self._tasks: list[PeriodicTask] = []
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        site = self.site
        with ExitStack() as stack:
            stack.enter_context(acquire_process_lock(_get_storage_path(site), "service"))
            if site.cooling:
                self._set_up_cooling(stack)
            if site.cluster:
                self._set_up_bidding()
            if site.mqtt:
                self._connect_broker(site.mqtt, stack)
            if self.reading_buffer:
                # Close the buffer before the broker, so that its last readings are acknowledged.
                stack.callback(self.reading_buffer.close)
            for task in self._tasks:
                task.start()
                stack.callback(task.stop, _TASK_STOP_TIMEOUT_S)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def get_health(self) -> Health:
        problems: list[str] = [
            Diagnostic("task_failed", f"{task.name}: {task.last_error}", task_name=task.name)
            for task in self._tasks
            if task.last_error
        ]
        if self._broker and (error := self._broker.connection_error):
            problems.append(Diagnostic("broker_error", f"MQTT broker: {error}", cause=error))
        stale_points = self.advice_task.stale_points if self.advice_task else []
        advice = self.advice_task.advice if self.advice_task else None
        if advice and _is_degraded(advice) and not stale_points:
            problems.append(
                Diagnostic("cooling_degraded", f"Cooling: {advice.why}", advice_kind=advice.kind)
            )
        if self.bidding_task and (reason := self.bidding_task.get_missed_bid_reason()):
            problems.append(reason)
        if self.bidding_task and (signal_problem := self.bidding_task.get_signal_problem()):
            problems.append(signal_problem)
        buffer = self.reading_buffer
        return Health(
            ok=not (problems or stale_points),
            stale=stale_points,
            problems=problems,
            unknown_readings=buffer.unknown_count if buffer else 0,
            unknown_points=list(buffer.unknown_points) if buffer else [],
        )

    def _set_up_cooling(self, stack: ExitStack) -> None:
        self.campaign = stack.enter_context(LiveCampaign(self.site))
        self.campaign.warm_up_models()
        self.reading_buffer = ReadingBuffer(self.site)
        self.telemetry_consumer = TelemetryConsumer(self.reading_buffer)
        self.advice_task = AdviceTask(
            self.site, self.reading_buffer.unknown_age_points, self._publish_advice
        )
        stack.callback(self.advice_task.close)
        self._tasks += [
            self.reading_buffer.flush_task,
            PeriodicTask(
                "Advising", self.advice_task.issue_advice_if_due, self.advice_task.poll_interval_s
            ),
            PeriodicTask("Training", self._update_models_and_savings, _TRAINING_CHECK_INTERVAL_S),
        ]

    def _set_up_bidding(self) -> None:
        bidding_task = BiddingTask(self.site, self._publish_bid)
        bidding_task.load_signal()
        self.bidding_task = bidding_task
        self._tasks += [
            PeriodicTask("Bidding", bidding_task.submit_due_bid, _BIDDING_INTERVAL_S),
            PeriodicTask(
                "Activating bids", bidding_task.activate_current_bid, _BID_ACTIVATION_INTERVAL_S
            ),
        ]

    def _connect_broker(self, config: MqttConfig, stack: ExitStack) -> None:
        session_id = _compute_session_id(_get_storage_path(self.site))
        if self.telemetry_consumer:
            self._broker = create_message_broker(self.site, config.readings, session_id)
            self._broker.start(self.telemetry_consumer.consume_batch)
        else:  # without cooling, the service only publishes
            self._broker = create_message_broker(self.site, {}, session_id)
            self._broker.start(lambda batch: None)
        stack.callback(self._broker.stop)

    def _update_models_and_savings(self) -> None:
        with LiveCampaign(self.site) as campaign:
            if campaign.get_training_lag_s() > DAY_S:
                campaign.retrain_models()
            self.savings = campaign.savings()

    def _publish_advice(self, advice: Advice, time_s: float) -> None:
        changed_setpoints = [
            f"{name} = {advice.setpoints[name]:g}"
            for name, change in advice.changes.items()
            if change
        ]
        changes_text = format_list(changed_setpoints, _MAX_LOGGED_SETPOINTS)
        logger.info("Advice (%s): %s %s", advice.kind, advice.why, changes_text)
        if self._broker:
            self._broker.publish_result("advice", serialize_timestamped_advice(advice, time_s))

    def _publish_bid(self, bid: Bid) -> None:
        logger.info("Bid for %s: P = %g kW, R = %g kW", bid.start, bid.power_kw, bid.reserve_kw)
        if self._broker:
            self._broker.publish_result("bid", serialize_bid(bid))


def serialize_timestamped_advice(advice: Advice, time_s: float) -> dict[str, Any]:
    """Return the fields of `GET /advice` and of the broker's advice message."""
    timestamp = dt.datetime.fromtimestamp(round(time_s), dt.UTC).isoformat()
    return {**serialize_advice(advice), "time": timestamp}


def _is_degraded(advice: Advice) -> bool:
    is_near_limit = (
        isinstance(advice.why, Diagnostic) and "sensors_near_limit" in advice.why.details
    )
    return advice.kind in ("fallback", "recover") or is_near_limit


def _get_storage_path(site: Site) -> Path:
    """Return the path that identifies a site's service: its database, or else its bids."""
    if site.cooling:
        return Path(site.cooling.database or "")
    return Path(site.serve.bids or "bids")


def _compute_session_id(storage_path: Path) -> str:
    """Return an id that survives restarts, so that the broker queues messages during downtime."""
    digest = hashlib.sha256(f"{socket.gethostname()} {storage_path.resolve()}".encode()).hexdigest()
    return f"flexhall{digest[:15]}"  # 23 characters, the most that every MQTT broker must accept
