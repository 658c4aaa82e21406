"""Fig. 2 of the DMKL paper: a standard GP with expected improvement (EI) along one setpoint."""

from dataclasses import dataclass, replace

import numpy as np

from flexhall.cooling.study.problem import StudyProblem, convert_to_objective_values
from flexhall.optimize.models.interface import INTERVAL_SIGMAS, NON_REFERENCE_ROWS
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import FloatArray

_POINT_COUNT = 41
_INITIAL_POINT_COUNT = 6
_STEP_COUNT = 5


@dataclass(frozen=True)
class SliceStep:
    """The model in one iteration. Each array has a value for every point of the slice."""

    observed_indices: list[int]  # the points to which the model is fitted
    mean: FloatArray
    interval_low: FloatArray
    interval_high: FloatArray
    expected_improvement: FloatArray


@dataclass(frozen=True)
class ObjectiveSlice:
    """The objective's `values` at evenly spaced `positions` of one setpoint or group."""

    setpoint_name: str
    positions: FloatArray
    values: FloatArray
    steps: list[SliceStep]


def compute_objective_slice(problem: StudyProblem) -> ObjectiveSlice:
    """Run five iterations from six random points, with the other setpoints at their fallback."""
    groups = problem.cooling.setpoint_groups
    # Slice the setpoint group whose minimum is most clearly inside its range.
    name = max(groups, key=lambda group: _compute_midpoint_improvement(problem, groups[group]))
    points = _build_slice_points(problem, groups[name], _POINT_COUNT)
    values = problem.evaluate_objective(points)

    rng = np.random.default_rng(problem.protocol.seed)
    observed_indices = rng.choice(_POINT_COUNT, _INITIAL_POINT_COUNT, replace=False).tolist()
    steps = []
    for _ in range(_STEP_COUNT):
        step = _fit_slice_step(problem, points, values, observed_indices)
        steps.append(step)
        observed_indices = [*observed_indices, int(step.expected_improvement.argmax())]
    return ObjectiveSlice(name, positions=points[:, groups[name][0]], values=values, steps=steps)


def _build_slice_points(problem: StudyProblem, indices: list[int], point_count: int) -> FloatArray:
    """Build points that span the range of the setpoints at `indices`, ignoring any grid."""
    region = problem.build_region()
    region = replace(region, is_gridded=np.zeros_like(region.is_gridded))
    points = np.tile(region.center, (point_count, 1))
    points[:, indices] = np.linspace(region.low[indices], region.high[indices], point_count)
    return points


def _compute_midpoint_improvement(problem: StudyProblem, indices: list[int]) -> float:
    """Compute how far the objective at the middle of a range lies below both of its ends."""
    points = _build_slice_points(problem, indices, point_count=3)
    low_value, middle_value, high_value = problem.evaluate_objective(points)
    return min(low_value, high_value) - middle_value


def _fit_slice_step(
    problem: StudyProblem, points: FloatArray, values: FloatArray, observed_indices: list[int]
) -> SliceStep:
    observed_points = points[observed_indices]
    observed_values = values[observed_indices]
    with configure_model_runtime():
        evaluator = problem.fit_evaluator("gp", observed_points, observed_values)
        incumbent = observed_points[observed_values.argmin()]
        candidates = evaluator.evaluate_points(incumbent, points)
        log_ei = candidates.compute_acquisition_values("logei")[NON_REFERENCE_ROWS]
    expected_improvement = np.exp(log_ei)
    expected_improvement[observed_indices] = 0
    mean = candidates.objective_mean[NON_REFERENCE_ROWS]
    half_width = INTERVAL_SIGMAS * candidates.objective_sd[NON_REFERENCE_ROWS]
    return SliceStep(
        observed_indices=observed_indices,
        mean=convert_to_objective_values(mean, observed_values),
        interval_low=convert_to_objective_values(mean - half_width, observed_values),
        interval_high=convert_to_objective_values(mean + half_width, observed_values),
        expected_improvement=expected_improvement,
    )
