"""A trace replaces only the files of an earlier simulated trace."""

import json
import shutil
from pathlib import Path

import pytest
from support.factories import UNCAPPED_BID, make_constant_signal, make_site
from support.recordings import record_trace

import flexhall
from flexhall.bidding.simulation.trace.directory import TRACE_FILE_NAMES

SAVED_DIRECTORY = Path(__file__).parents[3] / "saved"


def simulate_with_trace(directory):
    signal = make_constant_signal(period_s=120)
    flexhall.simulate(make_site(), UNCAPPED_BID, signal, seed=7, trace=directory)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def assert_trace_is_refused(directory):
    """Both functions raise before they read their signal, which does not exist."""
    original_files = read_files(directory)
    with pytest.raises(flexhall.InputError, match="is never replaced"):
        flexhall.simulate(make_site(), UNCAPPED_BID, "missing.csv", trace=directory)
    with pytest.raises(flexhall.InputError, match="is never replaced"):
        flexhall.backtest(make_site(), "missing.csv", trace=directory)
    assert read_files(directory) == original_files


@pytest.mark.parametrize("name", TRACE_FILE_NAMES)
def test_file_of_user_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"format_version": 1}')

    assert_trace_is_refused(tmp_path)


def test_file_of_user_in_simulated_trace_is_not_replaced(tmp_path):
    simulate_with_trace(tmp_path)
    (tmp_path / "jobs.csv").write_text("submit,nodes\n0,4\n")

    assert_trace_is_refused(tmp_path)


@pytest.mark.parametrize("name", ["recording-1", "recording-2"])
@pytest.mark.parametrize("missing_names", [[], ["run.json"], TRACE_FILE_NAMES[1:]])
def test_whole_or_partial_recording_is_not_replaced(name, missing_names, tmp_path):
    directory = shutil.copytree(SAVED_DIRECTORY / name, tmp_path / "trace")
    for missing_name in missing_names:
        (directory / missing_name).unlink()

    assert_trace_is_refused(directory)


def test_link_into_recording_is_not_followed(tmp_path):
    recording_directory = shutil.copytree(SAVED_DIRECTORY / "recording-2", tmp_path / "recording")
    simulate_with_trace(tmp_path)
    (tmp_path / "power.csv").unlink()
    (tmp_path / "power.csv").symlink_to(recording_directory / "power.csv")

    assert_trace_is_refused(tmp_path)


@pytest.mark.parametrize("name", ["trace-1", "backtest-1", "trace-2"])
def test_simulated_trace_is_replaced(name, tmp_path):
    directory = shutil.copytree(SAVED_DIRECTORY / name, tmp_path / "trace")

    simulate_with_trace(directory)

    assert json.loads((directory / "run.json").read_text())["seed"] == 7


def test_recording_goes_to_subdirectory_of_used_directory(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit,nodes\n")

    record_trace(tmp_path, [True, True])

    assert read_files(tmp_path) == {"jobs.csv": b"submit,nodes\n"}
    assert read_files(tmp_path / "20250301T000000.000000Z").keys() == set(TRACE_FILE_NAMES)


@pytest.mark.parametrize(
    "write_trace",
    [simulate_with_trace, lambda directory: record_trace(directory, [True, True])],
    ids=["simulate", "follow"],
)
def test_temporary_files_of_killed_run_are_removed(write_trace, tmp_path):
    (tmp_path / ".power.csv.0a1b2c3d.tmp").write_text("time_s")
    (tmp_path / ".power.csv.mine.tmp").write_text("time_s")

    write_trace(tmp_path)

    assert read_files(tmp_path).keys() == {*TRACE_FILE_NAMES, ".power.csv.mine.tmp"}
