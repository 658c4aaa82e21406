"""Atomicity, concurrency, format versions and export of the cooling database."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from support.synthetic_plant import CONTEXT, FALLBACK, generate_log, make_site

from flexhall import Campaign, InputError
from flexhall.cooling.storage import rows
from flexhall.cooling.storage.reading_store import ReadingStore

TESTS_DIRECTORY = Path(__file__).parents[2]
VERSION_1_DATABASE = TESTS_DIRECTORY / "saved" / "cooling-1.db"
TRIAL = FALLBACK | CONTEXT | {"power_kw": 100, "rack_1": 21.5}
TRIAL_TIME = "2025-03-04 13:30"

WRITER_SCRIPT = """
import sys
from flexhall import Campaign
from support.synthetic_plant import CONTEXT, FALLBACK, make_site

campaign = Campaign(make_site(sys.argv[1]))
for power_kw in range(int(sys.argv[2]), int(sys.argv[3])):
    campaign.record(FALLBACK | CONTEXT | {"power_kw": power_kw})
    print(power_kw, flush=True)
"""


@pytest.fixture
def campaign(tmp_path):
    with Campaign(make_site(tmp_path / "hall.db", "Asia/Singapore")) as campaign:
        yield campaign


def start_writer(database_path, start, stop):
    """Start a process that records one trial for each power in the range, and prints the power."""
    command = [sys.executable, "-c", WRITER_SCRIPT, database_path, str(start), str(stop)]
    return subprocess.Popen(command, cwd=TESTS_DIRECTORY, stdout=subprocess.PIPE, text=True)


def export_frames(campaign, directory):
    return {path.stem: pd.read_parquet(path) for path in campaign.export(directory, "parquet")}


def test_acknowledged_trials_survive_concurrent_writer_and_kill(tmp_path):
    path = tmp_path / "hall.db"
    with start_writer(path, 1000, 10**6) as killed, start_writer(path, 1, 101) as completed:
        acknowledged = [int(killed.stdout.readline()) for _ in range(100)]
        killed.kill()
        acknowledged += map(int, killed.stdout.read().split() + completed.stdout.read().split())
    assert completed.returncode == 0

    with Campaign(make_site(path)) as campaign:
        stored = export_frames(campaign, tmp_path)["trials"]["power_kw"]
    assert stored.is_unique
    assert set(acknowledged) <= set(stored)


def test_interrupted_ingest_leaves_log_unchanged(campaign, monkeypatch):
    original_log = generate_log(10)
    campaign.ingest(original_log)
    encode_block = rows.encode_block
    block_numbers = count(1)

    def encode_or_exit_on_fifth_block(*arguments):
        if next(block_numbers) == 5:
            raise SystemExit
        return encode_block(*arguments)

    monkeypatch.setattr(rows, "encode_block", encode_or_exit_on_fifth_block)

    with pytest.raises(SystemExit):
        campaign.ingest(generate_log(30, seed=1), replace=True)

    assert campaign.read_log().columns["fan"].tolist() == original_log["fan"].tolist()


def test_record_with_same_time_is_idempotent(campaign, tmp_path):
    campaign.record(TRIAL, TRIAL_TIME)
    campaign.record(TRIAL, pd.Timestamp("2025-03-04 05:30Z"))
    assert export_frames(campaign, tmp_path)["trials"]["power_kw"].tolist() == [100]


def test_record_overwrites_different_trial_only_with_replace(campaign, tmp_path):
    campaign.record(TRIAL, TRIAL_TIME)
    corrected_trial = TRIAL | {"power_kw": 10}

    with pytest.raises(InputError, match="already recorded"):
        campaign.record(corrected_trial, TRIAL_TIME)
    assert export_frames(campaign, tmp_path)["trials"]["power_kw"].tolist() == [100]

    campaign.record(corrected_trial, TRIAL_TIME, replace=True)
    assert export_frames(campaign, tmp_path)["trials"]["power_kw"].tolist() == [10]


def test_stored_trial_has_same_json_keys_as_saved_database(tmp_path):
    path = shutil.copy(VERSION_1_DATABASE, tmp_path)
    with Campaign(make_site(path)) as campaign:
        campaign.record(TRIAL | {"rack_2": 18.5, "rack_3": 17.5})

    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT readings FROM trials ORDER BY time_ms").fetchall()
    saved_trial, *_, new_trial = (json.loads(readings) for (readings,) in rows)
    assert new_trial.keys() == saved_trial.keys()


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_exported_log_round_trips_through_ingest(campaign, tmp_path, file_format):
    campaign.ingest(generate_log(30).rename(columns={"rack_3": "=rack_3"}))
    log_path, _, _ = campaign.export(tmp_path, file_format)

    with Campaign(make_site(tmp_path / "other.db")) as other_campaign:
        assert other_campaign.ingest(log_path).added_readings == 30 * 9
    assert campaign.ingest(log_path).differing_readings == 0


def test_csv_export_escapes_formula_in_point_name(campaign, tmp_path):
    campaign.ingest(generate_log(10).rename(columns={"rack_3": "=rack_3"}))
    log_path, _, _ = campaign.export(tmp_path, "csv")
    assert "'=rack_3" in pd.read_csv(log_path)


@pytest.mark.parametrize(("version", "live_count"), [(1, 0), (2, 2), (3, 2003)])
def test_saved_database_opens_with_all_data(tmp_path, version, live_count):
    path = shutil.copy(TESTS_DIRECTORY / "saved" / f"cooling-{version}.db", tmp_path)
    with Campaign(make_site(path)) as campaign:
        assert campaign.repair() == []
        frames = export_frames(campaign, tmp_path)
        campaign.record(TRIAL)

    expected_log = generate_log(20)
    pd.testing.assert_frame_equal(
        frames["log"][expected_log.columns][:20], expected_log, check_dtype=False
    )
    assert frames["log"][20:].drop(columns="time").count().sum() == live_count
    assert frames["trials"]["advice_id"].tolist() == [1, 2]
    assert frames["advice"]["advice_id"].tolist() == [1, 2]
    assert frames["trials"]["fan"].tolist() == frames["advice"]["setpoints.fan"].tolist()


def test_replace_keeps_version_2_readings_of_unknown_origin(tmp_path):
    path = shutil.copy(TESTS_DIRECTORY / "saved" / "cooling-2.db", tmp_path)  # power_kw is live
    with Campaign(make_site(path)) as campaign:
        intake = campaign.ingest(generate_log(5).assign(power_kw=90), replace=True)
        log = export_frames(campaign, tmp_path)["log"]

    assert log["power_kw"].tolist() == [*[90] * 5, *generate_log(20)["power_kw"][5:], 101.5]
    assert log.count()[["pumps", "rack_9"]].tolist() == [5, 1]
    assert intake.notes[0].details == {"reading_count": 22}


def test_log_is_read_again_if_replaced_during_read(campaign, monkeypatch):
    campaign.ingest(generate_log(10))
    read_series = ReadingStore.read_series
    read_numbers = count(1)

    def replace_log_during_fifth_read(*arguments):
        if next(read_numbers) == 5:
            with Campaign(campaign.site) as other_campaign:
                other_campaign.ingest(generate_log(10, fan=0.55), replace=True)
        return read_series(*arguments)

    monkeypatch.setattr(ReadingStore, "read_series", replace_log_during_fifth_read)

    assert set(campaign.read_log().columns["fan"]) == {0.55}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        pytest.param("PRAGMA user_version = 99", "upgrade flexhall", id="newer_version"),
        pytest.param("PRAGMA application_id = 7", "another program", id="other_program"),
    ],
)
def test_incompatible_database_is_rejected_unchanged(tmp_path, statement, message):
    path = Path(shutil.copy(VERSION_1_DATABASE, tmp_path))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    original_bytes = path.read_bytes()

    with pytest.raises(InputError, match=message):
        Campaign(make_site(path))
    assert path.read_bytes() == original_bytes


def test_non_database_file_is_rejected_with_its_path(tmp_path):
    (tmp_path / "log.csv").write_text("time,power_kw\n" * 100)
    with pytest.raises(InputError, match="csv: file is not a database"):
        Campaign(make_site(tmp_path / "log.csv"))
