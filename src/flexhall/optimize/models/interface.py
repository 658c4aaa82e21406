"""The interface of every model: it is fitted to `TrainingData`, and predicts a `Posterior`."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from flexhall.utils.arrays import BoolArray, FloatArray

if TYPE_CHECKING:  # registering a model must not import JAX
    from flexhall.optimize.models.mean_network import MeanNetwork

MAX_TRAINING_ROWS = 256
INTERVAL_SIGMAS = 1.96  # half-width of a normal distribution's 95% interval

# A posterior measures changes from its first row, such as the incumbent or the current point.
REFERENCE_ROW = 0
NON_REFERENCE_ROWS = slice(1, None)


@dataclass(frozen=True)
class TrainingData:
    """The observations of one quantity, in at most 256 rows, the most important first.

    Attributes:
        targets: The quantity, shape (row_count,), with NaN where it is unknown. For cooling power
            it is the logarithm.
        unit: A large but plausible change in the target.
        network: A prior mean that was trained on the log. `network(inputs)` gives the target up to
            an additive constant, and is 0 everywhere if there is no log.
        is_limit: Whether the quantity is a constraint, as opposed to the objective.
        inputs: Shape (row_count, input_count): the setpoints, then the context variables.
        ages: A measure that grows with the time since each row, shape (row_count,). It is 0 for
            today, and about 1 after two months.
        logged: Whether each row comes from the log, as opposed to a trial, shape (row_count,).
        low: Lower end of each input's range, shape (input_count,).
        high: Upper end of each input's range, shape (input_count,).
        setpoints: Number of leading inputs that are setpoints (decision variables).
        effort: The share of its default training steps that a slow model should run.
        seed: A random seed derived from the setpoints of the rows, so that the same rows give the
            same model, and other rows give other random draws.
    """

    targets: FloatArray
    unit: float
    network: "MeanNetwork"
    is_limit: bool
    inputs: FloatArray
    ages: FloatArray
    logged: BoolArray
    low: FloatArray
    high: FloatArray
    setpoints: int
    effort: float

    @property
    def seed(self) -> int:
        return zlib.crc32(self.inputs[:, : self.setpoints].round(6).tobytes()) // 2


class Posterior(NamedTuple):
    """A model's prediction for each row of some inputs, in the units of its targets.

    Attributes:
        mean: Expected value.
        sd: Standard deviation of the true, noise-free value.
        noise_sd: Standard deviation of a measurement about the true value.
        change_sd: Standard deviation of the difference between the true value and that of the
            first row.
    """

    mean: Any
    sd: Any
    noise_sd: Any
    change_sd: Any

    def compute_upper_bound(self, sigmas: Any) -> Any:
        """Compute an upper confidence bound for a measurement.

        Args:
            sigmas: Number of standard deviations, noise included, to add to the mean.
        """
        return self.mean + sigmas * (self.sd**2 + self.noise_sd**2) ** 0.5


# A fitted model maps inputs of shape (row_count, input_count) to a posterior. It must be a
# `jax.tree_util.Partial`, so that compiled code takes its arrays as arguments, and is not
# recompiled for each fit.
Model: TypeAlias = Callable[[Any], Posterior]
ModelFitter: TypeAlias = Callable[[TrainingData], Model]
