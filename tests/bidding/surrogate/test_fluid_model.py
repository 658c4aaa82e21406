import numpy as np
import pytest
from support.factories import make_job_type, make_site
from support.search_methods import make_search_problem

import flexhall
from flexhall.bidding.surrogate.fluid_model import compute_fluid_state
from flexhall.bidding.surrogate.site_features import pad_points


@pytest.mark.parametrize(("policy", "level"), [("deadline", 0.4), ("deadline", 0.72), ("aqa", 0.8)])
def test_fluid_capacity_matches_throughput_of_overloaded_cluster(policy, level):
    site = make_site(make_job_type(qos_threshold=20), servers=2000, utilization=0.9)
    problem = make_search_problem(site, policy)
    point = np.array([level, 0, 0, 0])

    outcome = flexhall.simulate(site, problem.space.decode_point(point), hours=6)
    state = compute_fluid_state(problem.features, pad_points(point[None], problem.features))

    assert outcome.work_done_share < 0.95
    assert state.capacity.item() == pytest.approx(outcome.work_done_share, abs=0.015)
