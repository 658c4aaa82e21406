"""Evaluation of candidate points under the models, and their certification as safe."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from flexhall.optimize.acquisition import evaluate_acquisition
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS, OBJECTIVE_COLUMN, ModelSet
from flexhall.optimize.models.interface import INTERVAL_SIGMAS, REFERENCE_ROW, Posterior
from flexhall.optimize.search_space import FeasibleRegion
from flexhall.utils.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class EvaluatedCandidates:
    """Candidate points with the models' predictions. Improvements are relative to the first point.

    Attributes:
        points: Decision variables, shape (candidate_count, variable_count).
        posterior: At the nominal context. Its fields have shape
            (candidate_count, 1 + constraint_count).
        worst_posterior: Likewise, but each column is at the context with its highest mean.
        violations: The largest `ModelSet.compute_violations` over the contexts, at their safety
            margins, shape (candidate_count,).
    """

    points: FloatArray
    posterior: Posterior
    worst_posterior: Posterior
    violations: FloatArray

    @property
    def is_certified(self) -> BoolArray:
        """Whether each candidate keeps every limit by at least the safety margin."""
        return self.violations <= 0

    @property
    def objective_mean(self) -> FloatArray:
        return self.posterior.mean[:, OBJECTIVE_COLUMN]

    @property
    def objective_sd(self) -> FloatArray:
        return self.posterior.sd[:, OBJECTIVE_COLUMN]

    @property
    def constraint_means(self) -> FloatArray:
        return self.posterior.mean[:, CONSTRAINT_COLUMNS]

    @property
    def improvement(self) -> FloatArray:
        """The expected decrease in the objective from the first point."""
        return self.objective_mean[REFERENCE_ROW] - self.objective_mean

    @property
    def improvement_sd(self) -> FloatArray:
        return self.posterior.change_sd[:, OBJECTIVE_COLUMN]

    def find_best_index(self, is_eligible: BoolArray) -> int:
        """Find the eligible candidate with the lowest expected objective."""
        return int(np.where(is_eligible, self.objective_mean, np.inf).argmin())

    def compute_acquisition_values(self, acquisition: str) -> FloatArray:
        return evaluate_acquisition(acquisition, self.improvement, self.improvement_sd)


class Conditions(NamedTuple):
    """Contexts at which to check the constraints, each with its margin in standard deviations."""

    contexts: FloatArray  # shape (condition_count, context_count)
    margin_sigmas: FloatArray  # shape (condition_count,)


@dataclass(frozen=True)
class CandidateEvaluator:
    """Predicts the objective at one context, and certifies points at several.

    Attributes:
        context: The nominal value of each context variable.
        margin_sigmas: A certified point clears each limit there by this many standard deviations.
        corners: Other contexts, at which it clears each limit by `corner_margin_sigmas`.
    """

    model_set: ModelSet
    context: FloatArray
    margin_sigmas: float
    corners: tuple[FloatArray, ...] = ()
    corner_margin_sigmas: float = 0

    def evaluate_points(self, *point_arrays: FloatArray) -> EvaluatedCandidates:
        """Evaluate single points and matrices of points, stacked in the order of the arguments."""
        points = np.vstack(point_arrays)
        posteriors = self._predict_by_condition(points)
        worst_indices = posteriors.mean.argmax(axis=0)[None]
        violations = self.model_set.compute_violations(posteriors, self._get_margins_by_condition())
        return EvaluatedCandidates(
            points=points,
            posterior=Posterior._make(field[0] for field in posteriors),
            worst_posterior=Posterior._make(
                np.take_along_axis(field, worst_indices, axis=0)[0] for field in posteriors
            ),
            violations=violations.max(axis=0),
        )

    def is_certified(self, point: FloatArray) -> bool:
        return self.evaluate_points(point).is_certified.item()

    def mask_likely_safe(self, candidates: EvaluatedCandidates) -> BoolArray:
        """Mask the candidates whose 95% intervals keep every limit at their worst context."""
        return self.model_set.compute_violations(candidates.worst_posterior, INTERVAL_SIGMAS) <= 0

    def find_binding_conditions(self, point: FloatArray) -> Conditions:
        """Find, for each constraint, the condition with the highest upper bound at `point`."""
        posteriors = self._predict_by_condition(point[None])
        upper_bounds = posteriors.compute_upper_bound(self._get_margins_by_condition())
        indices = upper_bounds[:, 0, CONSTRAINT_COLUMNS].argmax(axis=0)
        return Conditions._make(field[indices] for field in self._list_conditions())

    def extend_to_range(
        self, low: FloatArray, high: FloatArray, point: FloatArray, margin_sigmas: float
    ) -> Self:
        """Return an evaluator that also certifies points over the box of contexts [low, high].

        A box has exponentially many corners, so only some are checked: the upper one, and for each
        constraint the corner that is worst at `point` when one variable is changed at a time.
        """
        if not (len(self.context) and len(self.model_set.upper_limits)):
            return self
        is_changed = np.eye(len(self.context), dtype=bool)
        contexts = np.vstack([np.where(is_changed, end, self.context) for end in (low, high)])
        inputs = np.column_stack([np.tile(point, (len(contexts), 1)), contexts])
        upper_bounds = self.model_set.predict(inputs).compute_upper_bound(margin_sigmas)
        at_low, at_high = np.split(upper_bounds[:, CONSTRAINT_COLUMNS].T, 2, axis=1)
        corners = np.unique(np.vstack([high, np.where(at_low > at_high, low, high)]), axis=0)
        return replace(self, corners=tuple(corners), corner_margin_sigmas=margin_sigmas)

    def _list_conditions(self) -> Conditions:
        margins = [self.margin_sigmas] + [self.corner_margin_sigmas] * len(self.corners)
        return Conditions(np.array([self.context, *self.corners]), np.array(margins, float))

    def _get_margins_by_condition(self) -> FloatArray:
        return self._list_conditions().margin_sigmas[:, None, None]

    def _predict_by_condition(self, points: FloatArray) -> Posterior:
        """Return fields of shape (condition, point, model), with the nominal context first."""
        contexts = self._list_conditions().contexts
        inputs = np.vstack([append_context(points, context) for context in contexts])
        posterior = self.model_set.predict(inputs)
        return Posterior._make(field.reshape(len(contexts), len(points), -1) for field in posterior)


def append_context(points: FloatArray, context: FloatArray) -> FloatArray:
    """Build model inputs by appending the same `context` to each row of `points`."""
    return np.column_stack([points, np.tile(context, (len(points), 1))])


def list_observed_points(model_set: ModelSet, region: FeasibleRegion) -> FloatArray:
    """List the distinct projections of the training rows onto `region`, in training order."""
    data = model_set.training_data
    points = region.project_points(data.inputs[:, : data.setpoints])
    _, first_indices = np.unique(points, axis=0, return_index=True)
    return points[np.sort(first_indices)]
