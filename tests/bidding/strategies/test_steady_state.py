import numpy as np
import pytest
from support.factories import make_job_type, make_site

import flexhall
from flexhall import Bid, Signal, synthetic_signal
from flexhall.bidding.simulation import run_layout


def make_coarse_signal(period_s, hours=168, seed=0):
    signal = synthetic_signal(hours, seed)
    return Signal(signal.values[:: round(period_s / signal.period_s)], period_s)


@pytest.fixture(scope="module")
def w6_site():
    return flexhall.load_site("W6")


@pytest.fixture(scope="module")
def w6_bid(w6_site):
    return flexhall.bid(w6_site)


@pytest.fixture(scope="module")
def unseen_outcome(w6_site, w6_bid):
    return flexhall.simulate(w6_site, w6_bid, synthetic_signal(24 * 14, seed=99), seed=5)


def test_bid_is_feasible_on_unseen_days_with_predicted_saving(w6_bid, unseen_outcome):
    assert unseen_outcome.feasible
    assert unseen_outcome.saving_share == pytest.approx(w6_bid.check.saving_share, abs=0.02)
    assert unseen_outcome.saving_share > 0.3


def test_check_bounds_lie_between_measured_values_and_limits(w6_bid):
    for share in (w6_bid.check.tracking_miss_share, *w6_bid.check.late_share.values()):
        assert share.value < share.bound <= share.limit


def test_saving_split_matches_exhaustive_search_of_ceilings(w6_site, w6_bid, unseen_outcome):
    signal = synthetic_signal(48)
    outcomes = (flexhall.simulate(w6_site, Bid(kw, 0), signal) for kw in np.arange(125, 150, 1.0))
    capping_saving = max(outcome.saving_share for outcome in outcomes if outcome.feasible)

    assert w6_bid.check.capping_saving_share == pytest.approx(capping_saving, abs=0.015)
    reserve_saving = unseen_outcome.saving_share - capping_saving
    assert w6_bid.check.reserve_saving_share == pytest.approx(reserve_saving, abs=0.02)


@pytest.mark.parametrize("thread_count", [1, 5])
def test_bid_does_not_depend_on_thread_count(w6_site, w6_bid, thread_count):
    assert flexhall.bid(w6_site, threads=thread_count) == w6_bid


def test_bid_backs_off_when_holdout_signal_is_stronger(w6_site):
    segments = synthetic_signal(100).values.reshape(20, -1).copy()
    segments[::2] *= 0.85  # the training segments

    bid = flexhall.bid(w6_site, Signal(segments.ravel(), 2))

    assert bid.check.back_offs > 0
    assert bid.reserve_kw > 0
    assert flexhall.simulate(w6_site, bid, synthetic_signal(96, seed=7)).feasible


def test_inflexible_jobs_get_no_reserve_and_binding_constraint_is_named():
    inflexible_type = make_job_type(
        min_power_w=400, min_runtime_s=600, max_runtime_s=600, qos_threshold=0.01
    )

    bid = flexhall.bid(
        make_site(inflexible_type, utilization=0.5), make_coarse_signal(30), threads=1
    )

    assert bid.reserve_kw == 0
    assert bid.check.saving_share == pytest.approx(0, abs=1e-9)
    assert bid.check.notes[0].code == "no_feasible_reserve"
    assert set(bid.check.binds.details["names"]) <= {"tracking", "lateness:job"}


def test_unpaid_reserve_is_not_offered(w6_site):
    bid = flexhall.bid(w6_site.with_market(reserve_usd_per_mwh=0))

    assert bid.reserve_kw == 0
    assert bid.check.saving_share > 0.2


def test_work_that_does_not_fit_uncapped_raises():
    with pytest.raises(flexhall.InfeasibleError, match=r"even uncapped.*job jobs were late"):
        flexhall.bid(make_site(make_job_type(nodes=30), utilization=0.9))


def test_bid_does_not_starve_long_jobs():
    long_type = make_job_type(
        name="long", min_runtime_s=3 * 3600, max_runtime_s=9 * 3600, qos_threshold=2
    )
    site = make_site(make_job_type(name="short"), long_type, servers=200)

    bid = flexhall.bid(site, make_coarse_signal(20), threads=1)

    unseen_signal = make_coarse_signal(20, hours=24 * 40, seed=3)
    assert flexhall.simulate(site, bid, unseen_signal, warmup_hours=6).feasible


@pytest.mark.parametrize("seed", range(3))
def test_bid_sustains_mean_load_of_few_long_jobs(seed, monkeypatch):
    """One sample of such arrivals can be well under their mean."""
    monkeypatch.setattr(run_layout, "CHUNK_HOURS", 96)  # per-chunk overhead dominates this run
    job_type = make_job_type(nodes=2, min_runtime_s=86_400, max_runtime_s=130_000, qos_threshold=1)
    site = make_site(job_type, servers=200)
    signal = make_coarse_signal(300)

    bid = flexhall.bid(site, signal, seed=seed, threads=1)

    assert bid.check.saving_share > 0.05
    outcome = flexhall.simulate(site, bid, signal, hours=20_000, warmup_hours=48, seed=9, threads=1)
    assert outcome.feasible


def test_weights_are_searched_for_weighted_policy(w6_site, w6_bid):
    bid = flexhall.bid(w6_site, make_coarse_signal(20), policy="aqa", threads=1)

    assert bid.weights["lu.D.28"] != pytest.approx(0.5)
    assert sum(bid.weights.values()) == pytest.approx(1)
    assert flexhall.simulate(w6_site, bid, make_coarse_signal(20, seed=3), seed=3).feasible
    assert 0 < bid.check.saving_share < w6_bid.check.saving_share


@pytest.mark.parametrize(
    ("site", "options", "expected_message"),
    [
        (make_site(), {"signal": synthetic_signal(1)}, "at least 2 h"),
        (make_site(), {"signal": Signal(np.zeros(9000), 2)}, "must have both signs"),
        (make_site(), {"signal": Signal(np.linspace(0, 1, 9000), 2)}, "got values from 0 to 1"),
        (make_site(), {"policy": "dedline"}, "did you mean 'deadline'"),
        (make_site(), {"method": "guess"}, "verified, condor"),
        (make_site(), {"seed": -1}, "seed must be .* got -1"),
        (make_site(make_job_type(qos_threshold=1e5)), {}, "lower the largest qos_threshold"),
    ],
    ids=["short", "constant", "one_sided", "policy", "method", "seed", "too_large"],
)
def test_invalid_input_raises(site, options, expected_message):
    with pytest.raises(flexhall.InputError, match=expected_message):
        flexhall.bid(site, **options)
