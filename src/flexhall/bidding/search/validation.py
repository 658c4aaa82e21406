"""Validate bids on the holdout scenarios, and attach the result to the bid as its `Check`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flexhall.bidding.bid_check import Check, ShareEstimate
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import TRACKING
from flexhall.bidding.evaluation.messages import format_constraint_label
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.confidence_bounds import compute_saving_interval
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.quantization import get_min_offer_kw, round_to_nearest_kw
from flexhall.bidding.search_space import LEVEL, RESERVE
from flexhall.diagnostics import Diagnostic
from flexhall.utils.parallel import map_parallel
from flexhall.utils.text import format_list

_MAX_BACK_OFFS = 10
_FIRST_BACK_OFF_SHARE = 0.025
_BACK_OFF_GROWTH = 1.4
_MAX_LEVEL_SHIFT_PER_RESERVE = 0.05
_MIN_RELIABLE_SIGNAL_HOURS = 24

# Maps the last failed evaluation and the number of earlier retries to the next bids to try.
RetryFunction = Callable[[CandidateEvaluation, int], Sequence[Bid]]


@dataclass(frozen=True)
class ValidationResult:
    evaluation: CandidateEvaluation  # of the first feasible bid, or else of the last one tried
    back_off_count: int = 0
    last_failure: CandidateEvaluation | None = None

    @property
    def is_feasible(self) -> bool:
        return self.evaluation.is_feasible

    @property
    def bid(self) -> Bid:
        return self.evaluation.bid

    @property
    def saving_share(self) -> float:
        return self.evaluation.metrics.saving_share


def _validate_with_retries(
    problem: SearchProblem, bid: Bid, get_retries: RetryFunction
) -> ValidationResult:
    """Evaluate `bid` on the holdout scenarios, and retry until one passes or none is left."""
    evaluation = problem.evaluate_on_holdout(bid)
    retry_count = 0
    last_failure = None
    while not evaluation.is_feasible:
        last_failure = evaluation
        retries = get_retries(evaluation, retry_count)
        if not retries:
            break
        evaluations = map_parallel(problem.evaluate_on_holdout, retries, problem.thread_count)
        evaluation = min(evaluations, key=get_sort_key)
        retry_count += 1
    return ValidationResult(evaluation, retry_count, last_failure)


def validate_in_order(problem: SearchProblem, bids: Sequence[Bid]) -> ValidationResult:
    """Return the first of `bids` that passes, or else the last. There must be at least one."""
    first_bid, *later_bids = bids
    return _validate_with_retries(
        problem, first_bid, lambda _, retry_count: later_bids[retry_count : retry_count + 1]
    )


def validate_with_back_off(problem: SearchProblem, bid: Bid) -> ValidationResult:
    """Lower R in growing steps, and shift P both ways, until a bid passes. With R = 0, raise P."""
    contract = problem.contract
    continuous_reserve_kw = bid.reserve_kw

    def build_retries(failed: CandidateEvaluation, retry_count: int) -> list[Bid]:
        nonlocal continuous_reserve_kw
        if retry_count >= _MAX_BACK_OFFS:
            return []
        space = problem.space
        step = _FIRST_BACK_OFF_SHARE * _BACK_OFF_GROWTH**retry_count
        point = space.encode_bid(failed.bid)
        if point[RESERVE]:
            level_shift = point[RESERVE] * min(step, _MAX_LEVEL_SHIFT_PER_RESERVE)
            level_shifts = np.array([-level_shift, level_shift])
            point[RESERVE] *= 1 - step
        else:
            level_shifts = np.array([step / 4])
        if get_min_offer_kw(contract) and continuous_reserve_kw:
            # Lower the unrounded reserve, so that steps under the market's step size accumulate.
            continuous_reserve_kw *= 1 - step
            reserve_kw = round_to_nearest_kw(contract, continuous_reserve_kw)
            space = replace(space, fixed_reserve_kw=reserve_kw or failed.bid.reserve_kw)
        points = np.tile(point, (len(level_shifts), 1))
        points[:, LEVEL] += level_shifts
        return [space.decode_point(shifted_point) for shifted_point in points]

    return _validate_with_retries(problem, bid, build_retries)


def describe_binding_constraints(
    evaluation: CandidateEvaluation, labels: Mapping[str, str] = {}
) -> Diagnostic:
    """Name what prevents a better bid. `labels` overrides the wording, by constraint name."""
    binding = evaluation.find_binding_constraints()
    message = format_list(
        [labels.get(result.name) or format_constraint_label(result) for result in binding]
    )
    return Diagnostic("constraint", message, names=[result.name for result in binding])


def attach_validation_summary(
    problem: SearchProblem,
    result: ValidationResult,
    capping_saving_share: float,
    binding_constraints: Diagnostic,
    notes: Sequence[str] = (),
) -> Bid:
    """Return `result.bid` with a `Check` that summarizes its holdout validation.

    `capping_saving_share` is the part of the saving that needs no reserve. `notes` precede the
    notes on the validation and its inputs.
    """
    evaluation = result.evaluation
    metrics = evaluation.metrics
    scenarios = problem.holdout_scenarios
    signal = scenarios.signal
    job_counts = metrics.counted_jobs.sum(axis=0).astype(int).tolist()
    late_bounds = zip(evaluation.lateness_constraints, evaluation.late_bound.tolist(), strict=True)
    tracking_miss_share = None
    idle_score = None
    if result.bid.reserve_kw:
        tracking = evaluation.get_constraint(TRACKING)
        tracking_miss_share = ShareEstimate(tracking.value, evaluation.miss_bound, tracking.limit)
        idle_score = problem.contract.compute_idle_score(signal.values, signal.period_s)
    check = Check(
        seed=problem.seed,
        signal=signal.source,
        signal_hours=min(signal.hours, scenarios.total_hours),
        simulated_hours=metrics.total_hours,
        from_state=problem.state is not None,
        back_offs=result.back_off_count,
        binds=binding_constraints,
        mean_power_kw=metrics.mean_power_kw,
        baseline_usd_per_hour=metrics.compute_hourly_mean(metrics.baseline_usd),
        cost_usd_per_hour=metrics.compute_hourly_mean(metrics.cost_usd),
        saving_share=metrics.saving_share,
        saving_share_interval=compute_saving_interval(metrics),
        capping_saving_share=capping_saving_share,
        reserve_saving_share=metrics.saving_share - capping_saving_share,
        tracking_miss_share=tracking_miss_share,
        late_share={
            lateness.job_type: ShareEstimate(lateness.value, bound, lateness.limit)
            for lateness, bound in late_bounds
        },
        jobs_counted=dict(zip(problem.site.type_names, job_counts, strict=True)),
        work_done_share=metrics.work_done_share,
        notes=[*notes, *_collect_validation_notes(problem, evaluation), *problem.site.notes],
        impact=problem.holdout_evaluator.compute_impact(metrics),
        score=metrics.score,
        idle_score=idle_score,
    )
    return replace(result.bid, check=check)


def _collect_validation_notes(problem: SearchProblem, evaluation: CandidateEvaluation) -> list[str]:
    notes: list[str] = []
    if evaluation.metrics.saving_share > 1:
        message = "At these prices the program pays more than the energy costs."
        notes.append(Diagnostic("revenue_exceeds_energy_cost", message))
    signal_hours = problem.holdout_scenarios.signal.hours
    if signal_hours < _MIN_RELIABLE_SIGNAL_HOURS:
        message = (
            f"The holdout set has only {signal_hours:.3g} h of signal, so the bid may not suit "
            "other days. Give a week of signal."
        )
        notes.append(Diagnostic("short_holdout_signal", message, signal_hours=signal_hours))
    if problem.state is not None:
        notes += problem.state.notes
    notes += problem.holdout_evaluator.collect_notes(evaluation)
    if problem.allows_reserve:  # a bid without reserve does not depend on the signal
        notes += problem.holdout_scenarios.signal.notes
    return notes
