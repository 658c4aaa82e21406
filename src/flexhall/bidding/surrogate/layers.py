"""The network's forward pass, written once for NumPy and JAX (`xp` is the array namespace).

Training and gradient descent run it in JAX. The default search needs only a few forward passes,
which NumPy completes in much less time than JAX takes to import. `network` declares the weights.

A set transformer (Lee et al. 2019) encodes the job types once for each site. Each bid then passes
through residual blocks in two streams: one vector for the site, and one for each job type. Job
types interact only through masked sums, so the output is equivariant to their order.

In shapes, B is the number of bids and T the padded number of job types.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from flexhall.bidding.search_space import RESERVE
from flexhall.bidding.surrogate.fluid_model import (
    compute_bid_features,
    compute_bid_type_features,
    compute_fluid_state,
    estimate_mean_power,
)
from flexhall.bidding.surrogate.outputs import (
    NOMINAL_SHARE_LIMIT,
    SHARE_OFFSET,
    SITE_CONSTRAINT_COUNT,
    Prediction,
)
from flexhall.bidding.surrogate.site_features import Array, SiteFeatures

Weights = Mapping[str, Array]  # by attribute path in `network.SurrogateNetwork`

ATTENTION_BLOCK_COUNT = 2
RESIDUAL_BLOCK_COUNT = 3
_ATTENTION_HEAD_COUNT = 4

# The outputs for one constraint: two log shares, then their two errors before the softplus.
OUTPUTS_PER_CONSTRAINT = 4
_LOG_SHARE_OUTPUTS = slice(0, 2)
_MAE_OUTPUTS = slice(2, None)

# The outputs of the site stream. The stream of each job type outputs its lateness constraint.
_MEAN_POWER_OUTPUT = 0
_TRACKING_ERROR_OUTPUT = 1
_SITE_CONSTRAINT_OUTPUTS = slice(2, None)
SITE_OUTPUT_COUNT = _SITE_CONSTRAINT_OUTPUTS.start + SITE_CONSTRAINT_COUNT * OUTPUTS_PER_CONSTRAINT


class SiteEncoding(NamedTuple):
    """The part of the forward pass that is the same for every bid."""

    site: Array  # (site_width,)
    types: Array  # (T, type_width)


def encode_site(weights: Weights, features: SiteFeatures) -> SiteEncoding:
    """Run the set transformer over the job types."""
    site = _apply_linear(weights, "embed_site", features.site_features)
    types = _apply_linear(weights, "embed_type", features.type_features)
    types = types + _apply_linear(weights, "site_to_types", _apply_silu(site))
    for index in range(ATTENTION_BLOCK_COUNT):
        block = f"attention.{index}"
        types = types + _apply_attention(weights, block, _normalize_rms(types), features)
        types = types + _apply_mlp(weights, f"{block}.feed_forward", _normalize_rms(types))
    site = site + _apply_linear(weights, "types_to_site", _pool_types(types, features))
    return SiteEncoding(site, types)


def predict_bid_results(
    weights: Weights, features: SiteFeatures, encoding: SiteEncoding, points: Array
) -> Prediction:
    """Predict the simulator's results for `points`, which are B rows from `pad_points`."""
    xp = points.__array_namespace__()
    fluid_state = compute_fluid_state(features, points)
    # With shape (B, 1, width), NumPy computes many small products instead of one that is large
    # enough to start the BLAS threads.
    bid_features = compute_bid_features(features, fluid_state)[:, None]
    site = encoding.site + _apply_linear(weights, "embed_bid", bid_features)
    bid_type_features = compute_bid_type_features(features, fluid_state)
    types = encoding.types + _apply_linear(weights, "embed_bid_type", bid_type_features)
    for index in range(RESIDUAL_BLOCK_COUNT):
        block = f"residual.{index}"
        site_input = xp.concat(
            [_normalize_rms(site), _pool_types(types, features)[:, None]], axis=-1
        )
        site = site + _apply_mlp(weights, f"{block}.site", site_input)
        conditioning = _apply_linear(weights, f"{block}.conditioning", _normalize_rms(site))
        types = types + _apply_mlp(weights, f"{block}.types", _normalize_rms(types), conditioning)

    site_outputs = _apply_linear(weights, "site_out", _normalize_rms(site))[:, 0]
    type_outputs = _apply_linear(weights, "type_out", _normalize_rms(types))
    fluid_mean_power = estimate_mean_power(features, fluid_state)
    return _decode_outputs(site_outputs, type_outputs, fluid_mean_power, points[:, RESERVE])


