"""Gaussian-process regression for any kernel (Rasmussen and Williams 2006, chapters 2 and 5).

The training arrays are padded to a fixed `row_count`, so that they compile once. `mask` is 1 for an
observed row and 0 for padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from flexhall.optimize.models.interface import REFERENCE_ROW, Posterior

MIN_VARIANCE = 1e-10


class Factorization(NamedTuple):
    """The factorization of the training rows' covariance, L @ L.T."""

    inverse_cholesky: Array  # the inverse of L, with zeros for padding
    whitened_residuals: Array  # `inverse_cholesky @ residuals`


def factorize_covariance(covariance: Array, residuals: Array, mask: Array) -> Factorization:
    """Condition the process on the training rows.

    `covariance` includes the noise, and `residuals` are the targets minus the prior mean.
    """
    cholesky = jnp.linalg.cholesky(covariance * jnp.outer(mask, mask) + jnp.diag(1 - mask))
    inverse_cholesky = solve_triangular(cholesky, jnp.diag(mask), lower=True)
    return Factorization(inverse_cholesky, inverse_cholesky @ residuals)


def compute_posterior(
    factorization: Factorization,
    *,
    prior_mean: Array,
    prior_variance: Array,
    cross_covariance: Array,
    noise_sd: Array,
) -> Posterior:
    """Compute the posterior at some query points, by Eqs. 5 and 6 of the DMKL paper.

    Args:
        prior_mean: Shape (query_count,).
        prior_variance: Shape (query_count,).
        cross_covariance: Prior covariance of each query point with the first query point, and then
            with each training row, shape (query_count, 1 + row_count).
    """
    reference_covariance = cross_covariance[:, 0]
    training_covariance = cross_covariance[:, 1:]
    whitened_cross = training_covariance @ factorization.inverse_cholesky.T
    variance = prior_variance - (whitened_cross**2).sum(axis=1)
    reference_covariance = reference_covariance - whitened_cross @ whitened_cross[REFERENCE_ROW]
    change_variance = variance + variance[REFERENCE_ROW] - 2 * reference_covariance
    sd = jnp.sqrt(jnp.maximum(variance, MIN_VARIANCE))
    return Posterior(
        mean=prior_mean + whitened_cross @ factorization.whitened_residuals,
        sd=sd,
        noise_sd=jnp.full_like(sd, noise_sd),
        change_sd=jnp.sqrt(jnp.maximum(change_variance, MIN_VARIANCE)),
    )


def compute_nll_gradient(
    compute_covariance: Callable[[Any], Array], hyperparameters: Any, residuals: Array, mask: Array
) -> Any:
    """Compute the gradient of the negative log marginal likelihood (NLL).

    Its gradient in the covariance K is (K^-1 - alpha alpha^T) / 2, with alpha = K^-1 residuals.
    Pulling that back through the kernel avoids differentiating the Cholesky factorization.

    Args:
        compute_covariance: Maps `hyperparameters` to the rows' covariance, noise included.
        hyperparameters: The array or pytree in which to differentiate.
        residuals: The targets minus the prior mean, shape (row_count,).

    Returns:
        The gradient, with the structure of `hyperparameters`.
    """
    covariance, pull_back = jax.vjp(compute_covariance, hyperparameters)
    inverse_cholesky, whitened_residuals = factorize_covariance(covariance, residuals, mask)
    alpha = whitened_residuals @ inverse_cholesky
    (gradient,) = pull_back((inverse_cholesky.T @ inverse_cholesky - jnp.outer(alpha, alpha)) / 2)
    return gradient
