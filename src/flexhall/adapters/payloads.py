"""Parse the payload of a telemetry message."""

import json

from flexhall.adapters.protocols import RawReading

_TIMESTAMP_KEYS = ("time", "timestamp", "ts")


def parse_payload(point: str, payload: bytes | bytearray) -> list[RawReading]:
    """Parse a bare value, a JSON object with a `value`, or a JSON object of several points.

    Examples are `21.5`, `{"value": 21.5, "time": 1750000000}` and `{"load_kw": 500, "fan": 1}`.
    A reading that the payload does not name belongs to `point`.

    Raises:
        ValueError: The payload is not valid UTF-8 or JSON.
        RecursionError: The JSON is nested too deeply.
    """
    text = payload.decode("utf-8-sig").strip()
    if not text.startswith("{"):
        return [RawReading(point, text.strip('"'), timestamp=None)]
    fields = json.loads(text)
    timestamp = next((fields[key] for key in _TIMESTAMP_KEYS if key in fields), None)
    if "value" in fields:
        return [RawReading(point, fields["value"], timestamp)]
    return [
        RawReading(name, value, timestamp)
        for name, value in fields.items()
        if name not in _TIMESTAMP_KEYS
    ]
