"""Encode and decode the rows of the cooling database. Each ends with a checksum of its columns.

Every decoder raises `UnreadableDataError`, which names the damaged data. A row that was damaged
before the migration that added its checksum has a valid one, so decoding errors count too.
"""

import datetime as dt
import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from flexhall.cooling.data.readings import ReadingSeries
from flexhall.utils.sqlite import UnreadableDataError

Row: TypeAlias = Sequence[Any]

WEEK_MS = 7 * 86_400_000
_READING_STRUCT = struct.Struct("<qd")  # the time and the value
_UNIX_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


class Revisions(NamedTuple):
    """Counters that increase with each change to the log and to the trials."""

    log: int
    trials: int


class StoredPoint(NamedTuple):
    key: str  # the normalized name
    name: str
    last_ms: int = 0  # the time of the last reading
    buffered_count: int = 0  # the `unpacked` column: live readings since the last compaction
    is_live: int = 0  # 1 if the point has ever received a live reading


class StoredTrial(NamedTuple):
    time_ms: int
    advice_id: int | None  # the advice that preceded it
    readings: dict[str, float]


class StoredAdvice(NamedTuple):
    id: int
    time_ms: int
    data_version: str  # the `basis` column: identifies the data that the advice was computed from
    fields: dict[str, Any]  # the serialized `Advice`


def compute_checksum(*fields: Any) -> int:
    """Return the CRC-32 of a row. Only its last field may be a BLOB, or text that is stored as one.

    Stored files contain the result, so this function must never change.
    """
    payload = fields[-1]
    if isinstance(payload, str):
        payload = payload.encode()
    if isinstance(payload, bytes):
        return zlib.crc32(payload, zlib.crc32(ascii(fields[:-1]).encode()))
    return zlib.crc32(ascii(fields).encode())


def compute_reading_checksum(key: str, time_ms: int, value: float) -> int:
    """Return the CRC-32 of a buffered reading. Like `compute_checksum`, it must never change."""
    # Adding 0 converts -0.0 to 0.0, as SQLite does.
    return zlib.crc32(key.encode() + _READING_STRUCT.pack(time_ms, value + 0))


def append_checksum(*fields: Any) -> Row:
    """Build a row. Each field must have the Python type that SQLite returns for its column."""
    return (*fields, compute_checksum(*fields))


def has_valid_checksum(row: Row) -> bool:
    return bool(row[-1] == compute_checksum(*row[:-1]))


def decode_revisions(row: Row | None) -> Revisions:
    """Decode the only row of the table `revisions`, which has no checksum."""
    if not (row and all(isinstance(count, int) and count >= 0 for count in row)):
        raise UnreadableDataError("the revision counters")
    return Revisions(*row)


def decode_point(row: Row) -> StoredPoint:
    if not has_valid_checksum(row):
        raise UnreadableDataError(f"the index entry of the point {row[1]}")
    return StoredPoint(*row[:-1])


def encode_block(key: str, week: int, series: ReadingSeries) -> Row:
    """Compress the delta-encoded times, followed by the values, as one Zstandard frame."""
    import pyarrow as pa

    time_deltas_ms = np.diff(series.times_ms, prepend=0).astype("<i8")
    data = time_deltas_ms.tobytes() + series.values.astype("<f8").tobytes()
    return append_checksum(key, week, len(series), pa.compress(data, "zstd", asbytes=True))


def decode_block(row: Row, point_name: str) -> ReadingSeries:
    import pyarrow as pa

    if not has_valid_checksum(row):
        raise UnreadableDataError(describe_week(point_name, row[1]))
    _, week, reading_count, data, _ = row
    try:
        decompressed = pa.decompress(data, _READING_STRUCT.size * reading_count, "zstd")
    except (OSError, MemoryError, TypeError, ValueError) as error:
        raise UnreadableDataError(describe_week(point_name, week)) from error
    time_deltas_ms, value_bits = np.frombuffer(decompressed, "<i8").reshape(2, -1)
    if not reading_count or time_deltas_ms[0] // WEEK_MS != week:
        raise UnreadableDataError(describe_week(point_name, week))
    return ReadingSeries(time_deltas_ms.cumsum(), value_bits.view("<f8"))


def encode_buffered_reading(key: str, time_ms: int, value: float) -> Row:
    return key, int(time_ms), float(value), compute_reading_checksum(key, time_ms, value)


def decode_buffered_reading(key: str, row: Row, point_name: str) -> tuple[int, float]:
    """Return the time and the value. `row` has the columns that follow `key`."""
    time_ms, value, checksum = row
    try:
        if checksum == compute_reading_checksum(key, time_ms, value):
            return time_ms, value
    except (AttributeError, TypeError, struct.error):  # damage changed the type of a column
        pass
    week = time_ms // WEEK_MS if isinstance(time_ms, int) else None
    raise UnreadableDataError(f"one of {describe_week(point_name, week)}")


def encode_trial(trial: StoredTrial) -> Row:
    return append_checksum(int(trial.time_ms), trial.advice_id, json.dumps(trial.readings))


def decode_trial(row: Row) -> StoredTrial:
    return StoredTrial(row[0], row[1], _decode_json_payload(row, "trial", time_ms=row[0]))


def encode_advice(advice: StoredAdvice) -> Row:
    fields_json = json.dumps(advice.fields)
    return append_checksum(advice.id, int(advice.time_ms), advice.data_version, fields_json)


def decode_advice(row: Row) -> StoredAdvice:
    return StoredAdvice(row[0], row[1], row[2], _decode_json_payload(row, "advice", time_ms=row[1]))


def describe_week(point_name: str, week: Any) -> str:
    """Return a phrase such as "the readings of fan in the week from 2025-03-13 to 2025-03-19"."""
    try:
        start = _UNIX_EPOCH + dt.timedelta(weeks=week)
        period = f"the week from {start:%Y-%m-%d} to {start + dt.timedelta(days=6):%Y-%m-%d}"
    except (OverflowError, TypeError, ValueError):
        period = "an unknown week"
    return f"the readings of {point_name} in {period}"


def _decode_json_payload(row: Row, noun: str, time_ms: Any) -> dict[str, Any]:
    try:
        if has_valid_checksum(row):
            return dict(json.loads(row[-2]))
    except (TypeError, ValueError):
        pass
    try:
        time_text = (_UNIX_EPOCH + dt.timedelta(milliseconds=time_ms)).isoformat()
    except (OverflowError, TypeError, ValueError):
        time_text = "an unknown time"
    raise UnreadableDataError(f"the {noun} of {time_text}")
