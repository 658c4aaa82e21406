"""The problem that a search method solves, with lazily built scenarios and features."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

from flexhall.bidding import paper_objective
from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import MarketContract, build_contract
from flexhall.bidding.markets.settlement import MarginalPrices
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.capacity_check import raise_for_violations
from flexhall.bidding.search.evaluators import ScenarioEvaluator, SteadyEvaluator
from flexhall.bidding.search.poisson_scenarios import PoissonScenarioSampler
from flexhall.bidding.search.scenarios import ScenarioSet
from flexhall.bidding.search.signal_split import TRAINING_HOURS, SignalSplit, split_signal
from flexhall.bidding.search_space import SearchSpace, build_search_space
from flexhall.bidding.simulation.chunks import count_ticks
from flexhall.bidding.simulation.runner import simulate
from flexhall.bidding.surrogate.model import Model, resolve_model
from flexhall.bidding.surrogate.signal_statistics import SignalStatistics, compute_signal_statistics
from flexhall.bidding.surrogate.site_features import SiteFeatures, build_site_features
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import Workload, build_workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

MIN_HOLDOUT_HOURS = 96
_PRICING_SIGNAL_HOURS = 12


class Split(IntEnum):
    """A data split. Its value is the index of its random stream; `simulate` uses stream 0."""

    TRAINING = 1
    HOLDOUT = 2


@dataclass(eq=False)
class SearchProblem:
    """Find a bid that a site with Poisson arrivals can hold indefinitely.

    Subclasses change the scenarios, for a bid from a state or for a job log.

    Attributes:
        signal: The whole signal, which `get_signal` splits into training and holdout parts.
        surrogate: None for the bundled model.
        state: The jobs present now, for a bid from a state.
        allows_reserve: False if the bid must offer no reserve and no curtailment.
        steady_bid: For a bid from a state, the bid that runs after its interval.
        on_evaluation: Called before each simulation of the training scenarios.
        training_hours: Minimum length of the training scenario.
    """

    site: Site
    signal: Signal
    policy: str
    seed: int
    thread_count: int = 1
    surrogate: Model | None = None
    state: State | None = None
    allows_reserve: bool = True
    steady_bid: Bid | None = None
    on_evaluation: Callable[[], None] = lambda: None
    training_hours: float = TRAINING_HOURS

    @cached_property
    def workload(self) -> Workload:
        return build_workload(self.site)

    @cached_property
    def contract(self) -> MarketContract:
        return build_contract(self.site, self.workload)

    @cached_property
    def space(self) -> SearchSpace:
        mean_signal = float(self.get_signal(Split.TRAINING).values.mean())
        space = build_search_space(self.site, self.workload, mean_signal, self.policy)
        follow_up_bid = self._select_follow_up_bid(space.uncapped_bid)
        return replace(space, uncapped_bid=replace(space.uncapped_bid, then=follow_up_bid))

    @cached_property
    def training_evaluator(self) -> ScenarioEvaluator:
        return self._build_evaluator(Split.TRAINING)

    @cached_property
    def holdout_evaluator(self) -> ScenarioEvaluator:
        return self._build_evaluator(Split.HOLDOUT)

    @property
    def training_scenarios(self) -> ScenarioSet:
        return self.training_evaluator.scenarios

    @property
    def holdout_scenarios(self) -> ScenarioSet:
        return self.holdout_evaluator.scenarios

    @cached_property
    def marginal_prices(self) -> MarginalPrices:
        signal = self.get_signal(Split.TRAINING)
        values = signal.values[: count_ticks(_PRICING_SIGNAL_HOURS, signal.period_s)]
        return self.contract.compute_marginal_prices(values, signal.period_s)

    @cached_property
    def signal_statistics(self) -> SignalStatistics:
        response_delay_s = self.site.require_cluster().response_delay_s
        return compute_signal_statistics(self.get_signal(Split.TRAINING), response_delay_s)

    @cached_property
    def features(self) -> SiteFeatures:
        return build_site_features(self.site, self.workload, self.signal_statistics, self.policy)

    @property
    def model(self) -> Model:
        return resolve_model(self.surrogate)

    @cached_property
    def unsupported_reason(self) -> str | None:
        """Why the problem lies outside the surrogate's training domain, if it does."""
        return self.model.get_unsupported_reason(
            self.site, self.workload, self.signal_statistics, self.policy
        )

    @property
    def initial_point(self) -> FloatArray:
        """The starting point of the CONDOR paper's methods."""
        return self.space.encode_bid(paper_objective.build_initial_bid(self.site, self.workload))

    @cached_property
    def uncapped_evaluation(self) -> CandidateEvaluation:
        """The result of running without a cap on the holdout scenarios."""
        return self.evaluate_on_holdout(self.space.uncapped_bid)

    def get_signal(self, split: Split) -> Signal:
        return (
            self._signal_split.training if split is Split.TRAINING else self._signal_split.holdout
        )

    def evaluate_candidate(self, bid: Bid) -> CandidateEvaluation:
        self.on_evaluation()
        return self.training_evaluator.evaluate_bid(bid)

    def evaluate_on_holdout(self, bid: Bid) -> CandidateEvaluation:
        return self.holdout_evaluator.evaluate_bid(bid)

    def initialize_caches(self) -> None:
        """Build the evaluators and the search space now, so that threads do not each build them."""
        _ = self.training_evaluator, self.holdout_evaluator, self.space

    def copy_with_fixed_reserve(self, reserve_kw: float) -> Self:
        """Return a copy that shares the scenarios and allows only bids of `reserve_kw`."""
        problem = copy.copy(self)
        problem.space = replace(self.space, fixed_reserve_kw=reserve_kw)
        return problem

    def require_capacity(self) -> None:
        """Raise `InfeasibleError` if the work does not fit even uncapped."""
        if not self.uncapped_evaluation.is_feasible:
            self._raise_for_uncapped_violations()

    def _raise_for_uncapped_violations(self) -> None:
        """Raise if an uncapped run fails at the mean load, which the holdout's load exceeds."""
        scenarios = self.holdout_scenarios
        warmup_ticks = count_ticks(self.workload.warmup_hours, self.signal.period_s)
        outcome = simulate(
            self.site,
            self.space.uncapped_bid,
            scenarios.signal,
            hours=scenarios.total_hours,
            warmup_hours=warmup_ticks * self.signal.period_s / 3600,
            seed=self.seed,
        )
        hint = "Lower utilization, add servers, or raise qos_threshold or max_late_share"
        raise_for_violations(scenarios, self.policy, outcome.reasons, hint)

    def _select_follow_up_bid(self, uncapped_bid: Bid) -> Bid | None:
        """Return the bid that runs after every candidate, as its `then`. A steady bid has none."""
        return None

    def _build_evaluator(self, split: Split) -> ScenarioEvaluator:
        min_hours = self.training_hours
        if split is Split.HOLDOUT:
            min_hours = max(self.get_signal(split).hours, MIN_HOLDOUT_HOURS)
        scenarios = self._create_poisson_sampler(split).sample_steady(min_hours)
        return SteadyEvaluator(scenarios, self.contract, self.workload.min_run_hours)

    def _create_poisson_sampler(self, split: Split) -> PoissonScenarioSampler:
        return PoissonScenarioSampler(
            self.site,
            self.workload,
            self.get_signal(split),
            (self.seed, int(split)),
            self.thread_count,
        )

    @cached_property
    def _signal_split(self) -> SignalSplit:
        return split_signal(self.signal)
