"""The DMKL paper's neural baselines, which are retrained on the trials in every iteration.

The step counts are the DMKL paper's, times `TrainingData.effort`. It gives no layer widths for
the ensemble or the Bayesian network. Training is in float32, which is twice as fast as float64.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from flexhall.optimize.models.baselines.gaussian_processes import condition_process
from flexhall.optimize.models.gaussian_process import MIN_VARIANCE, compute_nll_gradient
from flexhall.optimize.models.interface import Model, Posterior, TrainingData
from flexhall.optimize.models.kernels import compute_rbf_kernel
from flexhall.optimize.models.mean_network import SCALED_INPUT_SPAN
from flexhall.optimize.models.standardization import PaddedData, Scaler, pad_data, standardised

# The weights and biases of each layer. In a stack of networks, the arrays have a leading axis.
Layers: TypeAlias = list[tuple[Any, Any]]

_ROW_BLOCK_SIZE = 32
_NOISE_SD = 0.1  # in standardized target units
_TRAINING_STEP_COUNT = 1000
_LEARNING_RATE = 0.003

_ENSEMBLE_WIDTHS = (32, 32, 32, 1)
_ENSEMBLE_SIZE = 10

_HMC_WIDTHS = (16, 16, 1)
_HMC_CHAIN_COUNT = 2
_HMC_PRETRAINING_STEP_COUNT = 200
_HMC_SAMPLES_PER_CHAIN = 500
_HMC_RETAINED_PER_CHAIN = 25
_HMC_STEP_SIZE = 0.002
_HMC_LEAPFROG_STEP_COUNT = 10

_DEEP_KERNEL_WIDTHS = (128, 128, 8, 1)
_DEEP_KERNEL_STEP_RATIO = 3  # steps on the marginal likelihood for each step of pre-training
_DEEP_KERNEL_LEARNING_RATE = 0.001
_DEEP_KERNEL_MIN_NOISE_SD = 0.05  # with less, the Cholesky factorization fails in float32


class _DeepKernelParameters(NamedTuple):
    feature_layers: Layers
    log2_scales: Any  # the kernel's variance, then the noise


def fit_deep_ensemble(data: TrainingData) -> Model:
    """Train ten networks from different initial weights (Lakshminarayanan et al. 2017)."""
    standardized = standardised(data)
    networks = _train_networks(
        _initialize_networks(data, _ENSEMBLE_WIDTHS, _ENSEMBLE_SIZE),
        round(_TRAINING_STEP_COUNT * data.effort),
        pad_data(standardized, _ROW_BLOCK_SIZE, np.float32),
    )
    return Partial(_predict_ensemble, standardized.scaler, networks)


def fit_bayesian_network(data: TrainingData) -> Model:
    """Sample a network's weights by Hamiltonian Monte Carlo (HMC), with a path length of 0.02."""
    standardized = standardised(data)
    rows = pad_data(standardized, _ROW_BLOCK_SIZE, np.float32)
    # Paths this short would not reach the posterior's mode from random weights.
    initial_networks = _train_networks(
        _initialize_networks(data, _HMC_WIDTHS, _HMC_CHAIN_COUNT), _HMC_PRETRAINING_STEP_COUNT, rows
    )
    thinning = max(round(_HMC_SAMPLES_PER_CHAIN * data.effort / _HMC_RETAINED_PER_CHAIN), 1)
    samples = _sample_networks(initial_networks, data.seed, thinning, rows)
    return Partial(_predict_ensemble, standardized.scaler, samples)


def fit_deep_kernel(data: TrainingData) -> Model:
    """Fit a Gaussian process with an RBF kernel on a network's features (Wilson et al. 2016).

    The network is pre-trained for 1,000 steps on the targets through a linear head, and then for
    3,000 steps on the marginal likelihood.
    """
    standardized = standardised(data)
    networks = _initialize_networks(data, _DEEP_KERNEL_WIDTHS, network_count=1)
    parameters = _train_deep_kernel(
        jax.tree.map(lambda stacked: stacked[0], networks),
        round(_TRAINING_STEP_COUNT * data.effort),
        pad_data(standardized, _ROW_BLOCK_SIZE, np.float32),
    )
    return condition_process(
        standardized,
        mean=Partial(_evaluate_zero_mean),
        kernel=Partial(_compute_deep_kernel, parameters),
        noise_sd=_compute_noise_sd(np.asarray(parameters.log2_scales)),
    )


def _initialize_networks(data: TrainingData, widths: tuple[int, ...], network_count: int) -> Layers:
    rng = np.random.default_rng(data.seed)
    layers = []
    for input_width, output_width in pairwise([len(data.low), *widths]):
        weights = rng.normal(0, input_width**-0.5, (network_count, input_width, output_width))
        biases = rng.normal(0, 0.3, (network_count, output_width))
        layers.append((weights, biases))
    return jax.tree.map(np.float32, layers)


def _apply_network(layers: Layers, inputs: Array) -> Array:
    *hidden_layers, (output_weights, output_biases) = layers
    activations = SCALED_INPUT_SPAN * inputs - SCALED_INPUT_SPAN / 2
    for weights, biases in hidden_layers:
        activations = jnp.tanh(activations @ weights + biases)
    return activations @ output_weights + output_biases


def _compute_squared_error(layers: Layers, rows: PaddedData) -> Array:
    return (_apply_network(layers, rows.inputs)[:, 0] - rows.targets) ** 2 @ rows.mask


