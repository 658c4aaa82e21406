"""Detection of damage to the cooling database, and recovery from it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.synthetic_plant import generate_log, make_site

from flexhall import DamagedDataError, FlexhallError
from flexhall.config import format_site_file
from flexhall.cooling.data.readings import Reading, ReadingSeries
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.cooling.storage.database import CoolingDatabase
from flexhall.cooling.storage.rows import WEEK_MS, StoredTrial

SAVED_DATABASE = Path(__file__).parents[2] / "saved" / "cooling-3.db"
VERSION_2_DATABASE = SAVED_DATABASE.with_name("cooling-2.db")
LIVE_START_MS = 1_750_000_000_000
FILE_WEEK = "the week from 2025-03-13 to 2025-03-19"
LIVE_WEEK = "the week from 2025-06-12 to 2025-06-18"
FLIPPED_BIT_COUNT = 150
PAGE_BYTES = 4096


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(SAVED_DATABASE, tmp_path / "hall.db"))


@pytest.fixture
def campaign(path):
    with LiveCampaign(make_site(path)) as campaign:
        yield campaign


def execute_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def flip_last_bit(path, table, column, condition="TRUE"):
    ((data,),) = execute_sql(path, f"SELECT {column} FROM {table} WHERE {condition}")
    damaged_data = data[:-1] + bytes([data[-1] ^ 1])
    execute_sql(path, f"UPDATE {table} SET {column} = ? WHERE {condition}", damaged_data)


def erase_page(path, page_number):
    with path.open("r+b") as file:
        file.seek((page_number - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


def read_contents(path):
    """Return each point's readings, each trial and each advice, as a set of comparable items."""
    with closing(CoolingDatabase(path)) as database, database.open_transaction():
        items = {repr(record) for record in database.read_trials() + database.read_advice()}
        for name, week, _ in database.readings.count_weekly_readings():
            series = database.readings.read_series(name, week, week)
            items.add((name, series.times_ms.tobytes(), series.values.tobytes()))
        return items


@pytest.mark.parametrize(
    ("statement", "description"),
    [
        pytest.param(
            "UPDATE readings SET packed = (SELECT packed FROM readings WHERE key = 'pumps') "
            "WHERE key = 'fan'",
            f"fan in {FILE_WEEK}",
            id="block_that_decodes",
        ),
        pytest.param("UPDATE readings SET count = -1 WHERE key = 'fan'", FILE_WEEK, id="count"),
        pytest.param("UPDATE readings SET key = 'fao' WHERE key = 'fan'", FILE_WEEK, id="key"),
        pytest.param("UPDATE live_readings SET packed = 'x'", f"rack_1 in {LIVE_WEEK}", id="live"),
        pytest.param(
            "UPDATE inbox SET value = 22.5 WHERE key = 'rack_9'",
            f"rack_9 in {LIVE_WEEK}",
            id="buffered_reading",
        ),
        pytest.param(
            "UPDATE trials SET readings = replace(readings, '.', '') WHERE advice_id = 1",
            "trial of 2025-03-13T20:00",
            id="trial",
        ),
        pytest.param(
            "UPDATE advice SET advice = CAST(x'ff' AS TEXT) WHERE id = 1",
            "advice of 2025-03-13T20:00",
            id="advice",
        ),
    ],
)
def test_damage_is_named_and_repair_discards_nothing_else(campaign, path, statement, description):
    original_contents = read_contents(path)
    execute_sql(path, statement)

    with pytest.raises(DamagedDataError, match=f"{description}.*flexhall cooling repair"):
        read_contents(path)
    discard_note, backup_note = campaign.repair()

    assert description in discard_note
    assert backup_note.details["path"].exists()
    assert len(original_contents - read_contents(path)) == 1
    assert campaign.repair() == []


def test_repair_of_damaged_point_entry_loses_nothing(campaign, path):
    original_contents = read_contents(path)
    latest_readings = campaign.get_latest_readings()
    execute_sql(path, "UPDATE points SET last_ms = last_ms * 2, is_live = 0 WHERE key = 'rack_1'")

    with pytest.raises(DamagedDataError, match="rack_1"):
        campaign.get_latest_readings()
    campaign.repair()

    assert read_contents(path) == original_contents
    assert campaign.get_latest_readings() == latest_readings


def test_repair_resets_damaged_revisions(campaign, path):
    execute_sql(path, "UPDATE revisions SET log = -3")
    with pytest.raises(DamagedDataError, match="revision counters"):
        campaign.read_log()

    campaign.repair()

    assert len(campaign.read_log())


@pytest.mark.parametrize("table", ["readings", "inbox", "trials"])
def test_repair_keeps_rows_between_damaged_pages(table, tmp_path):
    path = tmp_path / "hall.db"
    times_ms = (LIVE_START_MS + WEEK_MS * np.arange(1500)).tolist()
    with closing(CoolingDatabase(path)) as database, database.open_transaction(write=True):
        database.readings.insert_series("fan", ReadingSeries(np.array(times_ms), np.ones(1500)))
        database.readings.append_live_readings(Reading("fan", ms, 1) for ms in times_ms)
        for time_ms in times_ms:
            database.upsert_trial(StoredTrial(time_ms, None, {"fan": 1}))
    query = "SELECT pageno, ncell FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path"
    leaf_pages = execute_sql(path, query, table)
    damaged_pages = [leaf_pages[1], leaf_pages[4], leaf_pages[-2]]
    for page_number, _ in damaged_pages:
        erase_page(path, page_number)

    with closing(CoolingDatabase(path)) as database:
        database.repair()

    expected_count = len(times_ms) - sum(row_count for _, row_count in damaged_pages)
    assert execute_sql(path, f"SELECT count(*) FROM {table}") == [(expected_count,)]


