"""The named constraints that decide whether a run is feasible.

This is the only definition of feasibility. `simulate`, `settle` and `backtest` compare measured
values with the limits. A search compares upper confidence bounds with the same limits.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.bidding.markets import MarketContract
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

TRACKING = "tracking"
PERFORMANCE_SCORE = "performance_score"
PROGRAM_LIMIT = "program_limit"
TIME_LIMITS = "time_limits"
BACKLOG = "backlog"
THROUGHPUT = "throughput"
LATENESS = "lateness"  # one for each job type, named "lateness:<job type>"
RUN_LENGTH = "run_length"
VALID_DATA = "valid_data"
RESERVE_SIZE = "reserve_size"
PEAK_POWER = "peak_power"

SCORE_WINDOW_HOURS = 100  # PJM qualifies a resource on its rolling mean score
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ConstraintResult:
    """One constraint of the form `upper_bound <= limit`."""

    name: str  # one of this module's constraint names
    value: float
    upper_bound: float  # in a search, an upper confidence bound for new data; otherwise `value`
    limit: float

    @classmethod
    def from_measurement(cls, name: str, value: float, limit: float) -> "ConstraintResult":
        return cls(name, float(value), float(value), float(limit))

    @property
    def is_satisfied(self) -> bool:
        return self.upper_bound <= self.limit

    @property
    def ratio(self) -> float:
        """The upper bound divided by the limit."""
        return self.upper_bound / max(self.limit, 1e-9)

    @property
    def category(self) -> str:
        """The name without its job type suffix, such as "lateness" for "lateness:train"."""
        return self.name.partition(":")[0]

    @property
    def job_type(self) -> str:
        return self.name.partition(":")[2]


def is_feasible(constraints: Iterable[ConstraintResult]) -> bool:
    return all(constraint.is_satisfied for constraint in constraints)


def evaluate_constraints(
    site: Site,
    contract: MarketContract,
    metrics: MetricsTable,
    late_limits: FloatArray,
    work_constraint: ConstraintResult,
) -> tuple[ConstraintResult, ...]:
    """Measure every constraint on the operation of the cluster, from post-warm-up `metrics`.

    `late_limits` is the largest feasible late share of each job type. The caller measures
    `work_constraint` (BACKLOG or THROUGHPUT), which depends on the workload and the horizon.
    """
    measure = ConstraintResult.from_measurement
    min_score = contract.rules.least_score
    score_loss = _compute_worst_score_loss(metrics) if min_score else 0.0
    lateness_by_type = zip(site.type_names, metrics.late_share, late_limits, strict=True)
    return (
        *(measure(f"{LATENESS}:{name}", share, limit) for name, share, limit in lateness_by_type),
        measure(TRACKING, metrics.miss_share, MAX_MISS_SHARE),
        measure(PROGRAM_LIMIT, metrics.breach_count.sum(), 0),
        measure(TIME_LIMITS, metrics.killed_jobs.sum(), 0),
        work_constraint,
        measure(PERFORMANCE_SCORE, score_loss, 1 - min_score),
    )


def _compute_worst_score_loss(metrics: MetricsTable) -> float:
    """Return 1 minus the lowest rolling mean score, or 0 if nothing was scored."""
    is_scored = metrics.scored_hours > 0
    if not is_scored.any():
        return 0.0
    scored_hours = metrics.scored_hours[is_scored]
    window_row_count = round(SCORE_WINDOW_HOURS / scored_hours.max())
    window = np.ones(np.clip(window_row_count, 1, len(scored_hours)))
    window_score_hours = np.convolve(metrics.score_hours[is_scored], window, "valid")
    window_hours = np.convolve(scored_hours, window, "valid")
    return float(1 - (window_score_hours / window_hours).min())


def measure_backlog(metrics: MetricsTable, min_work_done_share: float = 1) -> ConstraintResult:
    """Measure how far the completed work falls short of a share of the arrived work."""
    shortfall_share = min_work_done_share - metrics.work_done_share
    return ConstraintResult.from_measurement(
        BACKLOG, shortfall_share, metrics.allowed_shortfall_share
    )


def evaluate_bid_constraints(
    site: Site, contract: MarketContract, bids: Sequence[Bid]
) -> tuple[ConstraintResult, ...]:
    """Measure whether the market and the site's connection would accept all of `bids`."""
    return (_measure_reserve_size(contract, bids), measure_peak_power(site, bids))


def _measure_reserve_size(contract: MarketContract, bids: Sequence[Bid]) -> ConstraintResult:
    """Compare the first reserve that the market rejects with the next smaller accepted size."""
    for bid in bids:
        accepted_kw = contract.round_down_offer_kw(bid.reserve_kw)
        if not math.isclose(accepted_kw, bid.reserve_kw):
            return ConstraintResult.from_measurement(RESERVE_SIZE, bid.reserve_kw, accepted_kw)
    return ConstraintResult.from_measurement(RESERVE_SIZE, 0, 0)


def measure_peak_power(site: Site, bids: Sequence[Bid]) -> ConstraintResult:
    """Compare the highest P + R with the site's `peak_kw`."""
    highest_kw = max((bid.power_kw + bid.reserve_kw for bid in bids), default=0)
    limit_kw = (site.market.peak_kw or math.inf) * (1 + _RELATIVE_TOLERANCE)
    return ConstraintResult.from_measurement(PEAK_POWER, highest_kw, limit_kw)