def _run_adam(
    compute_gradient: Callable[[Any], Any], start: Any, learning_rate: float, step_count: Array
) -> Any:
    optimizer = optax.chain(optax.zero_nans(), optax.adam(learning_rate))

    def apply_step(_: Array, state: Any) -> Any:
        parameters, optimizer_state = state
        updates, optimizer_state = optimizer.update(compute_gradient(parameters), optimizer_state)
        return optax.apply_updates(parameters, updates), optimizer_state

    parameters, _ = jax.lax.fori_loop(0, step_count, apply_step, (start, optimizer.init(start)))
    return parameters


def _train_network(initial_layers: Layers, step_count: Array, rows: PaddedData) -> Layers:
    def compute_gradient(layers: Layers) -> Layers:
        return jax.grad(_compute_squared_error)(layers, rows)

    return _run_adam(compute_gradient, initial_layers, _LEARNING_RATE, step_count)


@jax.jit
def _train_networks(initial_networks: Layers, step_count: Array, rows: PaddedData) -> Layers:
    return jax.lax.map(lambda layers: _train_network(layers, step_count, rows), initial_networks)


@jax.jit
def _sample_networks(
    initial_networks: Layers, seed: Array, thinning: Array, rows: PaddedData
) -> Layers:
    """Run an HMC chain from each network, and stack one sample in every `thinning`."""

    def compute_log_density(layers: Layers) -> Array:
        prior_penalty = sum(
            len(weights) * (weights**2).sum() + (biases**2).sum() for weights, biases in layers
        )
        return -(_compute_squared_error(layers, rows) / _NOISE_SD**2 + prior_penalty) / 2

    parameter_count = sum(stacked[0].size for stacked in jax.tree.leaves(initial_networks))
    sampler = blackjax.hmc(
        compute_log_density,
        step_size=_HMC_STEP_SIZE,
        inverse_mass_matrix=jnp.ones(parameter_count, jnp.float32),
        num_integration_steps=_HMC_LEAPFROG_STEP_COUNT,
    )

    def draw_sample(chain_state: Any, key: Array) -> tuple[Any, Layers]:
        def apply_transition(step_index: Array, state: Any) -> Any:
            return sampler.step(jax.random.fold_in(key, step_index), state)[0]

        chain_state = jax.lax.fori_loop(0, thinning, apply_transition, chain_state)
        return chain_state, chain_state.position

    def run_chain(layers_and_key: tuple[Layers, Array]) -> Layers:
        layers, key = layers_and_key
        sample_keys = jax.random.split(key, _HMC_RETAINED_PER_CHAIN)
        _, samples = jax.lax.scan(draw_sample, sampler.init(layers), sample_keys)
        return samples

    chain_keys = jax.random.split(jax.random.key(seed), _HMC_CHAIN_COUNT)
    chains = jax.lax.map(run_chain, (initial_networks, chain_keys))
    return jax.tree.map(jnp.concatenate, chains)


@jax.jit
def _predict_ensemble(scaler: Scaler, networks: Layers, inputs: Array) -> Posterior:
    """Return the mean and the spread of the outputs of a stack of networks."""
    outputs = jax.vmap(_apply_network, (0, None))(networks, scaler.scale_inputs(inputs))[..., 0]
    sd = jnp.sqrt(outputs.var(axis=0) + MIN_VARIANCE)
    posterior = Posterior(
        mean=outputs.mean(axis=0),
        sd=sd,
        noise_sd=jnp.full_like(sd, _NOISE_SD),
        change_sd=jnp.sqrt((outputs - outputs[:, :1]).var(axis=0) + MIN_VARIANCE),
    )
    return scaler.unscale_posterior(posterior)


def _evaluate_zero_mean(inputs: Array) -> Array:
    return jnp.zeros(len(inputs))


def _compute_noise_sd(log2_scales: Any) -> Any:
    _, log2_noise_scale = log2_scales
    return _DEEP_KERNEL_MIN_NOISE_SD + _NOISE_SD * 2.0**log2_noise_scale


def _compute_deep_kernel(parameters: _DeepKernelParameters, x1: Array, x2: Array) -> Array:
    features1 = _apply_network(parameters.feature_layers, x1)
    features2 = features1 if x2 is x1 else _apply_network(parameters.feature_layers, x2)
    log2_variance, _ = parameters.log2_scales
    return 2.0**log2_variance * compute_rbf_kernel(features1, features2)


@jax.jit
def _train_deep_kernel(
    initial_layers: Layers, pretraining_step_count: Array, rows: PaddedData
) -> _DeepKernelParameters:
    def compute_covariance(parameters: _DeepKernelParameters) -> Array:
        signal = _compute_deep_kernel(parameters, rows.inputs, rows.inputs)
        return signal + _compute_noise_sd(parameters.log2_scales) ** 2 * jnp.diag(rows.mask)

    def compute_gradient(parameters: _DeepKernelParameters) -> _DeepKernelParameters:
        return compute_nll_gradient(compute_covariance, parameters, rows.targets, rows.mask)

    *feature_layers, _ = _train_network(initial_layers, pretraining_step_count, rows)
    return _run_adam(
        compute_gradient,
        _DeepKernelParameters(feature_layers, log2_scales=jnp.zeros(2, jnp.float32)),
        _DEEP_KERNEL_LEARNING_RATE,
        _DEEP_KERNEL_STEP_RATIO * pretraining_step_count,
    )
