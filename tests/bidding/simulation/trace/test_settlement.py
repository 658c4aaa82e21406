"""`settle` gives the verdict, late shares and cost of the run that wrote the trace."""

import json
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import job_logs
from support.backtests import (
    EASTERN,
    PJM_WITH_AGGREGATOR,
    make_backtest_site,
    make_dated_signal,
    make_hourly_prices,
    reduce_search_effort,
)
from support.diagnostics import get_codes
from support.factories import (
    UNCAPPED_BID,
    make_downsampled_signal,
    make_job_type,
    make_random_case,
    make_site,
)
from support.outcomes import assert_same_outcome

import flexhall
from flexhall import Bid
from flexhall.bidding.simulation.trace.reader import read_trace

SAVED_DIRECTORY = Path(__file__).parents[3] / "saved"
SACCT_LOG = job_logs.format_sacct(job_logs.generate_jobs(12))


@given(seed=st.integers(0, 2**32 - 1), program=st.sampled_from(["flat", "pjm", "pjm-2024"]))
def test_settle_matches_simulate_for_random_poisson_run(seed, program):
    site, bid, signal = make_random_case(seed, "deadline")
    site = site.with_market(
        program=program,
        energy_usd_per_mwh=40,
        reserve_usd_per_mwh=30,
        error_usd_per_mwh=20,
        demand_usd_per_kw_month=10,
    )

    with tempfile.TemporaryDirectory() as directory:
        outcome = flexhall.simulate(
            site, bid, signal, hours=1.5, warmup_hours=0.25, trace=directory
        )
        assert_same_outcome(flexhall.settle(directory), outcome)


def test_settle_matches_simulate_with_cooling_at_meter(tmp_path):
    site = make_site(standby_power_w=400, meter={"pue": 1.4, "overhead_kw": 3})

    outcome = flexhall.simulate(site, Bid(25, 3), make_downsampled_signal(25), trace=tmp_path)

    assert outcome.feasible
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def simulate_deep_curtailment(trace_directory):
    """Most of the event's jobs are late, though they are few of the whole run's."""
    site = make_site(
        make_job_type(qos_threshold=20), utilization=0.4, market={"program": "emergency"}
    )
    signal = make_downsampled_signal(100)
    return flexhall.simulate(site, Bid(7.2, 0), signal, trace=trace_directory)


def test_settle_matches_simulate_for_curtailment_event(tmp_path):
    outcome = simulate_deep_curtailment(tmp_path)

    assert "lateness" in get_codes(outcome.reasons)
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_trace_of_curtailment_event_shows_bid_of_event(tmp_path):
    simulate_deep_curtailment(tmp_path)

    assert read_trace(tmp_path).mean_bid.power_kw == 7.2
    assert "single_event_run" in get_codes(flexhall.settle(tmp_path).notes)


@pytest.mark.parametrize(("program", "has_note"), [("flat", True), ("emergency", False)])
def test_note_on_synthetic_signal_is_only_for_regulation(program, has_note):
    outcome = flexhall.simulate(make_site(market={"program": program}), UNCAPPED_BID, hours=5)

    assert ("synthetic_signal" in get_codes(outcome.notes)) == has_note


def test_directory_without_trace_raises(tmp_path):
    with pytest.raises(flexhall.InputError, match=r"not a trace directory.*run\.json"):
        flexhall.settle(tmp_path)


def test_event_is_inferred_from_trace_without_evaluation_record(tmp_path):
    outcome = simulate_deep_curtailment(tmp_path)
    metadata = json.loads((tmp_path / "run.json").read_text())
    del metadata["evaluation"]
    (tmp_path / "run.json").write_text(json.dumps(metadata | {"format_version": 1}))

    assert_same_outcome(flexhall.settle(tmp_path), outcome)


@pytest.fixture(scope="module")
def congested_site(tmp_path_factory):
    """The log needs 40 nodes, so on 28 many jobs are late even uncapped."""
    path = tmp_path_factory.mktemp("import") / "site.toml"
    return flexhall.import_site(SACCT_LOG, out=path, servers=28, timezone=EASTERN).site


def test_settle_accepts_replayed_log_that_is_late_even_uncapped(congested_site, tmp_path):
    signal = make_dated_signal("2025-03-13", 24)

    outcome = flexhall.simulate(
        congested_site, UNCAPPED_BID, signal, jobs=SACCT_LOG, trace=tmp_path
    )

    assert outcome.feasible
    assert max(outcome.late_share.values()) > 0.1
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


@pytest.mark.parametrize("jobs", [SACCT_LOG, None], ids=["replayed", "resampled"])
def test_settle_matches_simulate_for_capped_log_with_unfinished_jobs(
    congested_site, jobs, tmp_path
):
    signal = make_dated_signal("2025-03-13", 24)

    outcome = flexhall.simulate(
        congested_site, Bid(9, 0.5), signal, jobs=jobs, hours=60, trace=tmp_path
    )

    assert outcome.impact.node_hours_lost > 0
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_version_1_replay_is_not_failed_for_jobs_that_are_late_uncapped(congested_site, tmp_path):
    signal = make_dated_signal("2025-03-13", 24)
    flexhall.simulate(congested_site, UNCAPPED_BID, signal, jobs=SACCT_LOG, trace=tmp_path)
    metadata = json.loads((tmp_path / "run.json").read_text())
    del metadata["evaluation"]
    (tmp_path / "run.json").write_text(json.dumps(metadata | {"format_version": 1}))

    assert get_codes(flexhall.settle(tmp_path).reasons) == ["missing_uncapped_run"]