def _decode_outputs(
    site_outputs: Array, type_outputs: Array, fluid_mean_power: Array, reserve: Array
) -> Prediction:
    """Shift and scale the raw outputs of the two streams to the units of a `Prediction`."""
    xp = site_outputs.__array_namespace__()
    site_constraint_outputs = xp.reshape(
        site_outputs[:, _SITE_CONSTRAINT_OUTPUTS],
        (-1, SITE_CONSTRAINT_COUNT, OUTPUTS_PER_CONSTRAINT),
    )
    constraint_outputs = xp.concat([site_constraint_outputs, type_outputs], axis=1)

    # An output that a preset does not train stays at 0. With these offsets, such a site constraint
    # has a share of 0 and a small error.
    is_site_constraint = xp.arange(constraint_outputs.shape[1]) < SITE_CONSTRAINT_COUNT
    offsets = xp.where(is_site_constraint, math.log(SHARE_OFFSET), math.log(NOMINAL_SHARE_LIMIT))
    return Prediction(
        mean_power=fluid_mean_power + 0.1 * site_outputs[:, _MEAN_POWER_OUTPUT],
        tracking_error=0.1 * reserve * xp.exp(site_outputs[:, _TRACKING_ERROR_OUTPUT]),
        log_shares=constraint_outputs[..., _LOG_SHARE_OUTPUTS]
        + xp.astype(offsets, constraint_outputs.dtype)[:, None],
        log_share_mae=xp.logaddexp(0, constraint_outputs[..., _MAE_OUTPUTS] - 2),
    )


def run_network(weights: Weights, features: SiteFeatures, points: Array) -> Prediction:
    """Run the whole forward pass: `encode_site`, then `predict_bid_results`."""
    return predict_bid_results(weights, features, encode_site(weights, features), points)


def _apply_attention(weights: Weights, name: str, types: Array, features: SiteFeatures) -> Array:
    """Apply multi-head self-attention, with keys weighted by load share and padding masked."""
    xp = types.__array_namespace__()
    type_count = len(types)
    projections = _apply_linear(weights, f"{name}.qkv_projection", types)
    projections = xp.reshape(projections, (type_count, 3, _ATTENTION_HEAD_COUNT, -1))
    query, key, value = xp.permute_dims(projections, (1, 2, 0, 3))
    scores = query @ key.mT / math.sqrt(key.shape[-1])
    scores = xp.where(features.type_mask > 0, scores, -1e9)
    attention = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True)) * features.load_share
    head_outputs = attention @ value / xp.sum(attention, axis=-1, keepdims=True)
    concatenated = xp.reshape(xp.permute_dims(head_outputs, (1, 0, 2)), (type_count, -1))
    return _apply_linear(weights, f"{name}.output_projection", concatenated)


def _pool_types(types: Array, features: SiteFeatures) -> Array:
    return features.load_share @ _apply_silu(types)


def _apply_mlp(weights: Weights, name: str, inputs: Array, conditioning: Array = 0) -> Array:
    """Apply a two-layer perceptron, adding `conditioning` before the activation."""
    hidden = _apply_silu(_apply_linear(weights, f"{name}.hidden_layer", inputs) + conditioning)
    return _apply_linear(weights, f"{name}.output_layer", hidden)


def _apply_linear(weights: Weights, name: str, inputs: Array) -> Array:
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _normalize_rms(inputs: Array) -> Array:
    return inputs * ((inputs * inputs).mean(axis=-1, keepdims=True) + 0.1) ** -0.5


def _apply_silu(inputs: Array) -> Array:
    """Return x * sigmoid(x), in terms of tanh, which both array libraries have."""
    half = inputs / 2
    return half + half * inputs.__array_namespace__().tanh(half)
