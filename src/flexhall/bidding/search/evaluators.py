"""Evaluate candidate bids on a scenario set, with upper confidence bounds for unseen data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import ndtri

from flexhall.bidding.bid_check import Impact
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import (
    BACKLOG,
    LATENESS,
    TRACKING,
    ConstraintResult,
    evaluate_constraints,
    measure_backlog,
)
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.references import UncappedReference
from flexhall.bidding.markets import MarketContract
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.confidence_bounds import (
    compute_prediction_bound,
    compute_wilson_bound,
)
from flexhall.bidding.search.scenarios import IntervalScenarioSet, ScenarioSet
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.workload.state import compute_time_to_deadline_s, count_unavoidably_late_jobs
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import format_list

# Extra backlog allowed to a bid with reserve, since a steady scenario ends on a low-power day.
_DEFERRED_WORK_HOURS = 0.75
# Quantile of backlog growth to bound. It is low because a scenario varies more than most days.
_BACKLOG_QUANTILE = 0.9
_LOG_TRACKING_QUANTILE = 0.95
_TOLERATED_LATE_JOBS_PER_SCENARIO = 0.05


@dataclass(frozen=True, eq=False)
class ScenarioEvaluator(ABC):
    scenarios: ScenarioSet
    contract: MarketContract

    @abstractmethod
    def evaluate_bid(self, bid: Bid) -> CandidateEvaluation: ...

    def compute_impact(self, metrics: MetricsTable) -> Impact | None:
        """Return the added delay and lost work, or None if there is no uncapped reference."""
        return None

    def collect_notes(self, evaluation: CandidateEvaluation) -> list[Diagnostic]:
        """Return notes on the limitations of `evaluation`."""
        return []


@dataclass(frozen=True, eq=False)
class PoissonEvaluator(ScenarioEvaluator):
    """Bound the tracking and late shares over a new period of `prediction_hours`."""

    prediction_hours: float

    def evaluate_bid(self, bid: Bid) -> CandidateEvaluation:
        site = self.scenarios.site
        metrics = self.scenarios.simulate_bid(bid)
        late_limits = self.scenarios.workload.max_late_share
        backlog = self._measure_backlog(bid, metrics)
        constraints = evaluate_constraints(site, self.contract, metrics, late_limits, backlog)

        late_counts = metrics.late_jobs.sum(axis=0)
        late_bound = np.maximum(
            self._compute_share_bound(metrics.late_jobs, metrics.counted_jobs, metrics),
            compute_wilson_bound(late_counts, metrics.counted_jobs.sum(axis=0)),
        )
        # Enforce no bound on a type with no late job, since no other bid could lower that bound.
        enforced_bounds = np.where(late_counts > 0, late_bound, 0).tolist()
        upper_bounds = {
            f"{LATENESS}:{name}": bound
            for name, bound in zip(site.type_names, enforced_bounds, strict=True)
        }
        upper_bounds[TRACKING] = float(
            self._compute_share_bound(metrics.missed_hours, metrics.hours, metrics)
        )
        constraints = _replace_upper_bounds(constraints, upper_bounds)
        return CandidateEvaluation(bid, metrics, constraints, np.minimum(late_bound, 1))

    def collect_notes(self, evaluation: CandidateEvaluation) -> list[Diagnostic]:
        workload = self.scenarios.workload
        is_uncertain = (evaluation.late_bound > workload.max_late_share) & (workload.load_share > 0)
        type_names = list(compress(self.scenarios.site.type_names, is_uncertain))
        if not type_names:
            return []
        message = (
            f"The holdout set has too few jobs to show that {format_list(type_names)} will stay "
            "within max_late_share on every day."
        )
        return [Diagnostic("late_bound_over_limit", message, job_types=type_names)]

    @abstractmethod
    def _measure_backlog(self, bid: Bid, metrics: MetricsTable) -> ConstraintResult: ...

    def _compute_share_bound(
        self, numerators: FloatArray, denominators: FloatArray, metrics: MetricsTable
    ) -> FloatArray:
        # Limit the independent hours by the signal's length, since repeating it adds no data.
        distinct_hours = self.scenarios.signal.hours * max(self.prediction_hours / 24, 1)
        independent_hours = min(metrics.total_hours, distinct_hours)
        return compute_prediction_bound(
            numerators, denominators, metrics.hours, independent_hours, self.prediction_hours
        )


class SteadyEvaluator(PoissonEvaluator):
    """Evaluate a steady-state bid, whose backlog must grow neither on average nor in one day."""

    def _measure_backlog(self, bid: Bid, metrics: MetricsTable) -> ConstraintResult:
        results = (self._measure_mean_shortfall(bid, metrics), self._bound_daily_growth(metrics))
        return max(results, key=lambda result: result.ratio)

    def _measure_mean_shortfall(self, bid: Bid, metrics: MetricsTable) -> ConstraintResult:
        """Measure the work left undone in the scenario's high-load half, relative to mean load."""
        cluster = self.scenarios.site.require_cluster()
        high_load_half = metrics.select_rows(slice(len(metrics.hours) // 2, None))
        hours = high_load_half.total_hours
        mean_load_node_s = cluster.utilization * cluster.servers * hours * 3600
        arrived_share = high_load_half.arrived_node_s.sum() / mean_load_node_s
        completed_share = high_load_half.completed_node_s.sum() / mean_load_node_s
        load_cv = self.scenarios.workload.compute_load_cv(hours)
        limit = max(arrived_share - 1 - load_cv, load_cv)
        if bid.reserve_kw:
            limit += _DEFERRED_WORK_HOURS / hours
        return ConstraintResult.from_measurement(BACKLOG, arrived_share - completed_share, limit)

    def _bound_daily_growth(self, metrics: MetricsTable) -> ConstraintResult:
        """Bound the backlog's growth over half a day, the period that a one-day run measures."""
        half_day_row_count = round(self.prediction_hours / 2 / metrics.hours.mean())
        lag = int(np.clip(half_day_row_count, 1, len(metrics.hours) // 2))
        backlog_node_s = np.cumsum(metrics.arrived_node_s - metrics.completed_node_s)
        window_load_node_s = max(metrics.arrived_node_s.mean() * lag, 1)
        growth = (backlog_node_s[lag:] - backlog_node_s[:-lag]) / window_load_node_s
        return ConstraintResult(
            name=BACKLOG,
            value=float(growth.mean()),
            upper_bound=float(growth.mean() + ndtri(_BACKLOG_QUANTILE) * growth.std()),
            limit=metrics.select_rows(slice(lag)).allowed_shortfall_share,
        )


@dataclass(frozen=True, eq=False)
class IntervalEvaluator(PoissonEvaluator):
    """Evaluate an interval's bid, which must complete `min_work_done_share` of arriving work."""

    scenarios: IntervalScenarioSet
    min_work_done_share: float

    def _measure_backlog(self, bid: Bid, metrics: MetricsTable) -> ConstraintResult:
        return measure_backlog(metrics, self.min_work_done_share)

    def collect_notes(self, evaluation: CandidateEvaluation) -> list[Diagnostic]:
        notes = super().collect_notes(evaluation)
        state = self.scenarios.state
        workload = self.scenarios.workload
        if late_count := count_unavoidably_late_jobs(state, workload).sum():
            message = (
                f"{late_count:,.0f} of the state's jobs will be late under any bid. Such jobs "
                "are not counted."
            )
            notes.append(Diagnostic("unavoidably_late_jobs", message, job_count=late_count))
        scenario_hours = self.scenarios.total_hours / len(self.scenarios.scenarios)
        beyond_horizon_count = sum(
            jobs["count"] @ (compute_time_to_deadline_s(jobs, workload) > scenario_hours * 3600)
            for jobs in (state.waiting, state.running)
        )
        if beyond_horizon_count:
            message = (
                f"{beyond_horizon_count:,.0f} of the state's jobs will be due after the "
                f"{scenario_hours:.0f} h that the validation simulates."
            )
            notes.append(
                Diagnostic("deadlines_beyond_horizon", message, job_count=beyond_horizon_count)
            )
        return notes


@dataclass(frozen=True, eq=False)
class LogEvaluator(ScenarioEvaluator):
    """Compare logged jobs with the same scenarios uncapped."""

    max_loss_share: float  # the share of the uncapped run's work that a bid may leave undone
    interval_scenario_count: int  # the number of interval scenarios, or 0 for whole days

    def evaluate_bid(self, bid: Bid) -> CandidateEvaluation:
        metrics = self.scenarios.simulate_bid(bid)
        throughput = self._reference.measure_throughput(metrics, self.max_loss_share)
        constraints = evaluate_constraints(
            self.scenarios.site, self.contract, metrics, self._late_limits, throughput
        )
        # Bound a quantile, not the mean: with few large jobs, a row's miss share is near 0 or 1.
        miss_shares = metrics.missed_hours / metrics.hours
        miss_bound = float(np.quantile(miss_shares, _LOG_TRACKING_QUANTILE, method="higher"))
        constraints = _replace_upper_bounds(constraints, {TRACKING: miss_bound})
        late_bound = compute_wilson_bound(
            metrics.late_jobs.sum(axis=0), metrics.counted_jobs.sum(axis=0)
        )
        return CandidateEvaluation(bid, metrics, constraints, np.minimum(late_bound, 1))

    def compute_impact(self, metrics: MetricsTable) -> Impact:
        return self._reference.compute_impact(metrics, len(self.scenarios.scenarios))

    @cached_property
    def _uncapped_metrics(self) -> MetricsTable:
        return self.scenarios.simulate_bid(UNCAPPED_BID)

    @cached_property
    def _reference(self) -> UncappedReference:
        return UncappedReference.from_metrics(self._uncapped_metrics)

    @cached_property
    def _late_limits(self) -> FloatArray:
        """The late limits, relaxed for types so rare that one or two late jobs exceed them."""
        late_counts = self._uncapped_metrics.late_jobs.sum(axis=0)
        job_counts = self._uncapped_metrics.counted_jobs.sum(axis=0)
        tolerated_counts = (
            late_counts + _TOLERATED_LATE_JOBS_PER_SCENARIO * self.interval_scenario_count
        )
        rare_limits = np.where(job_counts > 0, tolerated_counts / job_counts.clip(min=1), 0)
        site_limits = self._reference.compute_late_limits(self.scenarios.site)
        return np.maximum(site_limits, rare_limits).clip(max=1)


def _replace_upper_bounds(
    constraints: Iterable[ConstraintResult], upper_bounds: dict[str, float]
) -> tuple[ConstraintResult, ...]:
    return tuple(
        replace(result, upper_bound=upper_bounds.get(result.name, result.upper_bound))
        for result in constraints
    )
