from unittest.mock import Mock

import pytest
from support.search_methods import make_search_problem

import flexhall
from flexhall.bidding.search.optimizers.cobyla import search_reserve_bid
from flexhall.bidding.search.optimizers.surrogate_guided import search_with_surrogate


@pytest.mark.parametrize("site_name", ["W6", "ai-training"])
def test_search_with_surrogate_matches_cobyla_in_fewer_simulations(site_name):
    problem = make_search_problem(flexhall.load_site(site_name))
    problem.evaluate_candidate = Mock(wraps=problem.evaluate_candidate)

    guided = search_with_surrogate(problem, with_reserve=True)
    guided_simulation_count = problem.evaluate_candidate.call_count
    problem.evaluate_candidate.reset_mock()
    unguided = search_reserve_bid(problem)

    assert guided.is_feasible
    assert guided.metrics.saving_share > unguided.metrics.saving_share - 0.015
    assert guided_simulation_count < problem.evaluate_candidate.call_count / 4
