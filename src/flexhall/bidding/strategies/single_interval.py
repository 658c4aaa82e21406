"""One bid for one interval, from the current state of a site with Poisson arrivals."""

from dataclasses import dataclass

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.interval_problems import StandaloneIntervalProblem
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.bidding.strategies.steady_state import SteadyStateStrategy

_PREDICTION_HOURS = 24


@dataclass(frozen=True)
class SingleIntervalStrategy:
    """Find the steady bid, then use it as the start of a search for one interval's bid."""

    settings: SearchSettings

    def create_bid(self, context: BidContext) -> Bid:
        problem = self.build_problem(context)
        problem.steady_bid = SteadyStateStrategy(self.settings).create_bid(context)
        return self.settings.solve_problem(problem, "Searching from the state")

    def build_problem(self, context: BidContext) -> SearchProblem:
        return StandaloneIntervalProblem(
            **self.settings.get_problem_arguments(context),
            interval=context.interval or BidInterval(),
            prediction_hours=_PREDICTION_HOURS,
        )
