"""The hyperparameters of the DMKL kernel, and their priors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from flexhall.utils.arrays import FloatArray

LOG_PRIOR_SD = 0.75  # the prior standard deviation of each hyperparameter's logarithm


class Hyperparameters(NamedTuple):
    """The kernel's lengthscales, in scaled inputs, and its standard deviations, in scaled targets.

    Attributes:
        deep: Amplitude of the infinite-width term.
        matern: Amplitude of the Matern term.
        shift: Size of the step between the log and the trials.
        drift: Size of the random walk over about two months.
        noise: Measurement noise.
        lengthscales: The Matern term's lengthscale for each input or, in a prior, one for all.
    """

    deep: Any
    matern: Any
    shift: Any
    drift: Any
    noise: Any
    lengthscales: Any

    def to_log_vector(self, input_count: int, amplitude_factor: float = 1) -> FloatArray:
        """Flatten a prior's values to their logarithms, with both amplitudes scaled by a factor."""
        amplitudes = [amplitude_factor * self.deep, amplitude_factor * self.matern]
        lengthscales = [self.lengthscales] * input_count
        return np.log([*amplitudes, self.shift, self.drift, self.noise, *lengthscales])

    @classmethod
    def from_log_vector(cls, log_vector: Array) -> "Hyperparameters":
        values = jnp.exp(log_vector)
        deep, matern, shift, drift, noise = values[:5]
        return cls(deep, matern, shift, drift, noise, lengthscales=values[5:])


@dataclass(frozen=True)
class Prior:
    """A truncated log-normal prior for each hyperparameter, and two assumptions about setpoints.

    Attributes:
        median: Median of each hyperparameter.
        low: Lower bounds. Without them, a few rows with little variation would fit any kernel.
        high: Upper bounds.
        curvature: Coefficient of a quadratic prior mean in each setpoint that the network has not
            learned. Power tends to rise toward the ends of such a range.
        residual_uncertainty: The share of a setpoint's prior standard deviation that remains once
            the network has learned its effect.
    """

    median: Hyperparameters
    low: Hyperparameters
    high: Hyperparameters
    curvature: float
    residual_uncertainty: float


OBJECTIVE_PRIOR = Prior(
    median=Hyperparameters(deep=1.5, matern=4, shift=0.3, drift=0.1, noise=0.15, lengthscales=4),
    low=Hyperparameters(deep=0.8, matern=2, shift=0.1, drift=0.01, noise=0.01, lengthscales=0.5),
    high=Hyperparameters(deep=30, matern=30, shift=10, drift=10, noise=10, lengthscales=30),
    curvature=0.07,
    residual_uncertainty=0.35,
)

# A constrained quantity turns sharply where a valve is fully open, so its model must never become
# too smooth.
CONSTRAINT_PRIOR = Prior(
    median=Hyperparameters(deep=0.7, matern=1, shift=0.1, drift=0.05, noise=0.06, lengthscales=2.5),
    low=Hyperparameters(deep=0.5, matern=0.8, shift=0.05, drift=0.02, noise=0.02, lengthscales=0.3),
    high=Hyperparameters(deep=30, matern=30, shift=10, drift=10, noise=10, lengthscales=5),
    curvature=0,
    residual_uncertainty=1,
)
