"""The `flexhall cooling` commands on one campaign, and their errors."""

import json

import numpy as np
import pandas as pd
import pytest
from support.synthetic_plant import (
    CONTEXT,
    generate_log,
    get_time_after,
    make_site,
    simulate_readings,
)

from flexhall.config import format_site_file

SITE_TOML = format_site_file(make_site("unused"))
SITE_PATH = "hall/a.toml"
MARKUP_SENSOR = "rack_<script>$1$"  # must be escaped in HTML and in matplotlib's math text


def format_pairs(values):
    return " ".join(f"{name}={value}" for name, value in values.items())


def run_trial(run_cli, time, seed):
    options = f"{format_pairs(CONTEXT)} --time {time}"
    setpoints = json.loads(run_cli(f"cooling suggest {SITE_PATH} {options} --json"))["setpoints"]
    readings = simulate_readings(setpoints | CONTEXT, np.random.default_rng(seed))
    readings[MARKUP_SENSOR] = readings.pop("rack_1")
    run_cli(f"cooling record {SITE_PATH} {format_pairs(setpoints | readings)} {options}")


def assert_safe_report(path, figure_count):
    html = path.read_text(encoding="utf-8")
    assert html.count("<svg") == figure_count
    assert "<script" not in html


def test_commands_run_campaign_from_ingest_to_export(run_cli, tmp_path):
    (tmp_path / "hall").mkdir()
    (tmp_path / SITE_PATH).write_text(SITE_TOML)
    log = generate_log().rename(columns={"rack_1": MARKUP_SENSOR})
    log.to_csv(tmp_path / "log.csv")
    assert "3,600 new readings" in run_cli(f"cooling ingest {SITE_PATH} log.csv")
    assert (tmp_path / "hall/a.db").exists()

    trial_times = [f"{get_time_after(log, 24 * day):%Y-%m-%dT%H:%M}" for day in range(1, 5)]
    for seed, time in enumerate(trial_times, start=1):
        run_trial(run_cli, time, seed)
    best_text = run_cli(f"cooling suggest {SITE_PATH} {format_pairs(CONTEXT)} --best")
    assert "the cheapest that are certified" in best_text

    status = json.loads(run_cli(f"cooling status {SITE_PATH} --json --report status.html"))
    assert status["accuracy"]["power_error_share"] < 0.012
    assert status["limits"][0]["binding"] == {MARKUP_SENSOR: 1}
    assert [trial["advice"] for trial in status["trials"]] == ["explore"] * 4
    supply_effect = status["effects"][0]["power_share"]
    assert supply_effect["low"] < np.expm1(-0.03) < supply_effect["high"] < 0
    assert_safe_report(tmp_path / "status.html", figure_count=2)

    assert "less than its baseline" in run_cli(f"cooling savings {SITE_PATH} --report savings.html")
    assert_safe_report(tmp_path / "savings.html", figure_count=1)

    run_cli(f"cooling export {SITE_PATH} --out out")
    row_counts = [len(pd.read_csv(f"out/{name}.csv")) for name in ("log", "trials", "advice")]
    assert row_counts == [400, 4, 4]
    assert "Deleted" in run_cli(f"cooling forget {SITE_PATH} {trial_times[-1]}")


def test_export_does_not_overwrite_unrelated_file(run_cli, tmp_path):
    (tmp_path / "a.toml").write_text(SITE_TOML)
    (tmp_path / "log.csv").write_text("time,power_kw\n")
    assert "not an exported table" in run_cli("cooling export a.toml --out .", 2)


def test_report_does_not_overwrite_database(run_cli, tmp_path):
    (tmp_path / "a.toml").write_text(SITE_TOML)
    assert "already used" in run_cli("cooling status a.toml --report a.db", 2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bid plant", "has no [cluster] or [[job_types]]"),
        ("surrogate generate out --site plant", "has no [cluster]"),
        ("cooling status W4", "has no [cooling]"),
        ("cooling suggest plant 1500", "is not NAME=VALUE"),
        ("cooling record plant it_load_kw=1500", "missing a value for chilled_water_c"),
        ("cooling ingest plant absent.csv", "No such file"),
        ("cooling export plant --format xls", "unknown export format 'xls'"),
        ("cooling savings plant --since soon", "must be ISO 8601"),
    ],
)
def test_invalid_command_reports_its_cause(run_cli, command, message):
    assert message in run_cli(command, 2)
