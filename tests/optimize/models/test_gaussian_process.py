import jax
import numpy as np
import pytest

from flexhall.optimize.models.gaussian_process import (
    compute_nll_gradient,
    compute_posterior,
    factorize_covariance,
)
from flexhall.optimize.models.kernels import (
    compute_infinite_width_kernel,
    compute_infinite_width_variance,
    compute_matern_kernel,
)
from flexhall.optimize.models.standardization import PaddedData

PADDING_ROW_COUNT = 4


@pytest.fixture
def rows(botorch):
    """BoTorch's training rows, padded with non-zero values that the mask must exclude."""
    return PaddedData(
        inputs=np.vstack([botorch["seen"], np.ones((PADDING_ROW_COUNT, 3))]),
        targets=np.append(botorch["targets"], np.full(PADDING_ROW_COUNT, 9)),
        mask=np.append(np.ones(len(botorch["seen"])), np.zeros(PADDING_ROW_COUNT)),
    )


def compute_kernel(x1, x2, lengthscales):
    matern = compute_matern_kernel(x1 / lengthscales, x2 / lengthscales)
    return compute_infinite_width_kernel(x1, x2) + matern


def compute_noisy_covariance(inputs, lengthscales, noise_sd):
    return compute_kernel(inputs, inputs, lengthscales) + noise_sd**2 * np.eye(len(inputs))


def test_posterior_matches_botorch(botorch, rows):
    queries = botorch["queries"]
    lengthscales = botorch["lengthscales"]

    @jax.jit
    def predict_queries():
        covariance = compute_noisy_covariance(rows.inputs, lengthscales, botorch["noise_sd"])
        other_inputs = np.vstack([queries[:1], rows.inputs])
        return compute_posterior(
            factorize_covariance(covariance, rows.targets, rows.mask),
            prior_mean=0,
            prior_variance=compute_infinite_width_variance(queries) + 1,
            cross_covariance=compute_kernel(queries, other_inputs, lengthscales),
            noise_sd=botorch["noise_sd"],
        )

    posterior = predict_queries()
    expected_variance = np.diag(botorch["covariance"])
    expected_change = expected_variance + expected_variance[0] - 2 * botorch["covariance"][0]
    np.testing.assert_allclose(posterior.mean, botorch["mean"], atol=1e-5)
    np.testing.assert_allclose(posterior.sd**2, expected_variance, atol=1e-5)
    np.testing.assert_allclose(posterior.change_sd**2, expected_change, atol=1e-5)


def test_nll_gradient_matches_botorch(botorch, rows):
    def compute_covariance(lengthscales):
        return compute_noisy_covariance(rows.inputs, lengthscales, botorch["noise_sd"])

    gradient = jax.jit(compute_nll_gradient, static_argnums=0)(
        compute_covariance, botorch["lengthscales"], rows.targets, rows.mask
    )
    np.testing.assert_allclose(gradient, botorch["lengthscale_gradient"], rtol=1e-4)
