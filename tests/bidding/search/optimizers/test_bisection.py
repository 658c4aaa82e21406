from types import SimpleNamespace

import numpy as np

from flexhall.bidding.search.optimizers.bisection import bisect_power_level
from flexhall.bidding.search_space import LEVEL

# A stub in which a bid is its level, and is feasible from 0.6 upward.
PROBLEM = SimpleNamespace(
    space=SimpleNamespace(decode_point=lambda point: point[LEVEL]),
    evaluate_candidate=lambda level: SimpleNamespace(level=level, is_feasible=level >= 0.6),
)


def test_bisect_power_level_returns_evaluations_in_order():
    evaluations = bisect_power_level(PROBLEM, np.zeros(4), upper_level=2, iteration_count=5)

    assert [evaluation.level for evaluation in evaluations] == [1, 0.5, 0.75, 0.625, 0.5625]


def test_bisect_power_level_does_not_modify_point():
    point = np.zeros(4)

    bisect_power_level(PROBLEM, point, upper_level=2, iteration_count=1)

    assert not point.any()
