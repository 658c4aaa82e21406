"""Bisection for the lowest feasible power level."""

from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import LEVEL
from flexhall.utils.arrays import FloatArray


def bisect_power_level(
    problem: SearchProblem, point: FloatArray, upper_level: float, iteration_count: int
) -> list[CandidateEvaluation]:
    """Bisect `point[LEVEL]` on [0, `upper_level`] by feasibility on the training scenarios.

    The other coordinates come from `point`, which is not modified. `upper_level` is assumed to be
    feasible and is not evaluated.

    Returns:
        The evaluations in the order of the iterations. The last feasible one has the lowest
        feasible level, and the last infeasible one has the highest infeasible level.
    """
    candidate = point.copy()
    lower_level = 0.0
    evaluations = []
    for _ in range(iteration_count):
        candidate[LEVEL] = (lower_level + upper_level) / 2
        evaluation = problem.evaluate_candidate(problem.space.decode_point(candidate))
        evaluations.append(evaluation)
        if evaluation.is_feasible:
            upper_level = candidate[LEVEL]
        else:
            lower_level = candidate[LEVEL]
    return evaluations
