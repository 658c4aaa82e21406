import jax
import numpy as np

from flexhall.optimize.models.kernels import (
    NETWORK_DEPTH,
    compute_infinite_width_kernel,
    compute_matern_kernel,
)


def sample_network_covariance(inputs, rng, width=1000):
    """Return a random ReLU network's output covariance, conditional on its hidden layers."""
    activations = inputs
    for _ in range(NETWORK_DEPTH):
        input_width = activations.shape[1]
        weights = rng.normal(0, (2 / input_width) ** 0.5, (input_width, width))
        activations = np.maximum(activations @ weights + rng.normal(0, 0.1**0.5, width), 0)
    return 0.1 + 2 * activations @ activations.T / width


def test_infinite_width_kernel_matches_botorch(botorch):
    actual = jax.jit(compute_infinite_width_kernel)(botorch["queries"], botorch["seen"])
    np.testing.assert_allclose(actual, botorch["infinite_width"], rtol=1e-9)


def test_infinite_width_kernel_matches_wide_random_networks(botorch):
    inputs = botorch["queries"]
    rng = np.random.default_rng(0)
    samples = [sample_network_covariance(inputs, rng) for _ in range(24)]
    error = np.mean(samples, axis=0) - jax.jit(compute_infinite_width_kernel)(inputs, inputs)
    standard_error = np.std(samples, axis=0) / len(samples) ** 0.5
    assert (np.abs(error) < 4 * standard_error).all()


def test_kernel_gradient_matches_finite_difference_at_coincident_inputs(botorch):
    training_inputs = botorch["seen"]
    lengthscales = botorch["lengthscales"]

    @jax.jit
    def sum_covariances(inputs):
        deep = compute_infinite_width_kernel(inputs, training_inputs)
        matern = compute_matern_kernel(inputs / lengthscales, training_inputs / lengthscales)
        return (deep + matern).sum()

    point = training_inputs[:1]
    offset = np.array([1e-5, 0, 0])
    gradient = jax.jit(jax.grad(sum_covariances))(point)
    difference = sum_covariances(point + offset) - sum_covariances(point - offset)
    np.testing.assert_allclose(gradient[0, 0], difference / (2 * offset[0]), rtol=1e-3)
