"""The `verified` method: search on the simulator, guided by the surrogate where it applies."""

from dataclasses import replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.optimizers.surrogate_guided import search_with_surrogate
from flexhall.bidding.search.problem import SearchProblem
from flexhall.diagnostics import Diagnostic


def search_verified(problem: SearchProblem) -> Bid:
    """Return the best bid that is feasible on the training scenarios, or else the uncapped bid."""
    best = min(
        find_best_candidate(problem, with_reserve=True),
        find_best_candidate(problem, with_reserve=False),
        key=get_sort_key,
    )
    return best.bid if best.is_feasible else problem.space.uncapped_bid


def get_unguided_reason(problem: SearchProblem) -> Diagnostic | None:
    """Return the reason why the surrogate cannot guide this search, or None if it can."""
    if problem.state is not None:
        return Diagnostic("unsupported_state", "a queue state is not an input of the model")
    if not problem.model.scope.predicts_all_constraints:
        return Diagnostic("cost_only_model", "the model predicts only the CONDOR paper's costs")
    # Accept a signal half as long as the training minimum, since each bid is also simulated.
    statistics = replace(problem.signal_statistics, hours=2 * problem.signal_statistics.hours)
    return problem.model.get_unsupported_reason(
        problem.site, problem.workload, statistics, problem.policy
    )


def find_best_candidate(problem: SearchProblem, with_reserve: bool) -> CandidateEvaluation:
    """Search the bids with reserve, or those without, falling back from the surrogate to COBYLA.

    Returns:
        The best feasible candidate or, if there is none, the least infeasible one.

    Raises:
        InfeasibleError: If the workload violates a constraint even when uncapped.
    """
    candidates = []
    if get_unguided_reason(problem) is None:
        guided = search_with_surrogate(problem, with_reserve)
        if guided.is_feasible:
            return guided
        candidates.append(guided)

    # Imported here because scipy.optimize is slow to load.
    from flexhall.bidding.search.optimizers import cobyla

    problem.require_capacity()
    search = cobyla.search_reserve_bid if with_reserve else cobyla.search_power_cap
    candidates.append(search(problem))
    return min(candidates, key=get_sort_key)
