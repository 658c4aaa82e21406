"""Bids for a site with a job log, found by grid search."""

from dataclasses import dataclass

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.interval_problems import ScenarioCounts
from flexhall.bidding.search.log_problems import LogIntervalProblem, LogProblem
from flexhall.bidding.search.optimizers.grid import (
    build_candidate_grid,
    measure_power_profile,
    quantize_grid,
)
from flexhall.bidding.search.quantization import describe_reserve_below_minimum
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.search.selection import MARKET_MINIMUM_CONSTRAINT
from flexhall.bidding.search.validation import (
    ValidationResult,
    attach_validation_summary,
    describe_binding_constraints,
    validate_in_order,
)
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InfeasibleError
from flexhall.utils.parallel import map_parallel

_MIN_SAVING_SHARE = 1e-3
_MAX_VALIDATED_CANDIDATES = 5

_AVAILABLE_WORK_CONSTRAINT = Diagnostic("available_work", "the available work")
_TIME_LIMITS_CONSTRAINT = Diagnostic("time_limits", "time limits")
_UNCAPPABLE_JOBS_NOTE = Diagnostic(
    "jobs_not_cappable",
    "Capping would push jobs past their time limits. If your scheduler gives capped jobs more "
    "time, import with --extend-time-limits.",
)


@dataclass(frozen=True)
class LoggedJobsStrategy:
    """Find a bid by grid search: for one interval if there is a state, or else a steady bid."""

    settings: SearchSettings
    scenario_counts: ScenarioCounts

    def create_bid(self, context: BidContext) -> Bid:
        problem = self.build_problem(context)
        problem.on_evaluation = self.settings.start_progress_stage("Searching")
        problem.initialize_caches()
        if reason := problem.job_log.too_short_reason:
            uncapped = ValidationResult(problem.uncapped_evaluation)
            _require_feasible(problem, uncapped)
            return attach_validation_summary(
                problem, uncapped, uncapped.saving_share, _AVAILABLE_WORK_CONSTRAINT, [reason]
            )
        return _search_grid(problem)

    def build_problem(self, context: BidContext) -> LogProblem:
        arguments = self.settings.get_problem_arguments(context)
        arguments["job_log"] = context.job_log
        if context.state is None:
            return LogProblem(**arguments)
        interval = context.interval or BidInterval()
        return LogIntervalProblem(
            **arguments, interval=interval, scenario_counts=self.scenario_counts
        )


def _search_grid(problem: LogProblem) -> Bid:
    """Evaluate the grid, validate its best bids with and without reserve, and select one."""
    profile = measure_power_profile(problem)
    grid = build_candidate_grid(problem, profile)
    if not problem.allows_reserve:
        grid = [bid for bid in grid if not bid.reserve_kw]
    accepted_bids = quantize_grid(problem.contract, grid)
    evaluations = map_parallel(problem.evaluate_candidate, accepted_bids, problem.thread_count)
    ranked = sorted(evaluations, key=get_sort_key)
    with_reserve = [evaluation for evaluation in ranked if evaluation.bid.reserve_kw]
    without_reserve = [evaluation for evaluation in ranked if not evaluation.bid.reserve_kw]
    capping_result = _validate_top_candidates(problem, without_reserve)
    reserve_result = _validate_top_candidates(problem, with_reserve)
    selected = max(reserve_result, capping_result, key=lambda result: result.saving_share)
    _require_feasible(problem, selected)

    binding_constraints = _describe_constraints_on_reserve(with_reserve, selected.bid)
    notes = []
    if not profile.is_cappable:
        binding_constraints = _TIME_LIMITS_CONSTRAINT
        notes.append(_UNCAPPABLE_JOBS_NOTE)
    largest_reserve_kw = max((bid.reserve_kw for bid in grid), default=0)
    if largest_reserve_kw and not with_reserve:
        binding_constraints = MARKET_MINIMUM_CONSTRAINT
        notes.append(describe_reserve_below_minimum(problem, largest_reserve_kw))
    elif problem.allows_reserve and not selected.bid.reserve_kw:
        notes.append(_describe_missing_reserve(problem))
    return attach_validation_summary(
        problem, selected, capping_result.saving_share, binding_constraints, notes
    )


def _validate_top_candidates(
    problem: LogProblem, ranked: list[CandidateEvaluation]
) -> ValidationResult:
    """Return the best profitable candidate that passes validation, or else the uncapped bid."""
    bids = [
        evaluation.bid
        for evaluation in ranked
        if evaluation.is_feasible and evaluation.metrics.saving_share > _MIN_SAVING_SHARE
    ]
    if bids:
        result = validate_in_order(problem, bids[:_MAX_VALIDATED_CANDIDATES])
        if result.is_feasible:
            return result
    return ValidationResult(problem.uncapped_evaluation)


def _require_feasible(problem: LogProblem, result: ValidationResult) -> None:
    if not result.is_feasible:
        hint = "raise peak_kw" if problem.site.market.peak_kw else "use the policy deadline"
        raise InfeasibleError(
            f"even uncapped, policy {problem.policy!r} violates the constraint on "
            f"{describe_binding_constraints(result.evaluation)}; {hint}"
        )


def _describe_constraints_on_reserve(
    ranked: list[CandidateEvaluation], selected: Bid
) -> Diagnostic:
    """Name the constraints violated by the best candidate with more reserve than `selected`."""
    for evaluation in ranked:
        if not evaluation.is_feasible and evaluation.bid.reserve_kw > selected.reserve_kw:
            return describe_binding_constraints(evaluation)
    return _AVAILABLE_WORK_CONSTRAINT


def _describe_missing_reserve(problem: LogProblem) -> Diagnostic:
    if problem.state is None:
        message = (
            "No reserve is offered: no reserve bid is feasible across the log's days. "
            "Bid hour by hour with --state."
        )
    else:
        message = "No reserve is offered: no reserve bid is feasible and profitable for these jobs."
    return Diagnostic("no_feasible_reserve", message)
