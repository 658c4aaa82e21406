"""Search problems for one interval that starts from a known state, with Poisson arrivals."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.capacity_check import raise_for_interval_violations
from flexhall.bidding.search.evaluators import IntervalEvaluator
from flexhall.bidding.search.problem import SearchProblem, Split
from flexhall.bidding.search.scenarios import BidInterval, IntervalScenarioSet


class ScenarioCounts(NamedTuple):
    training: int
    holdout: int

    def get_count(self, split: Split) -> int:
        return self.training if split is Split.TRAINING else self.holdout


DEFAULT_SCENARIO_COUNTS = ScenarioCounts(training=32, holdout=96)


@dataclass(eq=False, kw_only=True)
class IntervalProblem(SearchProblem):
    """Find a bid for `interval` that may defer any work whose deadline allows it.

    After the interval, scenarios run under `steady_bid`, or uncapped if there is none.

    Attributes:
        prediction_hours: The confidence bounds are for this many hours of consecutive intervals.
    """

    interval: BidInterval
    prediction_hours: float
    scenario_counts: ScenarioCounts = DEFAULT_SCENARIO_COUNTS

    def _select_follow_up_bid(self, uncapped_bid: Bid) -> Bid:
        return self.steady_bid or uncapped_bid

    def _build_evaluator(self, split: Split) -> IntervalEvaluator:
        assert self.state is not None
        scenarios = self._create_poisson_sampler(split).sample_interval(
            self.state, self.interval, self.scenario_counts.get_count(split)
        )
        min_work_done_share = self._compute_min_work_done_share(scenarios)
        return IntervalEvaluator(
            scenarios, self.contract, self.prediction_hours, min_work_done_share
        )

    def _compute_min_work_done_share(self, scenarios: IntervalScenarioSet) -> float:
        return 0

    def _raise_for_uncapped_violations(self) -> None:
        raise_for_interval_violations(self.holdout_scenarios, self.uncapped_evaluation)


class NoDeferralIntervalProblem(IntervalProblem):
    """Find a bid for `interval` that completes as much work in it as `steady_bid` would."""

    def _compute_min_work_done_share(self, scenarios: IntervalScenarioSet) -> float:
        assert self.steady_bid is not None
        return min(scenarios.simulate_bid(self.steady_bid).work_done_share, 1)


class StandaloneIntervalProblem(NoDeferralIntervalProblem):
    """Find a bid for one interval, with a follow-up bid to run when the interval ends."""

    def _select_follow_up_bid(self, uncapped_bid: Bid) -> Bid:
        """Return the steady bid if it clears the state's backlog in time, else `uncapped_bid`."""
        assert self.steady_bid is not None
        assert isinstance(self.training_evaluator, IntervalEvaluator)
        steady_bid = replace(self.steady_bid, check=None)
        evaluator = replace(self.training_evaluator, min_work_done_share=0)
        is_cleared = evaluator.evaluate_bid(replace(uncapped_bid, then=steady_bid)).is_feasible
        return steady_bid if is_cleared else uncapped_bid
