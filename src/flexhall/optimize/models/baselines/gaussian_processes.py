"""The DMKL paper's Gaussian processes, fitted to standardized data.

The DMKL paper fits each by L-BFGS-B from ten starts. Here one descent starts from the priors of
Hvarfner et al. 2024, "Vanilla Bayesian optimization performs great in high dimensions".

`log_parameters` holds the logarithms of the amplitude, the noise, and any lengthscales.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from flexhall.optimize.adam import minimize_in_box
from flexhall.optimize.models.gaussian_process import (
    Factorization,
    compute_nll_gradient,
    compute_posterior,
    factorize_covariance,
)
from flexhall.optimize.models.interface import Model, Posterior, TrainingData
from flexhall.optimize.models.kernels import compute_infinite_width_kernel, compute_rbf_kernel
from flexhall.optimize.models.mean_network import MeanNetwork
from flexhall.optimize.models.standardization import (
    PaddedData,
    Scaler,
    StandardizedData,
    pad_data,
    standardised,
)

# Maps `log_parameters` and two sets of inputs to their covariance.
_ParametricKernel: TypeAlias = Callable[[Array, Array, Array], Array]

_ROW_BLOCK_SIZE = 128
_AMPLITUDE_INDEX = 0
_NOISE_INDEX = 1
_LENGTHSCALE_SLICE = slice(2, None)
_LOG_NOISE_MEAN = -2.5
_LOG_NOISE_SD = 0.5
_MIN_LOG_PARAMETER = -5
_MAX_LOG_PARAMETER = 6
_TUNING_STEP_COUNT = 30
_TUNING_STEP_SIZE = 0.4


class _NormalPrior(NamedTuple):
    """An independent normal prior for each entry of `log_parameters`."""

    mean: Any
    sd: Any


class _FittedProcess(NamedTuple):
    scaler: Scaler
    mean: Any
    kernel: Any
    noise_sd: Any
    training_inputs: Array
    factorization: Factorization


def fit_constant_mean_gp(data: TrainingData, statistic: Callable[..., Any]) -> Model:
    """Fit an RBF kernel about a constant: a `statistic` of the targets, such as `np.mean`."""
    standardized = standardised(data)
    mean = Partial(_evaluate_constant_mean, statistic(standardized.targets))
    return with_mean(standardized, mean)


def with_mean(data: StandardizedData, mean: Partial) -> Model:
    """Fit a Gaussian process with an RBF kernel about a given prior mean.

    Args:
        data: The result of `standardised`.
        mean: A `jax.tree_util.Partial` that maps standardized inputs of shape
            (row_count, input_count) to standardized targets of shape (row_count,).

    Returns:
        The fitted model, which maps inputs to a `Posterior`, both in their original units.
    """
    input_count = data.inputs.shape[1]
    log_lengthscale = 0.5 * np.log(input_count) + np.sqrt(2) - 3
    prior = _NormalPrior(
        mean=np.append([0, _LOG_NOISE_MEAN], np.full(input_count, log_lengthscale)),
        sd=np.append([1, _LOG_NOISE_SD], np.full(input_count, np.sqrt(3))),
    )
    return _fit_process(data, mean, _compute_rbf_covariance, prior)


def fit_paper_dmkl(data: TrainingData) -> Model:
    """Fit DMKL as published: the log's network as the mean, and only the infinite-width kernel."""
    standardized = standardised(data)
    scaler = standardized.scaler
    outputs = _evaluate_network_mean(data.network, scaler, 0, standardized.inputs, np)
    offset = np.mean(standardized.targets - outputs)
    mean = Partial(_evaluate_network_mean, data.network, scaler, offset)
    prior = _NormalPrior(mean=np.array([0, _LOG_NOISE_MEAN]), sd=np.array([2, _LOG_NOISE_SD]))
    return _fit_process(standardized, mean, _compute_infinite_width_covariance, prior)


