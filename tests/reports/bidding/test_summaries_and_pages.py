from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.factories import make_constant_signal, make_downsampled_signal, make_site

import flexhall
from flexhall.bidding.bid_check import Impact
from flexhall.diagnostics import Diagnostic
from flexhall.reports.bidding import pages
from flexhall.reports.bidding.figure_data import FigureDataRecorder
from flexhall.reports.bidding.formatting import LOGGED_LATENESS_NOTE, round_mean_bid
from flexhall.reports.bidding.site_import import format_import_summary
from flexhall.reports.bidding.summary import format_bid_summary

SIGNAL = make_downsampled_signal(hours=48)
NO_IMPACT = Impact(added_wait_s=0, added_run_s=0, node_hours_lost=0, lost_share=0)
EVENT_SITE = make_site(market={"program": "emergency"})


def collapse_whitespace(text):
    return " ".join(text.split())


def read_page(path):
    return collapse_whitespace(path.read_text(encoding="utf-8"))


def summarize_bid(bid, **check_changes):
    bid = replace(bid, check=replace(bid.check, **check_changes))
    return collapse_whitespace(format_bid_summary(make_site(), bid))


def simulate_with_recorder(site):
    bid = flexhall.Bid(power_kw=15, reserve_kw=0)
    recorder = FigureDataRecorder(site)
    signal = make_constant_signal(hours=8, period_s=10)
    return bid, flexhall.simulate(site, bid, signal, on_step=recorder.record_chunk), recorder


@pytest.fixture(scope="module")
def event_bid():
    return flexhall.bid(EVENT_SITE, SIGNAL)


@pytest.fixture(scope="module")
def steady_bid(event_bid):
    check = replace(event_bid.check, event_hours=None, cut_kw=None, from_state=False)
    return replace(event_bid, check=check)


def test_round_mean_bid_keeps_four_significant_digits_of_power():
    assert round_mean_bid(flexhall.Bid(146.164, 39.791)) == flexhall.Bid(146.2, 39.8)


@pytest.mark.parametrize(
    ("power_kw", "expected"),
    [(19.9, "a power limit of P = 19.9 kW"), (20.001, "no reserve and no power limit")],
)
def test_summary_shows_power_limit_only_below_cluster_peak(steady_bid, power_kw, expected):
    assert expected in summarize_bid(replace(steady_bid, power_kw=power_kw))


@pytest.mark.parametrize("impact", [NO_IMPACT, None], ids=["job_log", "poisson"])
def test_summary_explains_late_bounds_only_for_job_log(steady_bid, impact):
    summary = summarize_bid(steady_bid, impact=impact)
    assert (LOGGED_LATENESS_NOTE in summary) == (impact is not None)


def test_summary_of_block_bid_does_not_assume_one_hour(steady_bid):
    bid = replace(steady_bid, start="2026-01-01T10:00:00+00:00", end="2026-01-01T10:30:00+00:00")
    summary = summarize_bid(bid, from_state=True, simulated_hours=48)
    assert "48 h simulated in independent runs" in summary
    assert "next hour" not in summary


def test_import_summary_counts_skipped_rows():
    skipped = {"jobs that never ran": 25, "job steps": 1}
    imported = SimpleNamespace(site=make_site(), jobs=0, skipped=skipped, notes=[])
    summary = collapse_whitespace(format_import_summary(imported))
    assert "Skipped 25 jobs that never ran and 1 job step " in summary


def test_event_bid_page_omits_signal(event_bid, tmp_path):
    flexhall.bid_report(tmp_path / "bid.html", EVENT_SITE, event_bid, SIGNAL)
    page = read_page(tmp_path / "bid.html")
    assert "Saving during the event" in page
    assert "held out from" not in page


def test_bid_page_omits_infeasible_cost_map_and_absent_tracking_bound(
    steady_bid, tmp_path, monkeypatch
):
    surface = SimpleNamespace(
        reserve_kw=np.array([0, 1]), max_constraint_ratio=np.array([[0.5, 0.5], [1.5, 1.5]])
    )
    monkeypatch.setattr(pages, "compute_cost_surface", lambda problem, bid: surface)
    bid = replace(steady_bid, check=replace(steady_bid.check, impact=NO_IMPACT))
    flexhall.bid_report(tmp_path / "bid.html", EVENT_SITE, bid, SIGNAL)
    page = read_page(tmp_path / "bid.html")
    assert LOGGED_LATENESS_NOTE in page
    assert "Cost of neighboring bids" not in page
    assert "The tracking bound" not in page


@pytest.mark.parametrize(
    ("notes", "expected"),
    [
        pytest.param([], "with energy at $100.00, reserve", id="site_file"),
        pytest.param([Diagnostic("traced_prices", "")], "recorded in the trace", id="trace"),
        pytest.param(
            [Diagnostic("price_files", "")], "at the prices in the price files", id="price_files"
        ),
    ],
)
def test_run_page_names_applied_prices(notes, expected, tmp_path):
    bid, outcome, recorder = simulate_with_recorder(make_site())
    outcome = replace(outcome, notes=notes)
    path = tmp_path / "run.html"
    pages.write_run_report(path, make_site(), bid, outcome, recorder)
    assert expected in read_page(path)


def test_run_page_lists_unfinished_work(tmp_path):
    bid, outcome, recorder = simulate_with_recorder(make_site())
    outcome = replace(outcome, unfinished_usd_per_hour=0.25)
    pages.write_run_report(tmp_path / "run.html", make_site(), bid, outcome, recorder)
    assert "<td>Unfinished work</td><td>$0.25</td>" in read_page(tmp_path / "run.html")


def test_recorder_finds_event_between_uncapped_deliveries():
    bid, _, recorder = simulate_with_recorder(EVENT_SITE)
    event = recorder.find_event()
    assert {delivery.bid_power_kw for delivery in event.during} == {bid.power_kw}
    assert min(event.before.bid_power_kw, event.after.bid_power_kw) > bid.power_kw


def test_recorder_finds_no_event_in_steady_run():
    _, _, recorder = simulate_with_recorder(make_site())
    assert recorder.find_event() is None
