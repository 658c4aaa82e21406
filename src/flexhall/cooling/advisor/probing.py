"""A step that seeks a cooler direction, when no known setpoints are likely to be safe."""

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice_builder import Decision
from flexhall.cooling.advisor.plant_models import BASE_MARGIN_SIGMAS
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.advisor.regions import build_local_region, list_switch_indices
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.candidates import CandidateEvaluator, list_observed_points
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS
from flexhall.optimize.models.interface import REFERENCE_ROW

_MOVE_SCALE = 0.5
_SAMPLE_COUNT = 60
_MIN_MOVE_PROBABILITY = 0.2
_OPTIMISM_SIGMAS = 1

_PROBE_REASON = Diagnostic(
    "probe_for_margin",
    "No known setpoints are safe over the context range, so try this step to find some, and "
    "monitor the plant: it keeps the limits only at the current context.",
)


def propose_probe(
    cooling: CoolingConfig, state: PlantState, evaluator: CandidateEvaluator
) -> Decision | None:
    """Minimize a lower confidence bound on the change in the limit that is most at risk.

    The probe is a short step that stops no unit, and keeps every limit at the current context.
    Return None if there is no such step, or none may help.
    """
    model_set = evaluator.model_set
    region = build_local_region(cooling, state.setpoints, state.minutes_since_change, _MOVE_SCALE)
    center = region.center
    rng = np.random.default_rng(model_set.training_data.seed + len(state.trials))
    # The reverse of a step that warmed a sensor is likely to cool it.
    reversed_steps = region.project_points(2 * center - list_observed_points(model_set, region))
    candidates = evaluator.evaluate_points(
        center,
        reversed_steps,
        region.list_full_moves(),
        region.sample_points(rng, _SAMPLE_COUNT, _MIN_MOVE_PROBABILITY),
    )

    worst_levels = candidates.worst_posterior.mean[REFERENCE_ROW, CONSTRAINT_COLUMNS]
    bound_index = ((worst_levels - model_set.upper_limits) / model_set.constraint_scales).argmax()
    levels = candidates.constraint_means[:, bound_index]
    change_sds = candidates.posterior.change_sd[:, CONSTRAINT_COLUMNS][:, bound_index]
    lower_bounds = levels - levels[REFERENCE_ROW] - _OPTIMISM_SIGMAS * change_sds

    switch_changes = (candidates.points - center)[:, list_switch_indices(cooling)]
    is_eligible = (
        (model_set.compute_violations(candidates.posterior, BASE_MARGIN_SIGMAS) <= 0)
        & (switch_changes >= 0).all(axis=1)
        & (candidates.points != center).any(axis=1)
        & (lower_bounds < 0)
    )
    if not is_eligible.any():
        return None
    probe = candidates.points[np.where(is_eligible, lower_bounds, np.inf).argmin()]
    return Decision("recover", probe, _PROBE_REASON)
