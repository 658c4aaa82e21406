"""Find the lowest power cap at which the jobs meet their constraints, by bisection."""

from typing import NamedTuple

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.optimizers.bisection import bisect_power_level
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import LEVEL, THETA, SearchSpace
from flexhall.utils.parallel import map_parallel

_BISECTION_STEPS = 9
_THETA_VALUES = (0, 0.5, 1)
_MAX_BACK_OFFS = 12
_BACK_OFF_LEVEL_STEP = 0.005
_BACK_OFF_GROWTH = 1.5


class MinimumCap(NamedTuple):
    """The result of the bisection.

    Attributes:
        bids: The lowest feasible cap, then higher ones to fall back on. Empty if none is feasible.
        highest_infeasible: The evaluation of the highest cap that was not feasible, if any.
    """

    bids: list[Bid]
    highest_infeasible: CandidateEvaluation | None


class _Bracket(NamedTuple):
    lowest_bid: Bid  # the bid at the maximum level if none was feasible
    highest_infeasible: CandidateEvaluation | None


def find_minimum_power_cap(problem: SearchProblem, baseline_kw: float) -> MinimumCap:
    """Search the training scenarios for caps under `baseline_kw`."""
    space = problem.space
    _, upper_point = space.get_bounds(with_reserve=False)
    max_level = min(space.compute_level(baseline_kw), upper_point[LEVEL])

    def bisect_at_theta(theta: float) -> _Bracket:
        point = space.encode_bid(space.uncapped_bid)
        point[THETA] = theta
        point[LEVEL] = max_level
        lowest_bid = space.decode_point(point)
        highest_infeasible = None
        # Bisection only narrows its bracket, so each evaluation is tighter than the earlier ones.
        for evaluation in bisect_power_level(problem, point, max_level, _BISECTION_STEPS):
            if evaluation.is_feasible:
                lowest_bid = evaluation.bid
            else:
                highest_infeasible = evaluation
        return _Bracket(lowest_bid, highest_infeasible)

    thetas = _THETA_VALUES if space.tuned_parameter == "theta" else (0,)
    brackets = map_parallel(bisect_at_theta, thetas, problem.thread_count)
    best = min(brackets, key=lambda bracket: bracket.lowest_bid.power_kw)
    bids = _list_back_off_bids(space, best.lowest_bid, max_level)
    return MinimumCap(bids, best.highest_infeasible)


def _list_back_off_bids(space: SearchSpace, lowest_bid: Bid, max_level: float) -> list[Bid]:
    """List `lowest_bid` and higher caps in growing steps, all under `max_level`."""
    bids = []
    for back_off_count in range(_MAX_BACK_OFFS):
        point = space.encode_bid(lowest_bid)
        point[LEVEL] += _BACK_OFF_LEVEL_STEP * (_BACK_OFF_GROWTH**back_off_count - 1)
        if point[LEVEL] >= max_level * (1 - 2**-_BISECTION_STEPS):
            break
        bids.append(space.decode_point(point))
    return bids