def test_settle_matches_simulate_for_interval_of_logged_jobs(congested_site, tmp_path):
    signal = make_dated_signal("2025-03-13", 3)

    outcome = flexhall.simulate(
        congested_site, Bid(9, 0.5, then=UNCAPPED_BID), signal, warmup_hours=12, trace=tmp_path
    )

    assert (outcome.interval_hours, outcome.hours) == (1, 15)
    assert outcome.impact.node_hours_lost > 0
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def assert_outcome_matches_backtest(settled, backtest):
    assert (settled.feasible, settled.reasons) == (backtest.feasible, backtest.reasons)
    assert settled.jobs_counted == backtest.jobs_counted
    assert settled.cost_usd_per_hour * backtest.hours == pytest.approx(backtest.cost_usd)
    for name in ("late_share", "late_limit", "saving_share", "score", "tracking_miss_share"):
        assert getattr(settled, name) == pytest.approx(getattr(backtest, name)), name


@pytest.mark.parametrize(
    "market",
    [
        {"demand_usd_per_kw_month": 7.3},
        PJM_WITH_AGGREGATOR,
        {"retail_usd_per_mwh": [50, 200] * 12},
        {"program": "emergency", "rules": {"event_start_hour": 1, "block_minutes": 60}},
    ],
    ids=["demand_charge", "pjm", "tariff", "emergency"],
)
def test_settle_matches_backtest(market, tmp_path, monkeypatch):
    reduce_search_effort(monkeypatch)
    prices = make_hourly_prices("2024-06-03", [30, -5, 80], np.array([60, 90, 20]))
    signal = make_dated_signal("2024-06-03", 3)

    result = flexhall.backtest(
        make_backtest_site(**market), signal, prices=prices, compare=False, trace=tmp_path
    )

    metadata = json.loads((tmp_path / "run.json").read_text())
    assert metadata["start"] == "2024-06-03T03:00:00+00:00"  # one hour before midnight, Eastern
    assert result.unfinished_usd > 0
    assert result.comparisons["no response"].verdict == "no verdict"
    assert_outcome_matches_backtest(flexhall.settle(tmp_path), result)


def test_settle_matches_backtest_of_replayed_log(congested_site, tmp_path):
    signal = make_dated_signal("2025-03-22 06:00", 3)

    result = flexhall.backtest(
        congested_site, signal, jobs=SACCT_LOG, compare=False, trace=tmp_path
    )

    settled = flexhall.settle(tmp_path)
    assert_outcome_matches_backtest(settled, result)
    assert asdict(settled.impact) == pytest.approx(asdict(result.impact), abs=1e-6)


@pytest.mark.parametrize(
    "stored_change",
    [
        {"chunk_boundary_ticks": [0, 7]},
        {"bid_start_tick": 1},
        {"backtest": {"demand_usd": []}},
        {"jobs_killed": None},
    ],
    ids=["tick_count", "bid_start", "charges", "kills"],
)
def test_inconsistent_evaluation_record_raises(stored_change, tmp_path):
    directory = Path(shutil.copytree(SAVED_DIRECTORY / "trace-2", tmp_path / "trace"))
    metadata = json.loads((directory / "run.json").read_text())
    metadata["evaluation"] |= stored_change
    (directory / "run.json").write_text(json.dumps(metadata))

    with pytest.raises(flexhall.InputError, match="no complete trace"):
        flexhall.settle(directory)


def test_settle_matches_simulate_with_killed_jobs(tmp_path):
    site = make_site(make_job_type(time_limit_s=120), utilization=0.5)
    signal = flexhall.synthetic_signal(3)

    outcome = flexhall.simulate(site, Bid(11, 4, "aqa"), signal, trace=tmp_path)

    assert outcome.jobs_killed > 0
    assert_same_outcome(flexhall.settle(tmp_path), outcome)


def test_malformed_row_before_last_raises(tmp_path):
    directory = Path(shutil.copytree(SAVED_DIRECTORY / "trace-2", tmp_path / "trace"))
    header, first_row, *rows = (directory / "jobs.csv").read_text().splitlines(keepends=True)
    (directory / "jobs.csv").write_text("".join([header, first_row[:5], "\n", *rows]))

    with pytest.raises(flexhall.InputError, match="no complete trace"):
        flexhall.settle(directory)


def test_truncated_last_row_is_skipped(tmp_path):
    directory = Path(shutil.copytree(SAVED_DIRECTORY / "trace-2", tmp_path / "trace"))
    with (directory / "power.csv").open("a") as file:
        file.write("9000,1")

    assert_same_outcome(flexhall.settle(directory), flexhall.settle(SAVED_DIRECTORY / "trace-2"))
