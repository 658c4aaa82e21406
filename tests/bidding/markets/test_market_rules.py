"""Bids from `flexhall.bid` comply with their market's rules, and `simulate` enforces them."""

import pytest
from support.diagnostics import find_diagnostic
from support.factories import make_downsampled_signal, make_job_type, make_site

import flexhall
from flexhall import Bid

SIGNAL = make_downsampled_signal(48)


def make_w6_site(servers=500, **market):
    tables = flexhall.load_site("W6").model_dump(exclude_unset=True) | {"market": market}
    tables["cluster"]["servers"] = servers
    return flexhall.Site(**tables)


@pytest.fixture(scope="module")
def direct_pjm_bid():
    return flexhall.bid(make_w6_site(program="pjm"), SIGNAL)


@pytest.fixture(scope="module")
def aggregated_pjm_bid():
    return flexhall.bid(make_w6_site(program="pjm", aggregator_share=0.2), SIGNAL)


@pytest.fixture(scope="module")
def flat_bid():
    return flexhall.bid(make_w6_site(), SIGNAL)


@pytest.fixture(scope="module")
def emergency_site():
    return make_site(make_job_type(qos_threshold=30), servers=300, market={"program": "emergency"})


@pytest.fixture(scope="module")
def emergency_bid(emergency_site):
    return flexhall.bid(emergency_site, SIGNAL)


def test_bid_offers_no_reserve_below_market_minimum(direct_pjm_bid):
    assert direct_pjm_bid.reserve_kw == 0
    note = find_diagnostic(direct_pjm_bid.check.notes, "reserve_below_minimum")
    assert note.details["min_offer_kw"] == 100


def test_bid_through_aggregator_offers_reserve_below_minimum(direct_pjm_bid, aggregated_pjm_bid):
    check = aggregated_pjm_bid.check

    assert 20 < aggregated_pjm_bid.reserve_kw < 100
    assert check.saving_share > direct_pjm_bid.check.saving_share
    assert check.score > 0.8
    assert check.idle_score < 0.4


def test_simulate_rejects_reserve_below_market_minimum(aggregated_pjm_bid):
    outcome = flexhall.simulate(make_w6_site(program="pjm"), aggregated_pjm_bid, SIGNAL)

    assert outcome.reasons[-1].code == "reserve_size"


@pytest.mark.parametrize("method", ["verified", "anneal"])
def test_bid_reserve_is_multiple_of_market_step(method, monkeypatch):
    monkeypatch.setattr("flexhall.bidding.search.baselines.annealing.MAX_SIMULATIONS", 30)
    site = make_w6_site(servers=3000, program="pjm-2024")

    bid = flexhall.bid(site, SIGNAL, method=method, policy="deadline")

    assert bid.reserve_kw in (100, 200, 300)
    assert flexhall.simulate(site, bid, SIGNAL).feasible


def test_bid_stays_below_site_peak(flat_bid):
    peak_kw = flat_bid.power_kw + flat_bid.reserve_kw - 25

    bid = flexhall.bid(make_w6_site(peak_kw=peak_kw), SIGNAL)

    assert bid.reserve_kw > 0
    assert bid.power_kw + bid.reserve_kw <= peak_kw


def test_simulate_rejects_bid_above_site_peak(flat_bid):
    outcome = flexhall.simulate(make_w6_site(peak_kw=170), flat_bid, SIGNAL)

    assert outcome.reasons[-1].code == "peak_power"


def test_bid_offers_no_reserve_under_high_demand_charge():
    site = make_w6_site(
        energy_usd_per_mwh=100, reserve_usd_per_mwh=100, demand_usd_per_kw_month=100
    )

    assert flexhall.bid(site, SIGNAL).reserve_kw == 0


def test_emergency_bid_reports_event_length_and_curtailment(emergency_bid):
    baseline_kw = 300 * (0.1 + 0.7 * 0.3)

    assert emergency_bid.reserve_kw == 0
    assert emergency_bid.check.event_hours == 3
    assert emergency_bid.check.cut_kw == pytest.approx(
        baseline_kw - emergency_bid.power_kw, abs=0.5
    )


def test_emergency_cap_is_below_steady_state_power(emergency_site, emergency_bid):
    steady_bid = flexhall.bid(emergency_site.with_market(program="flat"), SIGNAL)

    assert emergency_bid.power_kw < steady_bid.power_kw


def test_emergency_bid_is_feasible(emergency_site, emergency_bid):
    assert flexhall.simulate(emergency_site, emergency_bid, SIGNAL).feasible


def test_emergency_bid_with_10_percent_more_curtailment_is_late(emergency_site, emergency_bid):
    cap_kw = emergency_bid.power_kw - 0.1 * emergency_bid.check.cut_kw

    outcome = flexhall.simulate(emergency_site, Bid(cap_kw, 0, theta=emergency_bid.theta), SIGNAL)

    assert outcome.reasons[0].code == "lateness"


def test_emergency_bid_report_states_event_length(emergency_site, emergency_bid, tmp_path):
    flexhall.bid_report(tmp_path / "bid.html", emergency_site, emergency_bid, SIGNAL)

    assert "for an event of 3 h" in (tmp_path / "bid.html").read_text(encoding="utf-8")
