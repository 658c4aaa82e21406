"""Projected Adam with a fixed number of steps, for use inside compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Weights of the latest gradient in the moving averages: 1 - beta_1 and 1 - beta_2. They are far
# above Adam's defaults because a descent has only tens of steps.
_FIRST_MOMENT_WEIGHT = 0.5
_SECOND_MOMENT_WEIGHT = 0.2


class _AdamState(NamedTuple):
    position: Array
    first_moment: Array
    second_moment: Array


def minimize_in_box(
    compute_gradient: Callable[[Array], Array],
    start: Array,
    *,
    low: Any,
    high: Any,
    initial_step_size: Any,
    step_count: int,
) -> Array:
    """Minimize by Adam with a step size that decays linearly to zero, and return the position.

    There is no convergence test, so every call costs the same. `low`, `high` and
    `initial_step_size` must be broadcastable to `start`.
    """

    def apply_step(step_index: Array, state: _AdamState) -> _AdamState:
        position, first_moment, second_moment = state
        gradient = compute_gradient(position)
        # The moments start as plain means, which replaces Adam's bias correction.
        mean_weight = 1 / (step_index + 1)
        first_moment += (gradient - first_moment) * jnp.maximum(mean_weight, _FIRST_MOMENT_WEIGHT)
        second_moment += (gradient**2 - second_moment) * jnp.maximum(
            mean_weight, _SECOND_MOMENT_WEIGHT
        )
        step_size = initial_step_size * (1 - step_index / step_count)
        step = step_size * first_moment / jnp.sqrt(second_moment + 1e-20)
        return _AdamState(jnp.clip(position - step, low, high), first_moment, second_moment)

    initial_state = _AdamState(start, first_moment=0 * start, second_moment=0 * start)
    return jax.lax.fori_loop(0, step_count, apply_step, initial_state).position
