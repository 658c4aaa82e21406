"""One bid that a site with Poisson arrivals can hold indefinitely."""

from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.strategies.interface import BidContext, SearchSettings


@dataclass(frozen=True)
class SteadyStateStrategy:
    settings: SearchSettings

    def create_bid(self, context: BidContext) -> Bid:
        return self.settings.solve_problem(self.build_problem(context), "Searching")

    def build_problem(self, context: BidContext) -> SearchProblem:
        return SearchProblem(**self.settings.get_problem_arguments(replace(context, state=None)))
