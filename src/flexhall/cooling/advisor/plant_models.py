"""Models of a plant's power and of each limit bound, fitted to the log and the trials.

The objective is the logarithm of power. The constraints follow the order of `list_limit_bounds`.
"""

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.data.limit_bounds import LimitBound, list_limit_bounds
from flexhall.cooling.data.observations import Observations
from flexhall.optimize.candidates import CandidateEvaluator
from flexhall.optimize.model_set import Constraint, ModelSet, fit_model_set
from flexhall.optimize.models.interface import MAX_TRAINING_ROWS, TrainingData
from flexhall.optimize.sampling import sample_farthest_points
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

LOG_POWER_UNIT = 0.1  # a large but plausible change in the logarithm of power

# The safety margin of a certified point, in standard deviations.
BASE_MARGIN_SIGMAS = 3.0
# A sensor's response to load steepens near a limit, so the models underestimate the corners.
_CORNER_SIGMAS = 1
_OUT_OF_DISTRIBUTION_SIGMAS = 1
# Most model errors appear in the first trials, over which an extra margin decays to 0.
_WARMUP_SIGMAS = 2
_WARMUP_TRIAL_COUNT = 20

_MIN_HALF_RANGE_MARGINS = 2  # half of a context variable's range, in multiples of its margin
_RECENT_TRIAL_COUNT = 96
_DAYS_PER_MONTH = 30


def fit_plant_models(
    cooling: CoolingConfig,
    log_summary: LogSummary,
    trials: Observations,
    contexts: FloatArray,
    now_s: float,
    min_context_half_widths: FloatArray | float = 0,
    training_step_share: float = 1,
) -> ModelSet:
    """Fit the models. There must be at least one trial or reference observation.

    Args:
        trials: The recorded trials, oldest first.
        contexts: The contexts at which the models will be used, shape (row_count, context_count).
        now_s: The time for which to predict, in Unix seconds.
        min_context_half_widths: Lower bounds on half of each context variable's range.
        training_step_share: The share of its default training steps that a slow model runs.
    """
    references = log_summary.reference_observations
    observations = _select_training_rows(references, trials)
    low, high = _compute_input_ranges(cooling, observations, contexts, min_context_half_widths)
    power_network, *level_networks = log_summary.networks
    power_data = TrainingData(
        targets=observations.log_power,
        unit=LOG_POWER_UNIT,
        network=power_network,
        is_limit=False,
        inputs=observations.inputs,
        ages=_compute_ages(observations.times_s, now_s),
        logged=observations.is_logged,
        low=low,
        high=high,
        setpoints=len(cooling.setpoints),
        effort=training_step_share,
    )
    all_levels = np.concatenate([references.levels, trials.levels])
    constraints = [
        Constraint(
            targets=observations.levels[:, bound_index],
            upper_limit=bound.ceiling,
            scale=_compute_constraint_scale(bound, all_levels[:, bound_index]),
            network=level_networks[bound_index],
        )
        for bound_index, bound in enumerate(list_limit_bounds(cooling))
    ]
    return fit_model_set(cooling.model, power_data, constraints)


def fit_evaluator(
    cooling: CoolingConfig, log_summary: LogSummary, state: PlantState
) -> CandidateEvaluator | None:
    """Fit the models that certify advice in `state`, or return None if there is no data.

    They are conditioned on the latest reading, and certify over the state's context range.
    """
    if len(state.trials) + len(log_summary.reference_observations) == 0:
        return None
    low, high = state.context_range
    # The prior's slopes are relative to an input's range. If the data showed a constant load, a
    # small rise would otherwise span its whole range, and nothing could ever be certified.
    half_widths = _MIN_HALF_RANGE_MARGINS * np.maximum(high - state.context, state.context - low)
    model_set = fit_plant_models(
        cooling,
        log_summary,
        state.trials,
        state.context[None],
        state.now_s,
        half_widths if cooling.limits else 0,
    )
    model_set = model_set.condition_on_measurement(state.latest_inputs, state.latest_levels)
    evaluator = CandidateEvaluator(model_set, state.context, _compute_margin_sigmas(state))
    return evaluator.extend_to_range(
        low, high, state.setpoints, evaluator.margin_sigmas + _CORNER_SIGMAS
    )


def _compute_margin_sigmas(state: PlantState) -> float:
    margin_sigmas = BASE_MARGIN_SIGMAS
    if state.is_out_of_distribution:
        margin_sigmas += _OUT_OF_DISTRIBUTION_SIGMAS
    return margin_sigmas + _WARMUP_SIGMAS * max(1 - len(state.trials) / _WARMUP_TRIAL_COUNT, 0)


def _select_training_rows(references: Observations, trials: Observations) -> Observations:
    """Order the rows by importance: recent trials, references, then the most diverse old trials."""
    trial_indices = np.arange(len(trials))[::-1]
    if len(trials) + len(references) > MAX_TRAINING_ROWS:
        trial_indices = sample_farthest_points(
            trials.inputs, trial_indices[:_RECENT_TRIAL_COUNT], MAX_TRAINING_ROWS - len(references)
        )
    recent_trials = trials.select_rows(trial_indices[:_RECENT_TRIAL_COUNT])
    older_trials = trials.select_rows(trial_indices[_RECENT_TRIAL_COUNT:])
    return recent_trials.append_rows(references).append_rows(older_trials)


def _compute_ages(times_s: FloatArray, now_s: float) -> FloatArray:
    """Compute `TrainingData.ages`, which grows with the logarithm of the months since each row.

    A gap between the latest row and `now_s` adds its length in months, at most 1, to every age.
    """
    latest_s = times_s.max()
    months_before_latest = ((latest_s - times_s) // DAY_S) / _DAYS_PER_MONTH
    gap_months = ((now_s - latest_s) // DAY_S) / _DAYS_PER_MONTH
    return np.log1p(months_before_latest) + np.clip(gap_months, 0, 1)


def _compute_input_ranges(
    cooling: CoolingConfig,
    observations: Observations,
    contexts: FloatArray,
    min_context_half_widths: FloatArray | float,
) -> tuple[FloatArray, FloatArray]:
    """Compute the lower and upper end of the range by which the models scale each input."""
    all_contexts = np.concatenate([observations.inputs[:, len(cooling.setpoints) :], contexts])
    low = np.append([setpoint.low for setpoint in cooling.setpoints], all_contexts.min(axis=0))
    high = np.append([setpoint.high for setpoint in cooling.setpoints], all_contexts.max(axis=0))
    # Widen the range of a group's members, so that their joint step scales as one setpoint's does.
    width_factors = np.ones(len(low))
    for indices in cooling.setpoint_groups.values():
        width_factors[indices] = len(indices) ** 0.5
    half_width = width_factors * (high - low) / 2
    context_columns = slice(len(cooling.setpoints), None)
    half_width[context_columns] = np.maximum(half_width[context_columns], min_context_half_widths)
    half_width[half_width == 0] = 1
    midpoint = (low + high) / 2
    return midpoint - half_width, midpoint + half_width


def _compute_constraint_scale(bound: LimitBound, levels: FloatArray) -> float:
    """Return the limit's `swing`, by default half of the range that the levels and limit span."""
    span = np.ptp(np.append(levels[np.isfinite(levels)], bound.ceiling))
    return bound.limit.swing or float(span) / 2 or 1.0