@pytest.mark.parametrize(
    ("statement", "description"),
    [
        ("UPDATE inbox SET value = 'x' WHERE key = 'rack_9'", "rack_9"),
        ("UPDATE readings SET week = 1 << 40 WHERE key = 'fan'", "fan in an unknown week"),
        ("DELETE FROM points WHERE key = 'fan'", "index of the points"),
    ],
    ids=["type", "week", "point"],
)
def test_repair_finds_damage_from_before_upgrade(statement, description, path):
    shutil.copy(VERSION_2_DATABASE, path)
    execute_sql(path, statement)
    with closing(CoolingDatabase(path)) as database:
        assert description in database.repair()[0]
    assert read_contents(path)


def test_damaged_page_does_not_prevent_upgrade(path):
    expected_contents = read_contents(Path(shutil.copy(VERSION_2_DATABASE, path)))
    shutil.copy(VERSION_2_DATABASE, path)
    ((page_number,),) = execute_sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'cache'")
    erase_page(path, page_number)

    with pytest.raises(DamagedDataError, match=r"run the command again.*hall\.db\.damaged-"):
        read_contents(path)

    assert read_contents(path) == expected_contents


def test_training_on_read_only_database_stores_no_cache(path, monkeypatch):
    execute_sql(path, "DELETE FROM cache")
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not restrict root
    with LiveCampaign(make_site(path)) as campaign:
        campaign.get_training_lag_s()
    assert execute_sql(path, "SELECT * FROM cache") == []


def test_flipped_bit_never_changes_data_silently(path):
    original_contents = read_contents(path)
    original_bytes = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    error_count = 0
    for offset in rng.choice(np.flatnonzero(original_bytes), FLIPPED_BIT_COUNT):
        damaged_bytes = original_bytes.copy()
        damaged_bytes[offset] ^= 1 << rng.integers(8)
        damaged_bytes.tofile(path)
        try:
            assert read_contents(path) == original_contents, f"offset {offset}"
        except FlexhallError:
            error_count += 1
    assert error_count > FLIPPED_BIT_COUNT / 2


def test_ingesting_file_again_replaces_damaged_block(campaign, path):
    original_contents = read_contents(path)
    flip_last_bit(path, "readings", "packed", "key = 'fan'")

    intake = campaign.ingest(generate_log(20))

    assert intake.added_readings == 20
    assert "replaced_damaged_blocks" in [note.code for note in intake.notes]
    assert read_contents(path) == original_contents


def test_damaged_cache_is_rebuilt(campaign, path):
    campaign.get_training_lag_s()
    ((original_data,),) = execute_sql(path, "SELECT data FROM cache")
    flip_last_bit(path, "cache", "data")

    with LiveCampaign(make_site(path)) as reopened_campaign:
        reopened_campaign.get_training_lag_s()

    ((data,),) = execute_sql(path, "SELECT data FROM cache")
    assert data[-1] == original_data[-1]


def test_export_writes_everything_except_damaged_block(campaign, path, tmp_path):
    flip_last_bit(path, "readings", "packed", "key = 'fan'")

    with pytest.raises(DamagedDataError, match=f"Exported everything .* fan in {FILE_WEEK}"):
        campaign.export(tmp_path / "export")

    log = pd.read_csv(tmp_path / "export" / "log.csv")
    assert "fan" not in log
    assert log.count()[["pumps", "rack_1", "rack_9"]].tolist() == [20, 2022, 1]
    assert len(pd.read_csv(tmp_path / "export" / "trials.csv")) == 2


def test_export_of_damaged_database_keeps_earlier_export(campaign, path, tmp_path):
    log_path, _, _ = campaign.export(tmp_path / "export")
    flip_last_bit(path, "readings", "packed", "key = 'fan'")

    with pytest.raises(DamagedDataError, match="new output directory"):
        campaign.export(tmp_path / "export")
    assert "fan" in pd.read_csv(log_path)


def test_live_readings_are_stored_beside_damaged_block(campaign, path):
    flip_last_bit(path, "live_readings", "packed")
    start_ms = LIVE_START_MS + 4_000_000

    campaign.append_readings(Reading("rack_1", start_ms + index, 21) for index in range(3000))

    campaign.repair()
    assert len(campaign.get_recent_readings("rack_1", start_ms)) == 3000


def test_repair_command_discards_damage(path, run_cli, tmp_path):
    (tmp_path / "hall.toml").write_text(format_site_file(make_site(path)))
    flip_last_bit(path, "live_readings", "packed")

    assert f"rack_1 in {LIVE_WEEK}" in run_cli("cooling savings hall.toml", 2)
    assert "Discarded the readings of rack_1" in run_cli("cooling repair hall.toml")
    assert "intact" in run_cli("cooling repair hall.toml")
