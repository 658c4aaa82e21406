"""An output replaces only an earlier output of the same kind."""

import os
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest
from jinja2 import Environment, PackageLoader

from flexhall import Bid, InputError, Site, load_model, load_site
from flexhall.bidding.backtest.results import BlockSettlement
from flexhall.config import format_site_file
from flexhall.service.bidding_task import BiddingTask
from flexhall.utils import output_kinds
from flexhall.utils.output_kinds import BID_FILE, BID_REPORT, EXPORTED_TABLE
from flexhall.utils.outputs import OutputKind, open_output, validate_output, validate_outputs

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
KIND_BY_SAVED_FILE = {
    "bid-1.json": "BID_FILE",
    "report-1.html": "IMPORT_REPORT",
    "settlements-1.csv": "SETTLEMENTS",
    "jobs-1.parquet": "JOBS_FILE",
    "model-1.safetensors": "MODEL",
    "study-1/results.csv": "STUDY_RESULTS",
    **{
        f"export-1/{table}.{suffix}": "EXPORTED_TABLE"
        for table in ("log", "trials", "advice")
        for suffix in ("csv", "parquet")
    },
}
KIND_NAMES = [name for name, value in vars(output_kinds).items() if isinstance(value, OutputKind)]
BID = Bid(100, 10)


def list_matching_kinds(path):
    return [name for name in KIND_NAMES if getattr(output_kinds, name).matches(path)]


def test_each_released_file_matches_only_its_own_kind():
    actual = {
        path.relative_to(SAVED_DIRECTORY).as_posix(): kind_names
        for path in SAVED_DIRECTORY.rglob("*.*")
        if (kind_names := list_matching_kinds(path))
    }
    assert actual == {name: [kind_name] for name, kind_name in KIND_BY_SAVED_FILE.items()}


def test_generated_site_file_matches_only_its_own_kind(write_file):
    assert list_matching_kinds(write_file(format_site_file(load_site("W6")))) == ["SITE_FILE"]


def test_current_settlement_columns_match_their_kind(write_file):
    header = ",".join(field.name for field in fields(BlockSettlement))
    assert list_matching_kinds(write_file(f"{header}\n")) == ["SETTLEMENTS"]


@pytest.mark.parametrize(
    ("title", "kind_name"),
    [
        ("Bid for", "BID_REPORT"),
        ("Simulation of", "SIMULATION_REPORT"),
        ("Real hours of", "LIVE_RUN_REPORT"),
        ("Backtest of", "BACKTEST_REPORT"),
        ("Cooling of", "STATUS_REPORT"),
        ("Cooling savings of", "SAVINGS_REPORT"),
        ("Study of", "STUDY_REPORT"),
    ],
)
def test_released_report_matches_only_its_own_kind(title, kind_name, write_file):
    page = (SAVED_DIRECTORY / "report-1.html").read_text().replace("Import of", title)
    assert list_matching_kinds(write_file(page)) == [kind_name]


@pytest.mark.parametrize(
    ("template_name", "is_live_run", "kind_name"),
    [
        ("bid", False, "BID_REPORT"),
        ("run", False, "SIMULATION_REPORT"),
        ("run", True, "LIVE_RUN_REPORT"),
        ("backtest", False, "BACKTEST_REPORT"),
        ("import", False, "IMPORT_REPORT"),
        ("status", False, "STATUS_REPORT"),
        ("savings", False, "SAVINGS_REPORT"),
        ("study", False, "STUDY_REPORT"),
    ],
)
def test_current_report_matches_only_its_own_kind(
    template_name, is_live_run, kind_name, write_file
):
    loader = PackageLoader("flexhall.reports")
    environment = Environment(loader=loader, trim_blocks=True)
    source, _, _ = loader.get_source(environment, f"{template_name}.html")
    (title_block,) = re.findall(r"{% block title %}.*", source)
    template = environment.from_string('{% extends "base.html" %}' + title_block)
    page = template.render(site={"name": "hall"}, name="hall", is_live_run=is_live_run)
    assert list_matching_kinds(write_file(page)) == [kind_name]


def test_model_does_not_replace_database(tmp_path):
    path = shutil.copy(SAVED_DIRECTORY / "cooling-2.db", tmp_path)
    with pytest.raises(InputError, match="not a surrogate model"):
        load_model().save(path)


