"""The decision when a sensor is near its limit: a step that is certain to relieve it, or none."""

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice_builder import Decision
from flexhall.cooling.advisor.plant_models import BASE_MARGIN_SIGMAS
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.advisor.regions import (
    build_local_region,
    build_recovery_region,
    get_fallback_setpoints,
)
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.candidates import CandidateEvaluator, list_observed_points
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS
from flexhall.optimize.models.interface import REFERENCE_ROW
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import format_list


def select_near_limit_action(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator | None
) -> Decision:
    """Improve every limit that is near or violated, or else change nothing.

    `evaluator` is None if there is no data.
    """
    if state.has_moved_since_reading:
        conclusion = "before the last change, so hold and take a new reading"
        reason = _create_reason(state, "awaiting_reading", conclusion)
        return Decision("hold", state.setpoints, reason)
    point = None if evaluator is None else _find_relieving_point(cooling, state, evaluator)
    if point is not None:
        reason = _create_reason(state, "restore_margin", "so move to setpoints with more margin")
        return Decision("recover", point, reason)
    if state.violations:
        conclusion = "and no change is certain to improve that: intervene manually"
        reason = _create_reason(state, "no_safer_setting", conclusion)
        return Decision("recover", state.setpoints, reason)
    conclusion = "and no change is certain to improve that, so hold and monitor the plant"
    return Decision("hold", state.setpoints, _create_reason(state, "hold_near_limit", conclusion))


def _find_relieving_point(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator
) -> FloatArray | None:
    """Find the cheapest certified point that improves every critical limit, or else the safest.

    The candidates are the fallback, the setpoints that were tried, and one move of each group.
    """
    region = build_recovery_region(cooling, state.setpoints, state.minutes_since_change)
    local_region = build_local_region(cooling, state.setpoints, state.minutes_since_change)
    candidates = evaluator.evaluate_points(
        state.setpoints,
        region.project_point(get_fallback_setpoints(cooling)),
        list_observed_points(evaluator.model_set, region),
        region.project_points(local_region.list_full_moves()),
    )
    changes = candidates.constraint_means - candidates.constraint_means[REFERENCE_ROW]
    change_sds = candidates.posterior.change_sd[:, CONSTRAINT_COLUMNS]
    change_bounds = changes + BASE_MARGIN_SIGMAS * change_sds
    is_critical = state.latest_levels > evaluator.model_set.upper_limits
    is_critical[list(state.near_limits)] = True
    is_relieving = (change_bounds[:, is_critical] < 0).all(axis=1)

    is_eligible = is_relieving & candidates.is_certified
    if is_eligible.any():
        return candidates.points[candidates.find_best_index(is_eligible)]
    is_eligible = is_relieving & (candidates.violations < candidates.violations[REFERENCE_ROW])
    if is_eligible.any():
        return candidates.points[np.where(is_eligible, candidates.violations, np.inf).argmin()]
    return None


def _create_reason(state: PlantState, code: str, conclusion: str) -> Diagnostic:
    near_findings = {
        finding.details["sensor"]: finding
        for finding in state.near_limits.values()
        if finding.details["sensor"] not in state.violating_sensors
    }
    return Diagnostic(
        code,
        f"{format_list([*state.violations, *near_findings.values()])}, {conclusion}.",
        violating_sensors=state.violating_sensors,
        sensors_near_limit=tuple(near_findings),
    )
