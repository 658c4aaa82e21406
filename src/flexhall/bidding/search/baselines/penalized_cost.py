"""The CONDOR paper's objective on a simulation, for methods that treat constraints as penalties."""

import numpy as np

from flexhall.bidding import paper_objective
from flexhall.bidding.evaluation.constraints import BACKLOG, TIME_LIMITS
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.problem import SearchProblem
from flexhall.utils.arrays import FloatArray

MIN_SHARE_LIMIT = 1e-3  # keeps the penalty finite for a limit of 0

_PAPER_SITE_POWER_KW = 155  # the CONDOR paper chose beta for 500 servers with this power


def compute_penalized_cost(problem: SearchProblem, evaluation: CandidateEvaluation) -> float:
    """Return Eqs. 1-4 in dollars per hour at the site's prices, with Eq. 4 on every constraint."""
    bid = evaluation.bid
    quantities_kw = bid.power_kw, -bid.reserve_kw, evaluation.metrics.mean_error_kw
    ratios = _compute_measured_ratios(problem, evaluation)
    penalty = paper_objective.compute_softplus_penalty(ratios).sum()
    return float(
        get_prices_usd_per_kwh(problem) @ quantities_kw + compute_penalty_weight(problem) * penalty
    )


def get_prices_usd_per_kwh(problem: SearchProblem) -> FloatArray:
    """Return the prices of energy, reserve and tracking error, in that order."""
    prices = problem.marginal_prices
    return np.array([prices.power, prices.reserve, prices.error]) / 1e3


def compute_penalty_weight(problem: SearchProblem) -> float:
    """Return the CONDOR paper's beta in dollars per hour, scaled by the site's size and prices."""
    energy_price, reserve_price, _ = get_prices_usd_per_kwh(problem)
    relative_size = (problem.space.idle_kw + problem.space.level_scale_kw) / _PAPER_SITE_POWER_KW
    beta_kw = paper_objective.PENALTY_WEIGHT_USD / paper_objective.USD_PER_KW
    return float(beta_kw * max(energy_price, reserve_price) * relative_size)


def _compute_measured_ratios(problem: SearchProblem, evaluation: CandidateEvaluation) -> FloatArray:
    """Return the constraint ratios, with the measured shares in place of their upper bounds."""
    late_limits = np.maximum(problem.workload.max_late_share, MIN_SHARE_LIMIT)
    return np.array(
        [
            evaluation.metrics.miss_share / MAX_MISS_SHARE,
            evaluation.get_constraint_ratio(BACKLOG),
            evaluation.get_constraint_ratio(TIME_LIMITS),
            *(evaluation.metrics.late_share / late_limits),
        ]
    )