def test_service_refuses_bid_directory_with_user_file(tmp_path, write_file):
    write_file('{"power_kw": 100, "reserve_kw": 10}', "current.json")
    serve = {"serve": {"bids": str(tmp_path)}}
    site = Site(**load_site("W6").model_dump(exclude_unset=True) | serve)
    with pytest.raises(InputError, match=r"current\.json already exists"):
        BiddingTask(site, publish=print)


@pytest.mark.parametrize(
    "text",
    [
        '{"power_kw": 100, "reserve_kw": 10}',
        "[" * 10_000,
        '<!doctype html>\n<html lang="en">\n<head>\n<title>Notes on flexhall</title>',
        "start,time_s,hours,power_kw,reserve_kw,theta,score,late_jobs,my_notes\n",
        "time,advice_id\n2025-01-01,1\n",
        "\n",
    ],
    ids=["bid_by_hand", "nested_json", "page", "extended_settlements", "table", "blank_line"],
)
def test_user_file_matches_no_kind(text, write_file):
    assert list_matching_kinds(write_file(text, "trials.csv")) == []


def test_user_log_in_export_directory_is_not_replaced(tmp_path):
    shutil.copytree(SAVED_DIRECTORY / "export-1", tmp_path, dirs_exist_ok=True)
    log = pd.DataFrame({"time": pd.to_datetime([0], utc=True).as_unit("ms"), "power_kw": [1.0]})
    log.to_csv(tmp_path / "log.csv", index=False)
    log.to_parquet(tmp_path / "log.parquet", index=False)
    for name in ("log.csv", "log.parquet"):
        with pytest.raises(InputError, match="not an exported table"):
            validate_output(tmp_path / name, EXPORTED_TABLE)


def test_empty_file_is_replaced_and_keeps_its_permissions(tmp_path):
    path = tmp_path / "bid.json"
    path.touch(mode=0o600)
    BID.save(path)
    assert path.read_text() == BID.to_json() + "\n"
    assert path.stat().st_mode & 0o777 == 0o600


def test_symlink_to_earlier_output_is_followed(tmp_path):
    Bid(1, 0).save(tmp_path / "bid.json")
    (tmp_path / "link").symlink_to("bid.json")
    BID.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "bid.json").read_text() == BID.to_json() + "\n"


def test_symlink_to_user_file_is_refused(tmp_path, write_file):
    path = write_file("notes")
    (tmp_path / "bid.json").symlink_to(path)
    with pytest.raises(InputError, match="not a bid file written by flexhall"):
        BID.save(tmp_path / "bid.json")
    assert path.read_text() == "notes"


def test_file_that_appears_during_write_is_not_replaced(tmp_path):
    path = tmp_path / "bid.json"
    with pytest.raises(InputError, match="already exists"), open_output(path, BID_FILE):
        path.write_text("notes")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [
        (".", "is a directory"),
        ("pipe", "not a regular file"),
        ("loop", "symbolic links"),
        ("file/bid.json", "Not a directory"),
        ("x" * 300, "too long"),
    ],
    ids=["directory", "pipe", "symlink_loop", "file_as_parent", "long_name"],
)
def test_unusable_path_is_refused(name, expected_error, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=expected_error):
        validate_output(tmp_path / name, BID_FILE)


def test_standard_output_redirected_to_file_is_refused(capfd):
    with pytest.raises(InputError, match="standard output"):
        validate_output("/dev/stdout", BID_FILE)


@pytest.mark.parametrize("report_name", ["out", "link", "new/../out", "out/report.html"])
def test_colliding_outputs_are_refused(report_name, tmp_path):
    (tmp_path / "link").symlink_to("out")
    with pytest.raises(InputError, match="already used"):
        validate_outputs([(tmp_path / "out", BID_FILE), (tmp_path / report_name, BID_REPORT)])


def test_output_that_is_an_input_of_same_kind_is_refused(tmp_path):
    BID.save(tmp_path / "bid.json")
    with pytest.raises(InputError, match="already used"):
        validate_outputs([(tmp_path / "bid.json", BID_FILE)], inputs=[str(tmp_path / "bid.json")])
