"""Files saved by earlier releases still open, and files from newer releases are rejected.

Saved models, samples, journals and version 1 cooling databases are opened in the tests of their
own modules.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import synthetic_plant

import flexhall
from flexhall.control.journal import Journal
from flexhall.cooling.live_campaign import LiveCampaign

SAVED_DIRECTORY = Path(__file__).parent / "saved"
NEWER_VERSION = 99


def resume_study(study_directory):
    def fail_if_evaluated(point):
        raise AssertionError("every run is saved, so the objective must not be evaluated")

    fail_if_evaluated.__qualname__ = "bowl"  # the objective's name in the saved plan
    return flexhall.study(
        {"x": (-2, 2)},
        study_directory,
        objective=fail_if_evaluated,
        preset="quick",
        initial=3,
        iterations=1,
        trials=2,
        models=["gp"],
        acquisitions=["ei"],
    )


def parse_json_without_nulls(text):
    def drop_nulls(json_object):
        return {key: value for key, value in json_object.items() if value is not None}

    return json.loads(text, object_hook=drop_nulls)


def set_json_version(path, version):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": version}))


def expect_newer_version_error():
    return pytest.raises(
        flexhall.InputError, match=rf"format_version {NEWER_VERSION}.* upgrade flexhall"
    )


def test_bid_version_1_round_trips():
    path = SAVED_DIRECTORY / "bid-1.json"
    serialized_bid = flexhall.load_bid(path).to_json()
    assert parse_json_without_nulls(serialized_bid) == parse_json_without_nulls(path.read_text())


def test_site_version_1_loads():
    site = flexhall.load_site(SAVED_DIRECTORY / "site-1.toml")
    assert site.cluster.servers == 500
    assert site.job_types[0].time_limit_s == 3600


def test_site_and_bid_version_1_can_be_simulated():
    site = flexhall.load_site(SAVED_DIRECTORY / "site-1.toml")
    bid = flexhall.load_bid(SAVED_DIRECTORY / "bid-1.json")
    outcome = flexhall.simulate(site, bid, hours=2)
    assert outcome.mean_power_kw > site.cluster.total_idle_power_kw


def test_trace_version_1_settles():
    outcome = flexhall.settle(SAVED_DIRECTORY / "trace-1")
    assert outcome.cost_usd_per_hour == pytest.approx(0.2341)
    assert outcome.baseline_usd_per_hour == pytest.approx(0.28173)


def test_trace_version_2_settles():
    outcome = flexhall.settle(SAVED_DIRECTORY / "trace-2")
    assert outcome.cost_usd_per_hour == pytest.approx(0.125072692)
    assert outcome.baseline_usd_per_hour == pytest.approx(0.214566667)


@pytest.mark.parametrize("name", ["recording-1", "recording-2"])
def test_recording_pays_only_for_its_valid_half(name):
    outcome = flexhall.settle(SAVED_DIRECTORY / name)
    assert (outcome.hours, outcome.invalid_hours) == pytest.approx((1, 0.5))
    assert outcome.reserve_usd_per_hour == pytest.approx(0.002 * 100 / 2)  # 2 kW at $100/MWh
    assert outcome.tracking_miss_share == 0


def test_backtest_trace_version_1_settles_without_money():
    outcome = flexhall.settle(SAVED_DIRECTORY / "backtest-1")
    assert outcome.jobs_counted["job"] > 0
    assert (outcome.cost_usd_per_hour, outcome.saving_share) == (None, None)


def test_study_version_1_resumes_without_new_runs(tmp_path):
    study = resume_study(shutil.copytree(SAVED_DIRECTORY / "study-1", tmp_path / "study"))
    assert study.methods[0].best_setpoints == pytest.approx({"x": 0.9513277})


def test_cooling_database_version_2_opens(tmp_path):
    site = synthetic_plant.make_site(shutil.copy(SAVED_DIRECTORY / "cooling-2.db", tmp_path))
    with LiveCampaign(site) as campaign:
        assert len(campaign.read_log()) == 21
        assert campaign.get_latest_readings()["rack_9"] == (1_750_000_000_000, 22.25)


def test_trace_of_newer_version_is_rejected(tmp_path):
    trace_directory = shutil.copytree(SAVED_DIRECTORY / "trace-1", tmp_path / "trace")
    set_json_version(trace_directory / "run.json", NEWER_VERSION)
    with expect_newer_version_error():
        flexhall.settle(trace_directory)


def test_study_of_newer_version_is_rejected(tmp_path):
    study_directory = shutil.copytree(SAVED_DIRECTORY / "study-1", tmp_path / "study")
    set_json_version(study_directory / "plan.json", NEWER_VERSION)
    with expect_newer_version_error():
        resume_study(study_directory)


def test_journal_of_newer_version_is_rejected(tmp_path):
    path = shutil.copy(SAVED_DIRECTORY / "journal-1.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {NEWER_VERSION}")
    with expect_newer_version_error():
        Journal(path)


def test_job_log_of_newer_version_is_rejected(tmp_path):
    path = tmp_path / "jobs.parquet"
    metadata = {"flexhall_jobs_format_version": str(NEWER_VERSION)}
    jobs = pq.read_table(SAVED_DIRECTORY / "jobs-1.parquet")
    pq.write_table(jobs.replace_schema_metadata(metadata), path)
    with expect_newer_version_error():
        flexhall.read_jobs(path)
