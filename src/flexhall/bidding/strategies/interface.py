"""The interface of a bidding strategy: its inputs, its settings and its methods."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.strategies.methods import DEFAULT_METHOD, SearchMethod
from flexhall.bidding.surrogate.model import Model
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.site_prices import apply_floored_prices
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.utils.progress import ProgressCallback


@dataclass(frozen=True)
class BidContext:
    """Everything that is known when a bid is due, and nothing else.

    Attributes:
        site: The site as seen at the facility meter, with the prices of `resolve_pricing`.
        signal: Past regulation signal.
        prices: Expected $/MWh by price type, for the time that the bid covers. The site file's
            price replaces one that is missing or NaN.
        state: The jobs present now, if known.
        job_log: The log to sample arrivals and job sizes from, for logged jobs.
        interval: The time that a bid from a state covers. None for the product's default.
        start_s: Unix time at which `interval` starts, for a bid that is one of a series.
        mean_prices: Mean $/MWh of the last week, by price type.
        allows_reserve: False if the bid must offer no reserve and no curtailment.
    """

    site: Site
    signal: Signal
    seed: int
    prices: Mapping[str, float] = field(default_factory=dict)
    state: State | None = None
    job_log: JobLog | None = None
    interval: BidInterval | None = None
    start_s: float = 0
    mean_prices: Mapping[str, float] = field(default_factory=dict)
    allows_reserve: bool = True


class BiddingStrategy(Protocol):
    """A rule for choosing a bid. `bid`, `backtest` and `serve` get one from `select_strategy`."""

    def create_bid(self, context: BidContext) -> Bid:
        """Search for a bid and validate it. Raises `InfeasibleError` if the work does not fit."""

    def build_problem(self, context: BidContext) -> SearchProblem:
        """Return the problem on whose holdout scenarios `create_bid` validates."""


@dataclass(frozen=True)
class SearchSettings:
    """The options of a search, which are the same for every bid of a series."""

    policy: str
    thread_count: int
    method: SearchMethod = DEFAULT_METHOD
    model: Model | None = None  # the surrogate; None selects the bundled one
    validate: bool = True  # whether to validate the search result on the holdout set
    progress: ProgressCallback | None = None

    def get_problem_arguments(self, context: BidContext) -> dict[str, Any]:
        """Return the constructor arguments that every `SearchProblem` subclass takes."""
        return {
            "site": apply_floored_prices(context.site, context.prices),
            "signal": context.signal,
            "policy": self.policy,
            "seed": context.seed,
            "thread_count": self.thread_count,
            "surrogate": self.model,
            "state": context.state,
            "allows_reserve": context.allows_reserve,
        }

    def solve_problem(self, problem: SearchProblem, stage: str) -> Bid:
        """Run the search method on a Poisson problem, and report its progress as `stage`."""
        problem.on_evaluation = self.start_progress_stage(stage)
        if self.validate:
            return self.method.find_validated_bid(problem)
        return self.method.find_unvalidated_bid(problem)

    def start_progress_stage(self, stage: str) -> Callable[[], None]:
        """Report `stage` as 0% done, and return a callback that advances it by one evaluation.

        The number of evaluations is unknown, so the reported share approaches 1 geometrically.
        """
        evaluation_counts = itertools.count()
        remaining_share_per_evaluation = 1 - 1 / self.method.typical_evaluation_count

        def report_evaluation() -> None:
            if self.progress:
                self.progress(stage, 1 - remaining_share_per_evaluation ** next(evaluation_counts))

        report_evaluation()
        return report_evaluation
