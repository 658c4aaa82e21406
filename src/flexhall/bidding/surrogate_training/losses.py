"""Training losses. Each takes one example and returns one value for each of its bids."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from optax import huber_loss

from flexhall.bidding import paper_objective
from flexhall.bidding.surrogate.outputs import (
    LATENESS_INDICES,
    MEASURED,
    NOMINAL_SHARE_LIMIT,
    SHARE_OFFSET,
    Prediction,
)
from flexhall.bidding.surrogate_training.dataset import Example

LossFunction = Callable[[Prediction, Example], jax.Array]

_SITE_CONSTRAINT_WEIGHTS = 1, 1, 0.3  # for tracking, the backlog and time limits
_LATENESS_WEIGHT = 1.5
_MAE_WEIGHT = 0.05
_POWER_WEIGHT = 0.2
_POWER_RESIDUAL_SCALE = 20


def compute_default_loss(prediction: Prediction, example: Example) -> jax.Array:
    """Return the loss of the default preset, which covers every output of the network.

    The loss sums Huber losses on each constraint's log share, on the mean power and on the tracking
    error, and a squared error on the predicted absolute error of each log share.
    """
    type_mask = example.features.type_mask
    # The worst job type decides feasibility, so a site with more types gets a higher total weight.
    lateness_weights = _LATENESS_WEIGHT * type_mask / jnp.sqrt(type_mask.sum())
    constraint_weights = jnp.concat([jnp.array(_SITE_CONSTRAINT_WEIGHTS), lateness_weights])

    residuals = prediction.log_shares - example.log_shares
    mae_residuals = prediction.log_share_mae - jax.lax.stop_gradient(jnp.abs(residuals))
    boundary_weights = _compute_boundary_weights(prediction.log_shares, example.log_shares)
    losses = boundary_weights * huber_loss(residuals, delta=0.25) + _MAE_WEIGHT * mae_residuals**2
    constraint_loss = losses.mean(axis=-1) @ constraint_weights

    power_residuals = jnp.stack(
        [
            prediction.mean_power - example.mean_power,
            prediction.tracking_error - example.tracking_error,
        ]
    )
    power_loss = huber_loss(_POWER_RESIDUAL_SCALE * power_residuals, delta=0.2).sum(axis=0)
    return constraint_loss + _POWER_WEIGHT * power_loss


def compute_paper_loss(prediction: Prediction, example: Example) -> jax.Array:
    """Return the CONDOR paper's loss: the mean squared error of its three normalized costs.

    These are C_Power and C_Error per server, and C_QoS per job type. C_Power is P - R, which needs
    no prediction, so its error is 0. That paper has no upper bounds, so the network's bounds are
    also fitted to the measured shares.
    """
    type_mask = example.features.type_mask

    def compute_qos_cost(log_shares: jax.Array) -> jax.Array:
        late_share = jnp.exp(log_shares[:, LATENESS_INDICES]) - SHARE_OFFSET
        constraint_ratios = late_share / paper_objective.MAX_LATE_SHARE
        penalties = paper_objective.compute_softplus_penalty(constraint_ratios)
        return paper_objective.PENALTY_WEIGHT_USD * type_mask @ penalties / type_mask.sum()

    tracking_residual = prediction.tracking_error - example.tracking_error
    error_cost_residual = tracking_residual * example.level_unit_kw_per_server
    predicted_qos_cost = compute_qos_cost(prediction.log_shares)
    qos_cost_residual = predicted_qos_cost - compute_qos_cost(example.log_shares)[:, MEASURED, None]
    return (error_cost_residual**2 + (qos_cost_residual**2).mean(axis=-1)) / 3


def _compute_boundary_weights(predicted: jax.Array, target: jax.Array) -> jax.Array:
    """Return a lower weight where both log shares are far from the limit, on the same side."""
    log_limit = np.log(NOMINAL_SHARE_LIMIT + SHARE_OFFSET)
    offsets = jax.lax.stop_gradient(jnp.stack([predicted, target])) - log_limit
    distance = jnp.maximum(offsets.min(axis=0), 0) - jnp.minimum(offsets.max(axis=0), 0)
    return 0.25 + jnp.exp(-(distance**2))
