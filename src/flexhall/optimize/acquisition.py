"""Acquisition functions, which score a candidate by its predicted improvement on the incumbent.

Each takes `improvement`, the incumbent's posterior mean minus the candidate's, and `sd`, the
posterior standard deviation of that difference. A higher value is better.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from flexhall.utils.arrays import FloatArray

_TAIL_Z_SCORE = -6  # below this, expected improvement comes from the continued fraction
_CONTINUED_FRACTION_DEPTH = 12


def compute_log_expected_improvement(improvement: Any, sd: Any) -> Array:
    """Compute LogEI, the logarithm of Eq. 8 of the DMKL paper.

    For a very negative z-score, expected improvement underflows and its gradient vanishes (Ament et
    al. 2023), so there it is computed from Laplace's continued fraction for the normal tail.
    """
    z_score = improvement / sd

    central_z = jnp.maximum(z_score, _TAIL_Z_SCORE)
    density = jnp.exp(-(central_z**2) / 2) / jnp.sqrt(2 * jnp.pi)
    central_value = jnp.log(density + central_z * erfc(-central_z / jnp.sqrt(2)) / 2)

    tail_z = -jnp.minimum(z_score, _TAIL_Z_SCORE)

    def add_fraction_level(level: Array, remainder: Array) -> Array:
        return (_CONTINUED_FRACTION_DEPTH - level) / (tail_z + remainder)

    fraction = jax.lax.fori_loop(0, _CONTINUED_FRACTION_DEPTH, add_fraction_level, 0 * tail_z)
    tail_value = jnp.log(fraction / (tail_z + fraction)) - tail_z**2 / 2 - jnp.log(2 * jnp.pi) / 2

    return jnp.log(sd) + jnp.where(z_score > _TAIL_Z_SCORE, central_value, tail_value)


def compute_upper_confidence_bound(improvement: Any, sd: Any, kappa: float = 1) -> Array:
    """Compute UCB, Eq. 10 of the DMKL paper, with `kappa` standard deviations of optimism.

    The result is in percent, so that it trades off against a constraint penalty as LogEI does.
    """
    return 100 * (improvement + kappa * sd)


ACQUISITION_FUNCTIONS: dict[str, Callable[[Any, Any], Array]] = {
    "logei": compute_log_expected_improvement,
    "ucb": compute_upper_confidence_bound,
    "paper-ucb": partial(compute_upper_confidence_bound, kappa=0.2),
}
_COMPILED_FUNCTIONS = {name: jax.jit(function) for name, function in ACQUISITION_FUNCTIONS.items()}


def evaluate_acquisition(acquisition: str, improvement: FloatArray, sd: FloatArray) -> FloatArray:
    """Apply the compiled acquisition function of that name to NumPy arrays."""
    return np.asarray(_COMPILED_FUNCTIONS[acquisition](improvement, sd))
