"""The decision rules: when to explore, when to hold, and when to recover."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice import Advice, AdviceKind, SupervisedTest
from flexhall.cooling.advisor.advice_builder import Decision, build_advice, round_significant_digits
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.plant_models import fit_evaluator
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.advisor.probing import propose_probe
from flexhall.cooling.advisor.recovery import NO_SAFER_SETTING, select_recovery_action
from flexhall.cooling.advisor.regions import (
    build_global_region,
    build_local_region,
    build_reachable_region,
    get_fallback_setpoints,
)
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.cooling.data.observations import compute_jitter_tolerances
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.candidates import CandidateEvaluator, list_observed_points
from flexhall.optimize.models.interface import REFERENCE_ROW
from flexhall.optimize.optimizer import maximize_acquisition, select_incumbent
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.optimize.search_space import FeasibleRegion
from flexhall.utils.arrays import FloatArray, label_values
from flexhall.utils.text import format_list

_MIN_SAVING_SHARE = 0.001  # a step whose optimistic saving is smaller is not taken
_SAVING_MARGIN_SIGMAS = 2
_SLOW_START_ROW_COUNT = 4  # moves are shorter until the models have about this many rows
_OUT_OF_DISTRIBUTION_MOVE_SCALE = 0.5
_ABORT_HEADROOM_SHARE = 0.25  # a test aborts before the limit, because racks keep warming


class _Step(NamedTuple):
    """A change of the setpoints. Its improvement is the decrease in the logarithm of power."""

    start: FloatArray
    end: FloatArray
    is_start_certified: bool
    is_end_certified: bool
    improvement: float
    improvement_sd: float


def advise_next_setpoints(
    cooling: CoolingConfig,
    log_summary: LogSummary,
    state: PlantState,
    pending_setpoints: FloatArray | None,
    seed: int,
) -> Advice:
    """Advise a certified step, a hold or a recovery. `seed` seeds the acquisition search.

    `pending_setpoints` is an exploration step with no recorded result yet. It is advised again for
    as long as it is reachable and certified.
    """
    with configure_model_runtime():
        evaluator = fit_evaluator(cooling, log_summary, state)
        if evaluator is None or state.needs_recovery:
            decision = select_recovery_action(cooling, state, evaluator)
        else:
            decision = _select_next_step(cooling, state, evaluator, pending_setpoints, seed)
        return build_advice(cooling, state, evaluator, _resolve_hold(cooling, state, decision))


def advise_best_setpoints(
    cooling: CoolingConfig, log_summary: LogSummary, state: PlantState
) -> Advice:
    """Advise the cheapest certified setpoints among those tried, at any distance.

    A sensor that is near or past its limit takes precedence, as it does in `advise_next_setpoints`.
    """
    with configure_model_runtime():
        evaluator = fit_evaluator(cooling, log_summary, state)
        best = None if evaluator is None else find_cheapest_certified(cooling, state, evaluator)
        if best is None:
            decision = select_recovery_action(cooling, state, evaluator)
        else:
            qualifier = " that are certified as safe" if cooling.limits else ""
            message = f"Of the setpoints tried, these are the cheapest{qualifier}."
            reason = Diagnostic("cheapest_certified", message)
            kind: AdviceKind = "hold" if _is_at_setpoints(cooling, state, best) else "move"
            decision = Decision(kind, best, reason)
        return build_advice(cooling, state, evaluator, _resolve_hold(cooling, state, decision))


def find_cheapest_certified(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator
) -> FloatArray | None:
    """Find the cheapest certified setpoints among the fallback and those tried, if any."""
    if state.needs_recovery:
        return None
    region = build_reachable_region(cooling, state.setpoints, state.minutes_since_change)
    candidates = evaluator.evaluate_points(
        list_observed_points(evaluator.model_set, region),
        region.project_point(get_fallback_setpoints(cooling)),
    )
    if not candidates.is_certified.any():
        return None
    return candidates.points[candidates.find_best_index(candidates.is_certified)]


def _resolve_hold(cooling: CoolingConfig, state: PlantState, decision: Decision) -> Decision:
    """Make a hold change nothing, or advise a step if the current setpoints are not allowed."""
    if decision.kind != "hold":
        return decision
    if _is_at_setpoints(cooling, state, decision.setpoints):
        return replace(decision, setpoints=state.setpoints)
    reason = Diagnostic(
        "setpoints_not_allowed",
        "The current setpoints are outside their ranges or between their steps, so move to the "
        "nearest allowed values.",
    )
    return Decision("explore", decision.setpoints, reason)


def _is_at_setpoints(cooling: CoolingConfig, state: PlantState, setpoints: FloatArray) -> bool:
    return bool((np.abs(setpoints - state.setpoints) <= compute_jitter_tolerances(cooling)).all())


def _select_next_step(
    cooling: CoolingConfig,
    state: PlantState,
    evaluator: CandidateEvaluator,
    pending_setpoints: FloatArray | None,
    seed: int,
) -> Decision:
    """Decide for a plant that has data and live sensors, and that is not near a limit."""
    move_scale = _compute_move_scale(state, evaluator)
    region = build_local_region(cooling, state.setpoints, state.minutes_since_change, move_scale)
    if pending_setpoints is not None and np.allclose(
        region.project_point(pending_setpoints), pending_setpoints
    ):
        step = _evaluate_step(evaluator, region.center, pending_setpoints)
        if step.is_end_certified:
            return _build_exploration_decision(cooling, step)

    proposal = _propose_new_point(cooling, state, evaluator, region, seed)
    if proposal is None:
        return _decide_without_certified_step(cooling, state, evaluator, region)
    step = _evaluate_step(evaluator, region.center, proposal)
    optimistic_saving = step.improvement + _SAVING_MARGIN_SIGMAS * step.improvement_sd
    if optimistic_saving > _MIN_SAVING_SHARE or not step.is_start_certified:
        return _build_exploration_decision(cooling, step)
    reason = Diagnostic("no_likely_saving", "No certified step in range is likely to save power.")
    return Decision("hold", region.center, reason)


def _evaluate_step(evaluator: CandidateEvaluator, start: FloatArray, end: FloatArray) -> _Step:
    candidates = evaluator.evaluate_points(start, end)
    is_start_certified, is_end_certified = candidates.is_certified
    _, improvement = candidates.improvement
    _, improvement_sd = candidates.improvement_sd
    return _Step(start, end, is_start_certified, is_end_certified, improvement, improvement_sd)


def _compute_move_scale(state: PlantState, evaluator: CandidateEvaluator) -> float:
    row_count = len(evaluator.model_set.training_data.targets)
    move_scale = min(1, (row_count + 1) / _SLOW_START_ROW_COUNT)
    if state.is_out_of_distribution:
        move_scale *= _OUT_OF_DISTRIBUTION_MOVE_SCALE
    return move_scale


def _propose_new_point(
    cooling: CoolingConfig,
    state: PlantState,
    evaluator: CandidateEvaluator,
    region: FeasibleRegion,
    seed: int,
) -> FloatArray | None:
    """Find the certified point with the highest acquisition value, other than the center."""
    global_region = build_global_region(cooling, state.setpoints)
    incumbent = select_incumbent(evaluator, region.center, global_region)
    points, acquisition_values = maximize_acquisition(
        evaluator, region, incumbent, cooling.acquisition, np.random.default_rng(seed)
    )
    acquisition_values[(points == region.center).all(axis=1)] = -np.inf
    if not np.isfinite(acquisition_values).any():
        return None
    return points[acquisition_values.argmax()]


def _build_exploration_decision(cooling: CoolingConfig, step: _Step) -> Decision:
    changed_names = _list_changed_groups(cooling, step)
    names = format_list(changed_names, max_count=3)
    certification = ", and is certified as safe" if cooling.limits else ""
    if not changed_names:
        reason = Diagnostic(
            "awaiting_result", "The last advice is applied and has no result yet, so record one."
        )
    elif step.improvement > _SAVING_MARGIN_SIGMAS * step.improvement_sd:
        saving_share = float(-np.expm1(-step.improvement))
        reason = Diagnostic(
            "expected_saving",
            f"Changing {names} should cut power by {saving_share:.1%}{certification}.",
            changed=changed_names,
            saving_share=saving_share,
        )
    elif not step.is_start_certified:
        reason = Diagnostic(
            "current_setpoints_uncertified",
            f"The current setpoints cannot be certified as safe, but changing {names} can.",
            changed=changed_names,
        )
    else:
        reason = Diagnostic(
            "unknown_effect",
            f"Changing {names} tests an effect on power that is not yet known{certification}.",
            changed=changed_names,
        )
    return Decision("explore", step.end, reason)


def _list_changed_groups(cooling: CoolingConfig, step: _Step) -> tuple[str, ...]:
    """List the setpoint groups that change, the largest share of a move limit first."""
    move_limits = [setpoint.move_limit for setpoint in cooling.setpoints]
    move_shares = np.abs(step.end - step.start) / move_limits
    group_shares = {
        name: move_shares[indices].max() for name, indices in cooling.setpoint_groups.items()
    }
    changed_names = [name for name, share in group_shares.items() if share > 0]
    return tuple(sorted(changed_names, key=lambda name: -group_shares[name]))


def _decide_without_certified_step(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator, region: FeasibleRegion
) -> Decision:
    """Hold, recover or probe. If the setpoints stay as they are, offer a supervised test."""
    if evaluator.is_certified(region.center):
        reason = Diagnostic("no_certified_step", "No new step can be certified as safe.")
        decision = Decision("hold", region.center, reason)
    else:
        decision = select_recovery_action(cooling, state, evaluator)
    if decision.reason.code == NO_SAFER_SETTING:
        return propose_probe(cooling, state, evaluator) or decision
    if decision.kind == "recover" or not np.allclose(decision.setpoints, region.center):
        return decision
    return replace(decision, test=_propose_supervised_test(cooling, evaluator, region))


def _propose_supervised_test(
    cooling: CoolingConfig, evaluator: CandidateEvaluator, region: FeasibleRegion
) -> SupervisedTest | None:
    """Select the most promising single step that is more likely than not to keep each limit."""
    model_set = evaluator.model_set
    steps = evaluator.evaluate_points(region.center, region.list_single_steps())
    is_eligible = model_set.compute_violations(steps.posterior, margin_sigmas=0) < 0
    is_eligible &= (steps.points != region.center).any(axis=1)
    if not is_eligible.any():
        return None
    acquisition_values = steps.compute_acquisition_values(cooling.acquisition)
    setpoints = steps.points[np.where(is_eligible, acquisition_values, -np.inf).argmax()]

    headrooms = (model_set.upper_limits - steps.constraint_means[REFERENCE_ROW]).clip(min=0)
    abort_levels = model_set.upper_limits - _ABORT_HEADROOM_SHARE * headrooms
    abort_readings: dict[str, dict[str, float]] = {"max": {}, "min": {}}
    for bound, level in zip(list_limit_bounds(cooling), abort_levels, strict=True):
        abort_readings[bound.side][bound.name] = round_significant_digits(bound.sign * level)
    return SupervisedTest(
        setpoints=label_values(cooling.setpoint_names, setpoints),
        abort_above=abort_readings["max"],
        abort_below=abort_readings["min"],
    )
