import datetime as dt
import math

import pytest

from flexhall.errors import InputError
from flexhall.utils.datetimes import parse_timestamp_ms, parse_timestamp_s

UNIX_S = 1_741_113_000  # 2025-03-04T18:30Z


@pytest.mark.parametrize(
    "timestamp",
    [
        pytest.param("2025-03-04T18:30Z", id="utc"),
        pytest.param("2025-03-04T19:30+01:00", id="offset"),
        pytest.param("2025-03-04T13:30", id="naive_string"),
        pytest.param(dt.datetime(2025, 3, 4, 13, 30), id="naive_datetime"),
        pytest.param(UNIX_S, id="unix_s"),
        pytest.param(1000.0 * UNIX_S, id="unix_ms"),
    ],
)
def test_parse_timestamp_accepts_format(timestamp):
    assert parse_timestamp_s(timestamp, "America/New_York") == UNIX_S


def test_parse_timestamp_reads_date_as_local_midnight():
    assert parse_timestamp_s(dt.date(2025, 3, 4), "America/New_York") == UNIX_S - 13.5 * 3600


def test_parse_timestamp_ms_rounds_to_milliseconds():
    assert parse_timestamp_ms("2025-03-04T18:30:00.0016Z") == 1000 * UNIX_S + 2


def test_parse_timestamp_requires_offset_without_default_timezone():
    with pytest.raises(InputError, match=r"with a UTC offset.*got '2025-03-04T13:30'"):
        parse_timestamp_s("2025-03-04T13:30")


@pytest.mark.parametrize("timestamp", ["soon", "2025-13-01", math.nan, math.inf, 1e30])
def test_parse_timestamp_rejects_invalid_value(timestamp):
    with pytest.raises(InputError, match="timestamp must be ISO 8601"):
        parse_timestamp_s(timestamp, "UTC")
