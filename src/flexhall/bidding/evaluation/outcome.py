"""The cost and feasibility of a finished run, shared by `simulate`, `settle` and `backtest`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from flexhall.bidding.bid_check import Impact
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import (
    RUN_LENGTH,
    VALID_DATA,
    ConstraintResult,
    evaluate_bid_constraints,
    evaluate_constraints,
)
from flexhall.bidding.evaluation.metrics import MetricsTable, compute_saving_share
from flexhall.bidding.evaluation.references import JobReference
from flexhall.bidding.evaluation.verdict import VERDICTS, Sample, decide_verdict
from flexhall.bidding.evaluation.windows import EvaluationWindow, WholeRun
from flexhall.bidding.markets import MarketContract
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site

_HOURS_TOLERANCE = 1e-6
_MAX_INVALID_SHARE = 0.05


@dataclass(frozen=True)
class Outcome:
    """The cost and feasibility of a run.

    Money and shares cover the hours after the warm-up, or only `interval_hours` if that is set.
    Money and `saving_share` are `None` for a trace whose prices are unknown.

    Attributes:
        feasible: Whether the run satisfied every constraint. `None` if there is no verdict.
        verdict: "feasible", "not feasible", or "no verdict" for a run that is too short or has too
            little valid data.
        reasons: One message for each violated constraint, or else why there is no verdict.
        hours: Length of the run, including the warm-up.
        warmup_hours: Time at the start that is excluded from the results.
        mean_power_kw: Mean power at the meter.
        energy_usd_per_hour: Energy charge.
        reserve_usd_per_hour: Program revenue.
        error_usd_per_hour: Tracking error charge.
        demand_usd_per_hour: Demand charge.
        cost_usd_per_hour: Energy, error, demand and unfinished work, less program revenue.
        baseline_usd_per_hour: Cost of the same work with no demand response.
        saving_share: `1 - cost / baseline`.
        tracking_miss_share: Share of the time with reserve in which power was more than 0.3 R
            off its target.
        tracking_error_kw: Mean absolute distance from the target.
        late_share: Share of late jobs, by job type.
        jobs_counted: Denominator of each late share.
        jobs_killed: Jobs that a cap pushed past their time limit, including in the warm-up.
        work_done_share: Completed work over arrived work, in the run's second half or its interval.
        notes: Assumptions and cautions.
        late_limit: Largest feasible late share, by job type.
        impact: For logged jobs, the added delay and lost work, relative to the uncapped run.
        score: Mean performance score, under a program that scores.
        idle_score: Score of a site that offers reserve and does not respond.
        unfinished_usd_per_hour: For a backtest's trace, the charge for the work left at the end.
            Otherwise 0.
        interval_hours: For a bid that applies to one interval, the length of that interval.
        invalid_hours: For a live recording, the time with a missing or stale signal or meter. It is
            not scored, and earns no revenue and no saving.
    """

    feasible: bool | None
    verdict: str
    reasons: list[str]
    hours: float
    warmup_hours: float
    mean_power_kw: float
    energy_usd_per_hour: float | None
    reserve_usd_per_hour: float | None
    error_usd_per_hour: float | None
    demand_usd_per_hour: float | None
    cost_usd_per_hour: float | None
    baseline_usd_per_hour: float | None
    saving_share: float | None
    tracking_miss_share: float
    tracking_error_kw: float
    late_share: dict[str, float]
    jobs_counted: dict[str, int]
    jobs_killed: int
    work_done_share: float
    notes: list[str]
    late_limit: dict[str, float]
    impact: Impact | None
    score: float | None
    idle_score: float | None = None
    unfinished_usd_per_hour: float = 0.0
    interval_hours: float | None = None
    invalid_hours: float = 0.0


@dataclass(frozen=True)
class InvalidData:
    """The time of a live recording in which the signal or the meter was missing or stale."""

    hours: float = 0.0
    share: float = 0.0  # of the run, or of the time with an offer if that share is higher


@dataclass(frozen=True)
class CompletedRun:
    """Everything that the cost and feasibility of a run depend on."""

    site: Site
    workload: Workload
    contract: MarketContract
    metrics: MetricsTable  # one row for each chunk, including the warm-up
    warmup_s: float  # start of the first chunk after the warm-up
    second_half_start_s: float  # start of the first chunk over which the backlog is measured
    submitted_bids: Sequence[Bid]  # the bids that the market had to accept
    reference: JobReference  # the limits on lateness and completed work
    unfinished_usd: float = 0.0  # charge for the work left at the end
    window: EvaluationWindow = field(default_factory=WholeRun)
    invalid_data: InvalidData = field(default_factory=InvalidData)

    @cached_property
    def scored_metrics(self) -> MetricsTable:
        return self.window.select_metrics(self.metrics, self.warmup_s)

    @cached_property
    def second_half_metrics(self) -> MetricsTable:
        metrics = self.scored_metrics
        return metrics.select_rows(metrics.start_s >= self.second_half_start_s)

    @property
    def hours(self) -> float:
        return round(self.metrics.total_hours, 9)

    @property
    def cost_usd(self) -> float:
        return float(self.scored_metrics.cost_usd.sum() + self.unfinished_usd)


def evaluate_run(
    run: CompletedRun, notes: Sequence[str] = (), idle_score: float | None = None
) -> Outcome:
    """Evaluate every constraint on a run, and total its cost."""
    site = run.site
    metrics = run.scored_metrics
    late_limits = run.reference.compute_late_limits(site)
    work_constraint = run.window.measure_work(site, run.reference, metrics, run.second_half_metrics)
    constraints = (
        *evaluate_constraints(site, run.contract, metrics, late_limits, work_constraint),
        *evaluate_bid_constraints(site, run.contract, run.submitted_bids),
    )
    job_counts = metrics.counted_jobs.sum(axis=0).astype(int)
    jobs_counted = dict(zip(site.type_names, job_counts.tolist(), strict=True))
    feasible, reasons = decide_verdict(
        constraints, _measure_data_requirements(run), _build_sample(run, jobs_counted)
    )
    return Outcome(
        feasible=feasible,
        verdict=VERDICTS[feasible],
        reasons=[*reasons],
        hours=run.hours,
        warmup_hours=run.warmup_s / 3600,
        mean_power_kw=metrics.mean_power_kw,
        energy_usd_per_hour=metrics.compute_hourly_mean(metrics.energy_usd),
        reserve_usd_per_hour=metrics.compute_hourly_mean(metrics.reserve_usd),
        error_usd_per_hour=metrics.compute_hourly_mean(metrics.error_usd),
        demand_usd_per_hour=metrics.compute_hourly_mean(metrics.demand_usd),
        cost_usd_per_hour=run.cost_usd / metrics.total_hours,
        baseline_usd_per_hour=metrics.compute_hourly_mean(metrics.baseline_usd),
        saving_share=compute_saving_share(run.cost_usd, metrics.baseline_usd.sum()),
        tracking_miss_share=metrics.miss_share,
        tracking_error_kw=metrics.mean_error_kw,
        late_share=dict(zip(site.type_names, metrics.late_share.tolist(), strict=True)),
        jobs_counted=jobs_counted,
        jobs_killed=int(metrics.killed_jobs.sum()),
        work_done_share=run.second_half_metrics.work_done_share,
        notes=list(notes),
        late_limit=dict(zip(site.type_names, late_limits.tolist(), strict=True)),
        impact=run.reference.compute_impact(metrics),
        score=metrics.score,
        idle_score=idle_score,
        unfinished_usd_per_hour=run.unfinished_usd / metrics.total_hours,
        interval_hours=run.window.get_interval_hours(metrics),
        invalid_hours=run.invalid_data.hours,
    )


def _measure_data_requirements(run: CompletedRun) -> list[ConstraintResult]:
    """Measure whether the run has enough valid data, and is long enough, to be feasible."""
    measure = ConstraintResult.from_measurement
    min_run_hours = run.window.compute_min_run_hours(run.workload, run.warmup_s)
    return [
        measure(VALID_DATA, run.invalid_data.share, _MAX_INVALID_SHARE),
        measure(RUN_LENGTH, min_run_hours - _HOURS_TOLERANCE, run.hours),
    ]


def _build_sample(run: CompletedRun, job_counts: dict[str, int]) -> Sample:
    metrics = run.scored_metrics
    pooling_hours = run.window.compute_pooling_hours(run.workload, run.warmup_s)
    length_share = min((metrics.total_hours + _HOURS_TOLERANCE) / pooling_hours, 1)
    is_cluster_filled = run.second_half_start_s >= 3600 * run.workload.warmup_hours
    return Sample(
        observed_share=length_share * (1 - run.invalid_data.share),
        hours=metrics.total_hours,
        reserve_hours=float(metrics.reserve_hours.sum()),
        backlog_hours=run.second_half_metrics.total_hours if is_cluster_filled else 0,
        job_counts=job_counts,
    )
