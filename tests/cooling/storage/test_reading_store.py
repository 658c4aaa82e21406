from contextlib import closing

import numpy as np
import pytest

from flexhall.cooling.data.readings import LatestReading, Reading, ReadingSeries
from flexhall.cooling.storage.reading_store import InsertCounts, ReadingStore
from flexhall.cooling.storage.rows import WEEK_MS
from flexhall.cooling.storage.schema import COOLING_SCHEMA
from flexhall.utils.sqlite import SqliteConnection


@pytest.fixture
def connection():
    with closing(SqliteConnection(":memory:", COOLING_SCHEMA)) as connection:
        yield connection


def test_insert_series_keeps_first_value_of_each_time(connection):
    store = ReadingStore(connection)
    store.append_live_readings([Reading("power_kw", 5, 1.0)])
    series = ReadingSeries(np.array([WEEK_MS, 5, WEEK_MS]), np.array([2.0, 9.0, 2.0]))

    counts = store.insert_series("Power kW", series)

    assert counts == InsertCounts(total=3, added=1, differing=1)
    assert store.read_series("power_kw", first_week=0).values.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("reading_count", "expected_buffered_count"),
    [pytest.param(2000, 2000, id="buffered"), pytest.param(2001, 0, id="compacted")],
)
def test_live_readings_are_readable(connection, reading_count, expected_buffered_count):
    store = ReadingStore(connection)
    times_ms = list(range(1, reading_count + 1))

    store.append_live_readings(Reading("fan", time_ms, time_ms / 2) for time_ms in times_ms)

    assert connection.fetch_value("SELECT count(*) FROM inbox") == expected_buffered_count
    assert store.read_series("fan", first_week=0).times_ms.tolist() == times_ms
    assert store.read_latest_readings() == {"fan": LatestReading(reading_count, reading_count / 2)}


def make_series(values_by_time_ms):
    return ReadingSeries(
        np.array(list(values_by_time_ms)), np.array(list(values_by_time_ms.values()), float)
    )


@pytest.mark.parametrize(
    "live_count", [pytest.param(3, id="buffered"), pytest.param(2001, id="compacted")]
)
def test_deleting_file_readings_keeps_live_readings(connection, live_count):
    store = ReadingStore(connection)
    live_times_ms = list(range(10, 10 + live_count))
    store.insert_series("fan", make_series({1: 5, 10: 5, 2 * WEEK_MS: 5}))
    store.insert_series("pump", make_series({1: 5}))
    store.append_live_readings(Reading("fan", time_ms, 7) for time_ms in live_times_ms)
    store.insert_series("fan", make_series({2: 5, 11: 5}))

    store.delete_file_readings()

    series = store.read_series("fan", first_week=0)
    assert series.times_ms.tolist() == live_times_ms
    assert set(series.values) == {7}
    assert store.read_latest_readings() == {"fan": LatestReading(live_times_ms[-1], 7)}


def test_file_reading_can_override_live_reading(connection):
    store = ReadingStore(connection)
    store.append_live_readings([Reading("fan", 1, 7), Reading("fan", 2, 99)])

    store.insert_series("fan", make_series({2: 8}), overrides_live=True)

    assert store.read_series("fan", first_week=0).values.tolist() == [7, 8]


@pytest.mark.parametrize("value", [-0.0, 22, np.float64(0.1), 1e300, 2.0**63, np.inf])
def test_buffered_value_matches_its_checksum(connection, value):
    store = ReadingStore(connection)
    store.append_live_readings([Reading("fan", np.int64(1), value)])
    assert store.read_series("fan", first_week=0).values.tolist() == [value]