def condition_process(
    data: StandardizedData, mean: Partial, kernel: Partial, noise_sd: Any
) -> Model:
    """Condition a Gaussian process with fixed hyperparameters on `data`."""
    rows = pad_data(data, _ROW_BLOCK_SIZE)
    process = _FittedProcess(
        scaler=data.scaler,
        mean=mean,
        kernel=kernel,
        noise_sd=noise_sd,
        training_inputs=rows.inputs,
        factorization=_factorize_rows(mean, kernel, noise_sd, rows),
    )
    return Partial(_predict_posterior, process)


def _evaluate_constant_mean(value: Array, inputs: Array) -> Array:
    return jnp.full(len(inputs), value)


def _evaluate_network_mean(
    network: MeanNetwork, scaler: Scaler, offset: Any, inputs: Any, array_module: Any = jnp
) -> Any:
    return offset + network(scaler.unscale_inputs(inputs), array_module) / scaler.target_sd


def _compute_rbf_covariance(log_parameters: Array, x1: Array, x2: Array) -> Array:
    variance = jnp.exp(2 * log_parameters[_AMPLITUDE_INDEX])
    scaled_x1, scaled_x2 = (x / jnp.exp(log_parameters[_LENGTHSCALE_SLICE]) for x in (x1, x2))
    return variance * compute_rbf_kernel(scaled_x1, scaled_x2)


def _compute_infinite_width_covariance(log_parameters: Array, x1: Array, x2: Array) -> Array:
    return jnp.exp(2 * log_parameters[_AMPLITUDE_INDEX]) * compute_infinite_width_kernel(x1, x2)


def _fit_process(
    data: StandardizedData, mean: Partial, kernel: _ParametricKernel, prior: _NormalPrior
) -> Model:
    rows = pad_data(data, _ROW_BLOCK_SIZE)
    log_parameters = _fit_hyperparameters(Partial(kernel), mean, prior, rows)
    noise_sd = np.exp(np.asarray(log_parameters)[_NOISE_INDEX])
    return condition_process(data, mean, Partial(kernel, log_parameters), noise_sd)


@jax.jit
def _fit_hyperparameters(
    kernel: _ParametricKernel, mean: Any, prior: _NormalPrior, rows: PaddedData
) -> Array:
    """Return the maximum a posteriori estimate of `log_parameters`."""
    residuals = rows.targets - mean(rows.inputs)

    def compute_covariance(log_parameters: Array) -> Array:
        signal = kernel(log_parameters, rows.inputs, rows.inputs)
        return signal + jnp.exp(2 * log_parameters[_NOISE_INDEX]) * jnp.eye(len(rows.inputs))

    def compute_gradient(log_parameters: Array) -> Array:
        gradient = compute_nll_gradient(compute_covariance, log_parameters, residuals, rows.mask)
        return gradient + (log_parameters - prior.mean) / prior.sd**2

    return minimize_in_box(
        compute_gradient,
        prior.mean,
        low=_MIN_LOG_PARAMETER,
        high=_MAX_LOG_PARAMETER,
        initial_step_size=_TUNING_STEP_SIZE,
        step_count=_TUNING_STEP_COUNT,
    )


@jax.jit
def _factorize_rows(mean: Any, kernel: Any, noise_sd: Array, rows: PaddedData) -> Factorization:
    covariance = kernel(rows.inputs, rows.inputs) + noise_sd**2 * jnp.eye(len(rows.inputs))
    return factorize_covariance(covariance, rows.targets - mean(rows.inputs), rows.mask)


@jax.jit
def _predict_posterior(process: _FittedProcess, inputs: Array) -> Posterior:
    scaled_inputs = process.scaler.scale_inputs(inputs)
    other_inputs = jnp.concatenate([scaled_inputs[:1], process.training_inputs])
    posterior = compute_posterior(
        process.factorization,
        cross_covariance=process.kernel(scaled_inputs, other_inputs),
        prior_variance=jnp.diag(process.kernel(scaled_inputs, scaled_inputs)),
        prior_mean=process.mean(scaled_inputs),
        noise_sd=process.noise_sd,
    )
    return process.scaler.unscale_posterior(posterior)
