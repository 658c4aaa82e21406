"""DMKL's prior mean: a small neural network that is trained on the log and then frozen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray
from flexhall.utils.datetimes import DAY_S

SCALED_INPUT_SPAN = 3.4  # a range maps to +-1.7, over which a uniform input has a variance near 1

_HIDDEN_WIDTH = 32
_MIN_TRAINING_ROWS = 50
_STEP_COUNT = 2000
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1  # the loss uses this value divided by the number of rows
_WINDOW_S = 30 * DAY_S
_WINDOWS_PER_BATCH = 8
_ROWS_PER_WINDOW = 16
_CENTERING_BATCH_COUNT = 16  # batches over which the mean output is estimated


class MeanNetwork(NamedTuple):
    """A network of two tanh layers, both of which feed the linear output layer.

    It works in the original units: the scaling of the inputs is folded into the first layer, and
    that of the target into the output layer.
    """

    first_weights: Any
    first_bias: Any
    second_weights: Any
    second_bias: Any
    output_weights: Any
    output_bias: Any

    def __call__(self, inputs: Any, array_module: Any = jnp) -> Any:
        """Map inputs of shape (..., input_count) to outputs of shape (...), in JAX or NumPy."""
        first_hidden = array_module.tanh(inputs @ self.first_weights + self.first_bias)
        second_hidden = array_module.tanh(first_hidden @ self.second_weights + self.second_bias)
        features = array_module.concatenate([first_hidden, second_hidden], -1)
        return features @ self.output_weights + self.output_bias

    @property
    def is_input_used(self) -> BoolArray:
        """Whether the output depends on each input."""
        return self.first_weights.any(axis=1)


def create_zero_network(input_count: int) -> MeanNetwork:
    """Create the network whose output is 0 everywhere."""
    return MeanNetwork(
        first_weights=np.zeros((input_count, _HIDDEN_WIDTH)),
        first_bias=np.zeros(_HIDDEN_WIDTH),
        second_weights=np.zeros((_HIDDEN_WIDTH, _HIDDEN_WIDTH)),
        second_bias=np.zeros(_HIDDEN_WIDTH),
        output_weights=np.zeros(2 * _HIDDEN_WIDTH),
        output_bias=np.zeros(()),
    )


def train_mean_network(
    times_s: FloatArray,
    inputs: FloatArray,
    targets: FloatArray,
    input_spans: FloatArray,
    seed: int = 0,
) -> MeanNetwork:
    """Train a network on the differences between targets that lie within a month of each other.

    A shift from month to month may be due to the season or to fouling, and would otherwise be
    attributed to any setpoint that moved with them.

    Args:
        times_s: Time of each row in ascending order, shape (row_count,).
        inputs: Shape (row_count, input_count).
        targets: Shape (row_count,), with NaN where unknown.
        input_spans: Width of each input's range, or infinity to exclude that input.

    Returns:
        A network whose output averages 0 over the rows. It is the zero network if the targets are
        too few or constant.
    """
    has_target = np.isfinite(targets)
    times_s = times_s[has_target]
    inputs = inputs[has_target]
    targets = targets[has_target]
    if len(targets) < _MIN_TRAINING_ROWS or np.ptp(targets) == 0:
        return create_zero_network(inputs.shape[1])

    input_mean = inputs.mean(axis=0)
    input_gain = SCALED_INPUT_SPAN / input_spans
    target_sd = targets.std()
    scaled_inputs = ((inputs - input_mean) * input_gain).astype(np.float32)
    scaled_targets = ((targets - targets.mean()) / target_sd).astype(np.float32)

    rng = np.random.default_rng(seed)
    batch_indices = _sample_batch_indices(times_s, rng)
    network = _minimize_loss(
        _initialize_network(inputs.shape[1], rng),
        scaled_inputs[batch_indices],
        scaled_targets[batch_indices],
        np.float32(_WEIGHT_DECAY / len(targets)),
    )
    network = jax.tree.map(lambda weights: np.asarray(weights, float), network)

    first_weights = network.first_weights * input_gain[:, None]
    mean_output = network(scaled_inputs[batch_indices[:_CENTERING_BATCH_COUNT]], np).mean()
    return network._replace(
        first_weights=first_weights,
        first_bias=network.first_bias - input_mean @ first_weights,
        output_weights=network.output_weights * target_sd,
        output_bias=-mean_output * target_sd,
    )


def _initialize_network(input_count: int, rng: np.random.Generator) -> MeanNetwork:
    network = create_zero_network(input_count)._replace(
        first_weights=rng.normal(0, 0.1, (input_count, _HIDDEN_WIDTH)),
        first_bias=rng.normal(0, 0.5, _HIDDEN_WIDTH),
        second_weights=rng.normal(0, _HIDDEN_WIDTH**-0.5, (_HIDDEN_WIDTH, _HIDDEN_WIDTH)),
    )
    return jax.tree.map(np.float32, network)


def _sample_batch_indices(times_s: FloatArray, rng: np.random.Generator) -> IndexArray:
    """Draw row indices of shape (step, window, row). Each window's rows lie within one month."""
    midpoints_s = rng.choice(times_s, (_STEP_COUNT, _WINDOWS_PER_BATCH, 1))
    start_indices = np.searchsorted(times_s, midpoints_s - _WINDOW_S / 2)
    end_indices = np.searchsorted(times_s, midpoints_s + _WINDOW_S / 2)
    return rng.integers(
        start_indices, end_indices, (_STEP_COUNT, _WINDOWS_PER_BATCH, _ROWS_PER_WINDOW)
    )


@jax.jit
def _minimize_loss(
    initial_network: MeanNetwork, input_batches: Array, target_batches: Array, weight_decay: Array
) -> MeanNetwork:
    import optax  # only training needs it, and it would slow the start of `cooling suggest`

    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEP_COUNT))

    def compute_loss(network: MeanNetwork, inputs: Array, targets: Array) -> Array:
        layers = (network.first_weights, network.second_weights, network.output_weights)
        squared_norm = sum((weights**2).sum() for weights in layers)
        # Unlike the mean squared error, the variance ignores each window's offset.
        return (network(inputs) - targets).var(axis=-1).mean() + weight_decay * squared_norm

    def apply_step(state: Any, batch: tuple[Array, Array]) -> tuple[Any, None]:
        network, optimizer_state = state
        gradient = jax.grad(compute_loss)(network, *batch)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(network, updates), optimizer_state), None

    initial_state = (initial_network, optimizer.init(initial_network))
    (network, _), _ = jax.lax.scan(apply_step, initial_state, (input_batches, target_batches))
    return network
