from dataclasses import replace

import jax
import numpy as np
import pytest
from support.factories import make_job_type, make_site
from support.search_methods import assert_validated_bid_generalizes, make_search_problem

import flexhall
from flexhall.bidding.search.optimizers.condor import run_gradient_descent
from flexhall.bidding.search.problem import SearchProblem


@pytest.fixture(scope="module")
def site():
    return flexhall.load_site("W6")


@pytest.fixture(scope="module", params=["aqa", "deadline"])
def unchecked_bid(site, request):
    """A bid that is made while any access to the simulated scenarios raises an error."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(SearchProblem, "training_scenarios")
        patch.delattr(SearchProblem, "holdout_scenarios")
        return flexhall.bid(site, method="condor", policy=request.param, check=False)


@pytest.fixture(scope="module")
def optimistic_model():
    """The bundled model, with every predicted log share reduced by 1."""
    model = flexhall.load_model()
    biases = {name: model.weights[name] - 1 for name in ("type_out.bias", "site_out.bias")}
    return replace(model, weights=model.weights | biases)


def test_condor_bid_is_feasible_on_new_signal():
    assert_validated_bid_generalizes("condor")


def test_unchecked_bid_stays_unchecked_after_save(unchecked_bid, tmp_path):
    unchecked_bid.save(tmp_path / "bid.json")

    assert not flexhall.load_bid(tmp_path / "bid.json").checked


def test_unchecked_bid_is_feasible_and_simulate_notes_it(site, unchecked_bid):
    outcome = flexhall.simulate(site, unchecked_bid, seed=4)

    assert outcome.feasible
    assert outcome.notes[-1].code == "bid_not_validated"


def test_bid_report_rejects_unchecked_bid(site, unchecked_bid, tmp_path):
    with pytest.raises(flexhall.InputError, match="check"):
        flexhall.bid_report(tmp_path / "bid.html", site, unchecked_bid)


def test_condor_reserve_increases_with_reserve_price(site):
    def compute_reserve_kw(reserve_usd_per_mwh):
        priced_site = site.with_market(
            energy_usd_per_mwh=100, reserve_usd_per_mwh=reserve_usd_per_mwh, error_usd_per_mwh=100
        )
        return flexhall.bid(priced_site, method="condor", policy="deadline", check=False).reserve_kw

    assert compute_reserve_kw(0) == 0
    assert 0 < compute_reserve_kw(70) < compute_reserve_kw(1000)


def test_condor_gives_similar_bid_with_jax_x64(site):
    expected = flexhall.bid(site, method="condor", check=False)

    with jax.enable_x64():
        bid = flexhall.bid(site, method="condor", check=False)

    assert bid.reserve_kw == pytest.approx(expected.reserve_kw, rel=0.05)


def test_unchecked_bid_from_optimistic_model_is_infeasible(site, optimistic_model):
    bid = flexhall.bid(
        site, method="condor", policy="deadline", model=optimistic_model, check=False
    )

    assert not flexhall.simulate(site, bid, seed=4).feasible


@pytest.mark.parametrize("method", ["condor", "verified"])
def test_validation_corrects_optimistic_model(site, optimistic_model, method):
    bid = flexhall.bid(site, method=method, policy="deadline", model=optimistic_model)

    outcome = flexhall.simulate(site, bid, seed=4)

    assert outcome.feasible
    assert outcome.saving_share > 0.2


def test_gradient_descent_is_finite_when_lowest_cap_equals_idle_power():
    problem = make_search_problem(make_site(make_job_type(min_power_w=100), idle_power_w=100))

    result = run_gradient_descent(problem, with_reserve=True)

    details = problem.unsupported_reason.details
    assert details["parameter"] == "the lowest cap over max_power_w, above idle"
    assert details["value"] == 0
    assert np.isfinite(result.relative_cost)
