"""The decision when a limit is at risk, an input is missing, or no nearby point is certified."""

from dataclasses import replace

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice_builder import Decision
from flexhall.cooling.advisor.near_limit import select_near_limit_action
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.advisor.regions import (
    build_global_region,
    build_local_region,
    build_recovery_region,
    get_fallback_setpoints,
)
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.candidates import (
    CandidateEvaluator,
    EvaluatedCandidates,
    list_observed_points,
)
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS
from flexhall.optimize.models.interface import REFERENCE_ROW
from flexhall.optimize.search_space import FeasibleRegion
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import format_list

NO_SAFER_SETTING = "no_safer_setting"

_VIOLATION_TOLERANCE = 0.02  # smaller differences, in constraint scales, count as a tie
_DESCENT_ITERATION_COUNT = 4
_DESCENT_MARGIN_SIGMAS = 1


def select_recovery_action(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator | None
) -> Decision:
    """Return to the fallback or, if that is not enough, move to the safest known setpoints.

    `evaluator` is None if there is no data.
    """
    if state.near_limits:
        return select_near_limit_action(cooling, state, evaluator)
    region = build_recovery_region(cooling, state.setpoints, state.minutes_since_change)
    fallback = region.project_point(get_fallback_setpoints(cooling))
    if evaluator is None:
        return _decide_without_data(state, fallback)

    # A violation at setpoints with a safe record must have another cause.
    record_evaluator = _remove_violation_offsets(state, evaluator)
    is_unexplained = bool(state.violations) and record_evaluator.is_certified(region.center)
    if is_unexplained and state.has_moved_since_reading:
        conclusion = "before the last change, so hold and take a new reading"
        reason = _create_reason(state, "awaiting_reading", conclusion)
        return Decision("hold", state.setpoints, reason)

    is_fallback_trusted = _is_fallback_trusted(state, record_evaluator, region.center, fallback)
    if is_fallback_trusted and not state.violations:
        reason = _create_reason(state, "return_to_fallback", "so return to the fallback setpoints")
        return Decision("fallback", fallback, reason)

    safest = _find_safest_point(cooling, state, evaluator, region, fallback, is_fallback_trusted)
    is_certified = evaluator.is_certified(safest)
    if not (is_certified or state.needs_recovery) and _is_likely_safe(evaluator, state.setpoints):
        reason = _create_reason(state, "hold_likely_safe", "but these are likely to be, so hold")
        return Decision("hold", state.setpoints, reason)
    if np.allclose(safest, region.center) or _is_worse_than_staying(state, evaluator, safest):
        return _decide_without_safer_point(state, evaluator)
    return Decision("recover", safest, _explain_recovery(state, is_certified, is_unexplained))


def _is_worse_than_staying(
    state: PlantState, evaluator: CandidateEvaluator, point: FloatArray
) -> bool:
    """Return whether `point` is predicted to worsen a limit that is, or would be, violated."""
    model_set = evaluator.model_set
    posterior = evaluator.evaluate_points(state.setpoints, point).worst_posterior
    current_levels, levels = posterior.mean[:, CONSTRAINT_COLUMNS]
    is_worsened = levels > current_levels + _VIOLATION_TOLERANCE * model_set.constraint_scales
    is_violated = np.fmax(levels, state.latest_levels) > model_set.upper_limits
    return bool((is_worsened & is_violated).any())


def _remove_violation_offsets(
    state: PlantState, evaluator: CandidateEvaluator
) -> CandidateEvaluator:
    """Return an evaluator that certifies the points whose record was safe before the violation."""
    if not state.violations:
        return evaluator
    model_set = evaluator.model_set
    offsets = np.where(
        state.latest_levels > model_set.upper_limits, 0, model_set.constraint_offsets
    )
    return replace(evaluator, model_set=replace(model_set, constraint_offsets=offsets))


def _is_likely_safe(evaluator: CandidateEvaluator, point: FloatArray) -> bool:
    return evaluator.mask_likely_safe(evaluator.evaluate_points(point)).item()


def _create_reason(state: PlantState, code: str, conclusion: str) -> Diagnostic:
    """Create a sentence that states what is wrong with the plant, and then `conclusion`."""
    if state.violations:
        message = f"{format_list(state.violations)}, {conclusion}."
        return Diagnostic(code, message, violating_sensors=state.violating_sensors)
    if state.missing_inputs:
        message = f"{format_list(state.missing_inputs)}, {conclusion}."
        return Diagnostic(code, message, missing_inputs=tuple(state.missing_inputs))
    return Diagnostic(code, f"No setpoints in range can be certified as safe, {conclusion}.")


