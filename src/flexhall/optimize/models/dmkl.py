"""Deep mean-kernel learning (DMKL): a Gaussian process with a neural mean and a deep kernel.

Section III-D of the DMKL paper (Dou et al.) gives the mean network and the infinite-width kernel.
These additions make them work on a physical plant:

- a Matern term, whose lengthscales learn which inputs matter;
- a linear term, for uncertainty in the network's offset, its scale and each input's slope;
- a prior and bounds for every hyperparameter;
- drift: past rows differ from today's plant by a random walk, and the log by one further step.

Inputs are scaled to +-1.7, and targets are divided by `TrainingData.unit`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from flexhall.optimize.adam import minimize_in_box
from flexhall.optimize.models.dmkl_priors import (
    CONSTRAINT_PRIOR,
    LOG_PRIOR_SD,
    OBJECTIVE_PRIOR,
    Hyperparameters,
)
from flexhall.optimize.models.gaussian_process import (
    Factorization,
    compute_nll_gradient,
    compute_posterior,
    factorize_covariance,
)
from flexhall.optimize.models.interface import MAX_TRAINING_ROWS, Model, Posterior, TrainingData
from flexhall.optimize.models.kernels import (
    compute_infinite_width_kernel,
    compute_infinite_width_variance,
    compute_matern_kernel,
)
from flexhall.optimize.models.mean_network import SCALED_INPUT_SPAN, MeanNetwork
from flexhall.optimize.models.padding import pad_rows

_TUNING_ROW_COUNT = 128  # the hyperparameters are fitted to these first, most important rows
_TUNING_STEP_COUNT = 15
_TUNING_STEP_SIZE = 0.4
_CONTEXT_WIDENING_ROWS = 100  # with this many rows, the context's range counts as twice as wide

# Prior standard deviations of the linear term's coefficients.
_MEAN_SCALE_SD = 0.3
_SETPOINT_SLOPE_SD = 0.6
_CONTEXT_SLOPE_SD = 0.35


class _Features(NamedTuple):
    scaled_inputs: Array
    prior_mean: Array
    linear: Array  # the linear term's kernel is `linear @ linear.T`


class _FeatureMap(NamedTuple):
    """The transformation from inputs in their original units to what the kernel takes."""

    input_center: Any
    input_gain: Any
    network: MeanNetwork
    curvature: Any
    slope_sd: Any
    target_unit: Any

    def compute_features(self, inputs: Array) -> _Features:
        scaled_inputs = (inputs - self.input_center) * self.input_gain
        prior_mean = self.network(inputs) / self.target_unit + scaled_inputs**2 @ self.curvature
        linear = jnp.column_stack(
            [jnp.ones_like(prior_mean), _MEAN_SCALE_SD * prior_mean, scaled_inputs * self.slope_sd]
        )
        return _Features(scaled_inputs, prior_mean, linear)


class _TrainingRows(NamedTuple):
    """The rows that have a target, padded with zeros. `mask` is 0 for padding, and otherwise 1."""

    inputs: Any
    targets: Any
    ages: Any
    is_logged: Any
    mask: Any


class _FittedProcess(NamedTuple):
    feature_map: _FeatureMap
    hyperparameters: Hyperparameters
    mean_offset: Array
    training_features: _Features
    factorization: Factorization


def fit_dmkl(data: TrainingData) -> Model:
    """Fit the hyperparameters by maximum a posteriori estimation, and condition on all rows."""
    prior = CONSTRAINT_PRIOR if data.is_limit else OBJECTIVE_PRIOR
    input_count = len(data.low)
    is_setpoint = np.arange(input_count) < data.setpoints
    is_learned = data.network.is_input_used
    sd_factors = np.where(is_learned, prior.residual_uncertainty, 1)
    # Widen the context's range if there are few rows: they show its slope, but not its curvature.
    widening = np.where(is_setpoint, 1, 1 + _CONTEXT_WIDENING_ROWS / len(data.targets))
    feature_map = _FeatureMap(
        input_center=(data.low + data.high) / 2,
        input_gain=SCALED_INPUT_SPAN / (data.high - data.low) / widening,
        network=data.network,
        curvature=prior.curvature * (is_setpoint & ~is_learned),
        slope_sd=np.where(
            is_setpoint, _SETPOINT_SLOPE_SD * sd_factors, _CONTEXT_SLOPE_SD * widening
        ),
        target_unit=data.unit,
    )
    amplitude_factor = sd_factors[is_setpoint].mean() if data.setpoints else 1
    process = _fit_process(
        feature_map,
        _pad_training_rows(data),
        log_median=prior.median.to_log_vector(input_count, amplitude_factor),
        log_low=prior.low.to_log_vector(input_count, amplitude_factor),
        log_high=prior.high.to_log_vector(input_count),
    )
    return Partial(_predict_posterior, process)


def _pad_training_rows(data: TrainingData) -> _TrainingRows:
    has_target = np.isfinite(data.targets)
    return _TrainingRows(
        inputs=pad_rows(data.inputs[has_target], MAX_TRAINING_ROWS),
        targets=pad_rows(data.targets[has_target], MAX_TRAINING_ROWS),
        ages=pad_rows(data.ages[has_target], MAX_TRAINING_ROWS),
        is_logged=pad_rows(data.logged[has_target], MAX_TRAINING_ROWS),
        mask=pad_rows(np.ones(has_target.sum()), MAX_TRAINING_ROWS),
    )


@jax.jit
def _fit_process(
    feature_map: _FeatureMap,
    rows: _TrainingRows,
    log_median: Array,
    log_low: Array,
    log_high: Array,
) -> _FittedProcess:
    features = feature_map.compute_features(rows.inputs)
    residuals = rows.targets / feature_map.target_unit - features.prior_mean
    # Without rows the offset is NaN, so that no point is certified.
    mean_offset = residuals @ rows.mask / rows.mask.sum()
    residuals -= mean_offset
    deep_kernel = compute_infinite_width_kernel(features.scaled_inputs, features.scaled_inputs)
    linear_kernel = features.linear @ features.linear.T

    def compute_covariance(log_vector: Array, subset: slice) -> Array:
        parameters = Hyperparameters.from_log_vector(log_vector)
        matern_inputs = features.scaled_inputs[subset] / parameters.lengthscales
        matern_kernel = compute_matern_kernel(matern_inputs, matern_inputs)
        is_logged = rows.is_logged[subset]
        drift_covariance = parameters.shift**2 * jnp.outer(is_logged, is_logged)
        drift_covariance += parameters.drift**2 * jnp.minimum(
            rows.ages[subset, None], rows.ages[subset]
        )
        current_covariance = _combine_kernels(
            parameters, deep_kernel[subset, subset], matern_kernel, linear_kernel[subset, subset]
        )
        noise = parameters.noise**2 * jnp.eye(len(matern_kernel))
        # Half of the drift variance is common to all inputs, and half is local.
        return current_covariance + drift_covariance * (1 + matern_kernel) / 2 + noise

    def compute_gradient(log_vector: Array) -> Array:
        subset = slice(_TUNING_ROW_COUNT)
        likelihood_gradient = compute_nll_gradient(
            lambda vector: compute_covariance(vector, subset),
            log_vector,
            residuals[subset],
            rows.mask[subset],
        )
        return likelihood_gradient + (log_vector - log_median) / LOG_PRIOR_SD**2

    log_vector = minimize_in_box(
        compute_gradient,
        log_median,
        low=log_low,
        high=log_high,
        initial_step_size=_TUNING_STEP_SIZE,
        step_count=_TUNING_STEP_COUNT,
    )
    covariance = compute_covariance(log_vector, slice(None))
    return _FittedProcess(
        feature_map=feature_map,
        hyperparameters=Hyperparameters.from_log_vector(log_vector),
        mean_offset=mean_offset,
        training_features=features,
        factorization=factorize_covariance(covariance, residuals, rows.mask),
    )


def _combine_kernels(parameters: Hyperparameters, deep: Any, matern: Any, linear: Any) -> Array:
    """Return the covariance of the plant as it is today, without drift or noise."""
    return parameters.deep**2 * deep + parameters.matern**2 * matern + linear


@jax.jit
def _predict_posterior(process: _FittedProcess, inputs: Array) -> Posterior:
    parameters = process.hyperparameters
    training = process.training_features
    query = process.feature_map.compute_features(inputs)
    # The first query joins the training rows, so that one kernel call also gives its covariances.
    other_inputs = jnp.concatenate([query.scaled_inputs[:1], training.scaled_inputs])
    other_linear = jnp.concatenate([query.linear[:1], training.linear])
    cross_covariance = _combine_kernels(
        parameters,
        deep=compute_infinite_width_kernel(query.scaled_inputs, other_inputs),
        matern=compute_matern_kernel(
            query.scaled_inputs / parameters.lengthscales, other_inputs / parameters.lengthscales
        ),
        linear=query.linear @ other_linear.T,
    )
    prior_variance = _combine_kernels(
        parameters,
        deep=compute_infinite_width_variance(query.scaled_inputs),
        matern=1,
        linear=(query.linear**2).sum(axis=1),
    )
    posterior = compute_posterior(
        process.factorization,
        prior_mean=process.mean_offset + query.prior_mean,
        prior_variance=prior_variance,
        cross_covariance=cross_covariance,
        noise_sd=parameters.noise,
    )
    return Posterior._make(process.feature_map.target_unit * field for field in posterior)
