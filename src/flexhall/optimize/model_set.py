"""A model of the objective and one of each constraint, fitted to the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from flexhall.optimize.models.interface import REFERENCE_ROW, Model, Posterior, TrainingData
from flexhall.optimize.models.mean_network import MeanNetwork
from flexhall.optimize.models.registry import fit_model
from flexhall.utils.arrays import FloatArray

# The columns of a `ModelSet` posterior.
OBJECTIVE_COLUMN = 0
CONSTRAINT_COLUMNS = slice(1, None)

_BATCH_SIZE = 64  # every call to a model has this many rows, so that only one shape is compiled
_CONSTRAINT_MODEL = "dmkl"  # certification never depends on the choice of the objective's model


@dataclass(frozen=True)
class Constraint:
    """A measured quantity that must not exceed an upper limit."""

    targets: FloatArray  # one for each of the objective's training rows, or NaN if unknown
    upper_limit: float
    scale: float  # a large but plausible change in the quantity
    network: MeanNetwork  # the prior mean


@dataclass(frozen=True)
class ModelSet:
    """Fitted models of an objective and its constraints.

    Attributes:
        models: The objective's model, then one for each constraint.
        upper_limits: Each constraint's largest allowed value, shape (constraint_count,).
        constraint_scales: The unit in which each constraint's violation is measured, shape
            (constraint_count,).
        training_data: The rows to which the models were fitted, with the objective's targets.
        constraint_offsets: Estimated output disturbances, which are added to each constraint's
            predicted mean, shape (constraint_count,).
    """

    models: list[Model]
    upper_limits: FloatArray
    constraint_scales: FloatArray
    training_data: TrainingData
    constraint_offsets: FloatArray

    def predict(self, inputs: FloatArray) -> Posterior:
        """Evaluate every model.

        Args:
            inputs: Shape (row_count, input_count). `change_sd` is relative to the first row.

        Returns:
            A posterior whose fields have shape (row_count, 1 + constraint_count).
        """
        batch_results = []
        for start in range(0, len(inputs), _BATCH_SIZE - 1):
            rows = inputs[start : start + _BATCH_SIZE - 1]
            row_slice = slice(1, 1 + len(rows))  # every batch starts with the reference row
            batch = np.tile(inputs[REFERENCE_ROW], (_BATCH_SIZE, 1))
            batch[row_slice] = rows
            posteriors = np.array(jax.device_get([model(batch) for model in self.models]))
            batch_results.append(posteriors[..., row_slice])
        results = np.concatenate(batch_results, axis=-1)  # (model, field, row)
        posterior = Posterior(*results.transpose(1, 2, 0))
        posterior.mean[:, CONSTRAINT_COLUMNS] += self.constraint_offsets
        return posterior

    def condition_on_measurement(self, inputs: FloatArray, values: FloatArray) -> "ModelSet":
        """Return models that predict at least the measured `values` of the constraints at `inputs`.

        A Gaussian process would dismiss one surprising value as noise. As in offset-free model
        predictive control, the excess is instead taken as a disturbance that affects every point.

        Args:
            inputs: The decision variables and the context of the measurement.
            values: One for each constraint. NaN, or a lower value than predicted, changes nothing.
        """
        (predicted,) = self.predict(inputs[None]).mean[:, CONSTRAINT_COLUMNS]
        excess = np.fmax(values - predicted, 0)
        return replace(self, constraint_offsets=self.constraint_offsets + excess)

    def compute_violations(
        self, posterior: Posterior, margin_sigmas: float | FloatArray
    ) -> FloatArray:
        """Compute how far the worst constraint's upper confidence bound exceeds its limit.

        Args:
            posterior: A result of `predict`. Its fields may have more leading axes.
            margin_sigmas: Standard deviations, noise included, to add to each constraint's mean.

        Returns:
            One value for each row, in units of `constraint_scales`: at most 0 if every limit is
            kept, infinity if a model has no data, and minus infinity if there is no constraint.
        """
        upper_bounds = posterior.compute_upper_bound(margin_sigmas)[..., CONSTRAINT_COLUMNS]
        violations = (upper_bounds - self.upper_limits) / self.constraint_scales
        return np.nan_to_num(violations, nan=np.inf).max(axis=-1, initial=-np.inf)


def fit_model_set(
    objective_model: str, objective_data: TrainingData, constraints: Sequence[Constraint]
) -> ModelSet:
    """Fit the model named `objective_model` to the objective, and DMKL to each constraint."""
    models = [fit_model(objective_model, objective_data)]
    for constraint in constraints:
        constraint_data = replace(
            objective_data,
            targets=constraint.targets,
            unit=constraint.scale,
            network=constraint.network,
            is_limit=True,
        )
        models.append(fit_model(_CONSTRAINT_MODEL, constraint_data))
    return ModelSet(
        models=models,
        upper_limits=np.array([constraint.upper_limit for constraint in constraints]),
        constraint_scales=np.array([constraint.scale for constraint in constraints]),
        training_data=objective_data,
        constraint_offsets=np.zeros(len(constraints)),
    )
