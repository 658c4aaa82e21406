"""An MQTT 5 connection to the site's broker, with automatic reconnection."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from flexhall.adapters.payloads import parse_payload
from flexhall.adapters.protocols import RawReading, ReadingBatch, ReadingCallback
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.text import normalize_name

logger = logging.getLogger(__name__)

_DEFAULT_PORT = 1883
_DEFAULT_TLS_PORT = 8883
_KEEPALIVE_S = 15
_SESSION_EXPIRY_S = 7 * DAY_S
_MAX_UNACKNOWLEDGED_MESSAGES = 5000
_MAX_PACKET_BYTES = 1_000_000
# For this long after a session is resumed, a message may be one that the broker had queued.
_BACKLOG_WINDOW_S = 3
_QOS_AT_MOST_ONCE = 0
_QOS_AT_LEAST_ONCE = 1


class MqttClient:
    """A `MessageBroker`, and so a `TelemetrySource`, over MQTT.

    Credentials and TLS settings come from the environment variables `FLEXHALL_MQTT_*`.

    Args:
        resolve_points: Returns the points that a topic is addressed to.
        session_id: Name of a persistent session, in which the broker keeps each message until it
            is acknowledged, even across restarts. By default the session is not persistent.
    """

    def __init__(
        self,
        site: Site,
        topic_filters: Iterable[str],
        resolve_points: Callable[[str], list[str]],
        session_id: str | None = None,
    ) -> None:
        assert site.mqtt is not None
        self.connection_error: Diagnostic | None = Diagnostic("connecting", "not yet connected")
        self._host = site.mqtt.host
        self._port = site.mqtt.port or (_DEFAULT_TLS_PORT if _is_tls_enabled() else _DEFAULT_PORT)
        site_slug = normalize_name(site.name).replace("_", "-")
        self._result_prefix = site.mqtt.prefix or f"flexhall/{site_slug}"
        self._topic_filters = list(topic_filters)
        self._resolve_points = resolve_points
        self._is_persistent = bool(session_id)
        self._connection_count = 0
        self._backlog_end_s = 0.0  # on the monotonic clock
        self._result_payloads: dict[str, str] = {}

        self._client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id=session_id or "",
            protocol=paho.MQTTv5,
            manual_ack=self._is_persistent,
        )
        _configure_security(self._client)
        self._client.reconnect_delay_set(min_delay=1, max_delay=5)
        self._client.on_connect = self._handle_connect
        self._client.on_connect_fail = self._handle_connect_failure
        self._client.on_subscribe = self._handle_subscribe
        self._client.on_disconnect = self._handle_disconnect

    def start(self, on_readings: ReadingCallback) -> None:
        self._client.on_message = partial(self._handle_message, on_readings)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = _SESSION_EXPIRY_S if self._is_persistent else 0
        properties.ReceiveMaximum = _MAX_UNACKNOWLEDGED_MESSAGES
        properties.MaximumPacketSize = _MAX_PACKET_BYTES
        self._client.connect_async(
            self._host,
            self._port,
            keepalive=_KEEPALIVE_S,
            clean_start=not self._is_persistent,
            properties=properties,
        )
        self._client.loop_start()

    def stop(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def publish_result(self, name: str, fields: Mapping[str, Any]) -> None:
        """Publish retained JSON on `PREFIX/name`. The latest is sent again on each connection."""
        self._result_payloads[name] = json.dumps(fields)
        if self._client.is_connected():
            self._send_result(name)

    def _send_result(self, name: str) -> None:
        topic = f"{self._result_prefix}/{name}"
        self._client.publish(topic, self._result_payloads[name], _QOS_AT_LEAST_ONCE, retain=True)

    def _handle_message(
        self,
        on_readings: ReadingCallback,
        _client: paho.Client,
        _userdata: Any,
        message: paho.MQTTMessage,
    ) -> None:
        acknowledge = partial(self._send_ack, self._connection_count, message.mid, message.qos)
        try:
            on_readings(self._build_batch(message, acknowledge))
        except Exception:
            # Acknowledge and drop the message. Otherwise the exception would end the network
            # thread, and redelivery would end it again after each restart.
            logger.exception("Dropped an MQTT message")
            acknowledge()

    def _build_batch(
        self, message: paho.MQTTMessage, acknowledge: Callable[[], None]
    ) -> ReadingBatch:
        points = self._resolve_points(message.topic)
        readings: list[RawReading] = []
        parse_error = None
        if points:
            try:
                readings = parse_payload(points[0], message.payload)
            except (ValueError, RecursionError) as error:
                parse_error = Diagnostic("invalid_payload", f"cannot parse the payload: {error}")
        return ReadingBatch(
            addressed_points=points,
            readings=readings,
            parse_error=parse_error,
            is_retained=bool(message.retain),
            may_be_delayed=bool(message.dup) or time.monotonic() < self._backlog_end_s,
            has_backpressure=message.qos != _QOS_AT_MOST_ONCE,
            acknowledge=acknowledge,
        )

    def _send_ack(self, connection_count: int, message_id: int, qos: int) -> None:
        # On a later connection, the same id may belong to another message.
        if connection_count == self._connection_count:
            self._client.ack(message_id, qos)

    def _handle_connect(
        self,
        _client: paho.Client,
        _userdata: Any,
        flags: paho.ConnectFlags,
        reason: ReasonCode,
        _properties: Properties | None,
    ) -> None:
        self._connection_count += 1
        if reason.is_failure:
            message = f"connection refused: {reason}"
            self._set_connection_error(
                Diagnostic("connection_refused", message, reason_code=reason.value)
            )
            return
        self._backlog_end_s = time.monotonic() + (_BACKLOG_WINDOW_S if flags.session_present else 0)
        for name in list(self._result_payloads):
            self._send_result(name)
        if self._topic_filters:
            qos = _QOS_AT_LEAST_ONCE if self._is_persistent else _QOS_AT_MOST_ONCE
            self._client.subscribe([(topic_filter, qos) for topic_filter in self._topic_filters])
        else:
            self._set_connection_error(None)

    def _handle_subscribe(
        self,
        _client: paho.Client,
        _userdata: Any,
        _message_id: int,
        reasons: list[ReasonCode],
        _properties: Properties | None,
    ) -> None:
        for topic, reason in zip(self._topic_filters, reasons, strict=False):
            if reason.is_failure:
                message = f"subscription to {topic} refused"
                self._set_connection_error(Diagnostic("subscription_refused", message, topic=topic))
                return
        self._set_connection_error(None)

    def _handle_connect_failure(self, *_: object) -> None:
        self._set_connection_error(
            Diagnostic("unreachable", "unreachable, or its TLS certificate is not trusted")
        )

    def _handle_disconnect(self, *_: object) -> None:
        if self.connection_error is None:  # keep an earlier error, which names the cause
            self._set_connection_error(Diagnostic("disconnected", "disconnected"))

    def _set_connection_error(self, error: Diagnostic | None) -> None:
        if error != self.connection_error:  # log a change once, not each reconnection attempt
            level = logging.WARNING if error else logging.INFO
            logger.log(level, "MQTT broker %s:%d: %s", self._host, self._port, error or "connected")
        self.connection_error = error


def _get_env_setting(name: str) -> str | None:
    return os.environ.get(f"FLEXHALL_MQTT_{name}") or None


def _is_tls_enabled() -> bool:
    is_requested = _get_env_setting("TLS") not in (None, "0", "false")
    return is_requested or bool(_get_env_setting("CA") or _get_env_setting("CERT"))


def _configure_security(client: paho.Client) -> None:
    client.username_pw_set(_get_env_setting("USERNAME"), _get_env_setting("PASSWORD"))
    if not _is_tls_enabled():
        return
    try:
        client.tls_set(
            ca_certs=_get_env_setting("CA"),
            certfile=_get_env_setting("CERT"),
            keyfile=_get_env_setting("KEY"),
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load FLEXHALL_MQTT_CA, FLEXHALL_MQTT_CERT or FLEXHALL_MQTT_KEY: {error}"
        ) from error
