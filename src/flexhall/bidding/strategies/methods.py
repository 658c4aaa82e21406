"""The search methods for a site with Poisson arrivals."""

from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.baselines.annealing import search_annealing
from flexhall.bidding.search.baselines.aqa import search_aqa
from flexhall.bidding.search.optimizers.condor import search_condor
from flexhall.bidding.search.optimizers.verified import (
    find_best_candidate,
    get_unguided_reason,
    search_verified,
)
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.quantization import SearchFunction, quantize_bid
from flexhall.bidding.search.selection import select_validated_bid
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.spelling import format_spelling_hint


@dataclass(frozen=True)
class SearchMethod:
    """A named search for the best bid with reserve."""

    name: str
    search: SearchFunction
    default_policy: str
    typical_evaluation_count: int  # number of simulations after which progress shows about 63%

    def find_validated_bid(self, problem: SearchProblem) -> Bid:
        return select_validated_bid(problem, self.search)

    def find_unvalidated_bid(self, problem: SearchProblem) -> Bid:
        """Return the search result at a size that the market accepts, or else the uncapped bid."""
        if not problem.allows_reserve:
            capping = find_best_candidate(problem, with_reserve=False)
            return capping.bid if capping.is_feasible else problem.space.uncapped_bid
        bid = quantize_bid(problem, self.search, self.search(problem))
        return bid or problem.space.uncapped_bid


class _VerifiedMethod(SearchMethod):
    """The default method, which adds a note if it could not use the surrogate."""

    def find_validated_bid(self, problem: SearchProblem) -> Bid:
        bid = select_validated_bid(problem)  # its default search is this method's
        assert bid.check is not None
        reason = get_unguided_reason(problem) if problem.state is None else None
        if reason is None:
            return bid
        message = f"The search took longer without the learned model: {reason}."
        notes = [*bid.check.notes, Diagnostic("surrogate_not_used", message, reason=reason)]
        return replace(bid, check=replace(bid.check, notes=notes))


DEFAULT_METHOD = _VerifiedMethod(
    "verified", search_verified, "deadline", typical_evaluation_count=30
)
METHODS = {
    method.name: method
    for method in (
        DEFAULT_METHOD,
        SearchMethod("condor", search_condor, "aqa", typical_evaluation_count=10),
        SearchMethod("aqa", search_aqa, "aqa", typical_evaluation_count=80),
        SearchMethod("anneal", search_annealing, "aqa", typical_evaluation_count=200),
    )
}


def get_search_method(name: str) -> SearchMethod:
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}; {format_spelling_hint(name, METHODS)}")
    return METHODS[name]
