"""Covariance functions. Each maps inputs of shapes (n, d) and (m, d) to an (n, m) matrix."""

import jax
import jax.numpy as jnp
from jax import Array

# The architecture and the prior of the infinitely wide network.
NETWORK_DEPTH = 3
WEIGHT_VARIANCE = 2.0
BIAS_VARIANCE = 0.1


def compute_infinite_width_kernel(x1: Array, x2: Array) -> Array:
    """Compute the kernel of an infinitely wide ReLU network, by the arc-cosine recursion.

    Lee et al. 2018, "Deep neural networks as Gaussian processes".
    """
    covariance = BIAS_VARIANCE + WEIGHT_VARIANCE * (x1 @ x2.T) / x1.shape[1]
    for depth in range(NETWORK_DEPTH):
        norms = jnp.outer(
            jnp.sqrt(compute_infinite_width_variance(x1, depth)),
            jnp.sqrt(compute_infinite_width_variance(x2, depth)),
        )
        arc_cosine = _compute_arc_cosine(covariance / norms)
        covariance = BIAS_VARIANCE + WEIGHT_VARIANCE / 2 * norms * arc_cosine
    return covariance


def compute_infinite_width_variance(x: Array, depth: int = NETWORK_DEPTH) -> Array:
    """Compute the diagonal of the infinite-width kernel after `depth` hidden layers."""
    variance = BIAS_VARIANCE + WEIGHT_VARIANCE * (x**2).mean(axis=1)
    for _ in range(depth):
        variance = BIAS_VARIANCE + WEIGHT_VARIANCE / 2 * variance
    return variance


@jax.custom_jvp
def _compute_arc_cosine(cosine: Array) -> Array:
    """Compute the first-order arc-cosine kernel of two unit vectors from their cosine."""
    cosine = jnp.clip(cosine, -1, 1)
    return (jnp.sqrt(1 - cosine**2) + jnp.arccos(-cosine) * cosine) / jnp.pi


@_compute_arc_cosine.defjvp
def _differentiate_arc_cosine(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Each term's derivative is infinite where two inputs coincide, although their sum is smooth.
    (cosine,) = primals
    derivative = jnp.arccos(-jnp.clip(cosine, -1, 1)) / jnp.pi
    return _compute_arc_cosine(cosine), derivative * tangents[0]


def compute_matern_kernel(x1: Array, x2: Array) -> Array:
    """Compute the Matern 5/2 kernel of inputs that are already divided by their lengthscales."""
    distance = jnp.sqrt(5 * _compute_squared_distances(x1, x2))
    return (1 + distance + distance**2 / 3) * jnp.exp(-distance)


def compute_rbf_kernel(x1: Array, x2: Array) -> Array:
    """Compute Eq. 7 of the DMKL paper, for inputs already divided by their lengthscales."""
    return jnp.exp(-_compute_squared_distances(x1, x2) / 2)


def _compute_squared_distances(x1: Array, x2: Array) -> Array:
    squared_distances = (x1**2).sum(axis=1)[:, None] + (x2**2).sum(axis=1) - 2 * x1 @ x2.T
    return jnp.maximum(squared_distances, 1e-30)  # the square root has no gradient at 0