def _decide_without_data(state: PlantState, fallback: FloatArray) -> Decision:
    if state.violations:
        conclusion = "so return to the fallback setpoints and monitor the plant"
        return Decision(
            "recover", fallback, _create_reason(state, "return_to_fallback", conclusion)
        )
    reason = Diagnostic(
        "no_data", "There is no data on this plant yet, so use the fallback setpoints."
    )
    return Decision("fallback", fallback, reason)


def _decide_without_safer_point(state: PlantState, evaluator: CandidateEvaluator) -> Decision:
    if not state.violations and evaluator.is_certified(state.setpoints):
        reason = _create_reason(state, "hold_safest", "so hold the safest known setpoints")
        return Decision("hold", state.setpoints, reason)
    conclusion = "and the data shows no safer setpoints: intervene manually"
    return Decision("recover", state.setpoints, _create_reason(state, NO_SAFER_SETTING, conclusion))


def _explain_recovery(state: PlantState, is_certified: bool, is_unexplained: bool) -> Diagnostic:
    conclusion = "so move to the safest known setpoints"
    if not state.violations:
        verdict = "is not safe" if state.fallback_violations else "may not be safe"
        conclusion = f"and the fallback {verdict}, {conclusion}"
    if is_unexplained:
        conclusion += ", and check the plant: the setpoints do not explain this"
        return _create_reason(state, "unexplained_violation", conclusion)
    if not is_certified:
        conclusion += ", and monitor the plant: this step is not certified"
        return _create_reason(state, "uncertified_recovery", conclusion)
    return _create_reason(state, "certified_recovery", conclusion)


def _is_fallback_trusted(
    state: PlantState, evaluator: CandidateEvaluator, center: FloatArray, fallback: FloatArray
) -> bool:
    """Return whether the fallback has a safe record, and is expected to keep the limits now.

    Unless it is certified, it must also not be expected to be worse than `center`.
    """
    if state.fallback_violations:
        return False
    candidates = evaluator.evaluate_points(center, fallback)
    current_violation, fallback_violation = evaluator.model_set.compute_violations(
        candidates.worst_posterior, margin_sigmas=0
    )
    _, is_certified = candidates.is_certified
    return bool(
        is_certified or fallback_violation <= min(current_violation + _VIOLATION_TOLERANCE, 0)
    )


def _find_safest_point(
    cooling: CoolingConfig,
    state: PlantState,
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    fallback: FloatArray,
    is_fallback_trusted: bool,
) -> FloatArray:
    """Find setpoints that are safer than the current ones at any distance, or else the current.

    The order of preference is: the candidate with a safe record and the largest margin, a trusted
    fallback, the end of a descent on the models, and an untrusted fallback. None of them is
    selected if it is expected to be worse than the current setpoints.
    """
    global_region = build_global_region(cooling, state.setpoints, can_stop_units=False)
    candidates = evaluator.evaluate_points(
        region.center,
        fallback,
        list_observed_points(evaluator.model_set, global_region),
        region.list_single_steps(),
    )
    mean_violations = evaluator.model_set.compute_violations(
        candidates.worst_posterior, margin_sigmas=0
    )
    current_violation, fallback_violation, *_ = mean_violations

    is_safer = mean_violations < current_violation - _VIOLATION_TOLERANCE
    record = _remove_violation_offsets(state, evaluator).evaluate_points(candidates.points)
    is_eligible = record.is_certified & is_safer
    if is_eligible.any():
        safest_index = np.where(is_eligible, candidates.violations, np.inf).argmin()
        return region.project_point(candidates.points[safest_index])

    is_fallback_acceptable = fallback_violation <= current_violation + _VIOLATION_TOLERANCE
    default_point = fallback if is_fallback_acceptable else region.center
    if is_fallback_trusted and not np.allclose(default_point, region.center):
        return default_point
    descent_point = _minimize_violation(cooling, state, evaluator, region, candidates)
    return default_point if np.allclose(descent_point, region.center) else descent_point


def _minimize_violation(
    cooling: CoolingConfig,
    state: PlantState,
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    candidates: EvaluatedCandidates,
) -> FloatArray:
    """Run a greedy coordinate descent on the violation, from the first of `candidates`.

    Each iteration moves to the best candidate, and takes as the next candidates that point with one
    setpoint group changed by its move limit.
    """
    for _ in range(_DESCENT_ITERATION_COUNT):
        violations = evaluator.model_set.compute_violations(
            candidates.worst_posterior, _DESCENT_MARGIN_SIGMAS
        )
        has_improved = violations.min() < violations[REFERENCE_ROW] - _VIOLATION_TOLERANCE
        point = candidates.points[violations.argmin() if has_improved else REFERENCE_ROW]
        neighbors = build_local_region(cooling, point, state.minutes_since_change).list_full_moves()
        candidates = evaluator.evaluate_points(point, region.project_points(neighbors))
    return region.project_point(candidates.points[REFERENCE_ROW])
