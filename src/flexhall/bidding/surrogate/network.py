"""The network's weights as Equinox modules, for training. `layers` has the forward pass.

Checkpoints store the weights by leaf index, so the order of the fields must not change. `model`
maps the field names to the names in model files.
"""

from collections.abc import Iterator

import equinox as eqx
import jax
from equinox.nn import Linear

from flexhall.bidding.surrogate import layers
from flexhall.bidding.surrogate.fluid_model import BID_FEATURE_COUNT, BID_TYPE_FEATURE_COUNT
from flexhall.bidding.surrogate.outputs import Prediction
from flexhall.bidding.surrogate.site_features import (
    SITE_FEATURE_COUNT,
    TYPE_FEATURE_COUNT,
    SiteFeatures,
)

RandomKeys = Iterator[jax.Array]

_MAX_LAYER_COUNT = 64


class MLP(eqx.Module):
    hidden_layer: Linear
    output_layer: Linear

    def __init__(
        self, input_width: int, hidden_width: int, output_width: int, keys: RandomKeys
    ) -> None:
        self.hidden_layer = Linear(input_width, hidden_width, key=next(keys))
        self.output_layer = Linear(hidden_width, output_width, key=next(keys))


class AttentionBlock(eqx.Module):
    qkv_projection: Linear
    output_projection: Linear
    feed_forward: MLP

    def __init__(self, width: int, keys: RandomKeys) -> None:
        self.qkv_projection = Linear(width, 3 * width, key=next(keys))
        self.output_projection = Linear(width, width, key=next(keys))
        self.feed_forward = MLP(width, 2 * width, width, keys)


class ResidualBlock(eqx.Module):
    site: MLP
    conditioning: Linear  # from the site stream to the hidden layer of `types`
    types: MLP

    def __init__(self, site_width: int, type_width: int, keys: RandomKeys) -> None:
        self.site = MLP(site_width + type_width, site_width, site_width, keys)
        self.conditioning = Linear(site_width, type_width, key=next(keys))
        self.types = MLP(type_width, type_width, type_width, keys)


class SurrogateNetwork(eqx.Module):
    """The whole network, with random weights from `seed` and output layers of zeros."""

    embed_site: Linear
    embed_type: Linear
    site_to_types: Linear
    attention: list[AttentionBlock]
    types_to_site: Linear
    embed_bid: Linear
    embed_bid_type: Linear
    residual: list[ResidualBlock]
    site_out: Linear
    type_out: Linear

    def __init__(self, seed: int, site_width: int = 96, type_width: int = 48) -> None:
        keys = iter(jax.random.split(jax.random.key(seed), _MAX_LAYER_COUNT))
        self.embed_site = Linear(SITE_FEATURE_COUNT, site_width, key=next(keys))
        self.embed_type = Linear(TYPE_FEATURE_COUNT, type_width, key=next(keys))
        self.site_to_types = Linear(site_width, type_width, key=next(keys))
        self.attention = [
            AttentionBlock(type_width, keys) for _ in range(layers.ATTENTION_BLOCK_COUNT)
        ]
        self.types_to_site = Linear(type_width, site_width, key=next(keys))
        self.embed_bid = Linear(BID_FEATURE_COUNT, site_width, key=next(keys))
        self.embed_bid_type = Linear(BID_TYPE_FEATURE_COUNT, type_width, key=next(keys))
        self.residual = [
            ResidualBlock(site_width, type_width, keys) for _ in range(layers.RESIDUAL_BLOCK_COUNT)
        ]
        self.site_out = _create_zero_linear(site_width, layers.SITE_OUTPUT_COUNT, keys)
        self.type_out = _create_zero_linear(type_width, layers.OUTPUTS_PER_CONSTRAINT, keys)

    def __call__(self, features: SiteFeatures, points: jax.Array) -> Prediction:
        return layers.run_network(self.get_weights(), features, points)

    def get_weights(self) -> dict[str, jax.Array]:
        """Return the weights by attribute path, such as `attention.0.qkv_projection.bias`."""
        return {
            jax.tree_util.keystr(path, simple=True, separator="."): leaf
            for path, leaf in jax.tree.leaves_with_path(self)
        }


def build_network(weights: layers.Weights) -> SurrogateNetwork:
    """Build a network with these weights; the inverse of `SurrogateNetwork.get_weights`."""
    template = eqx.filter_eval_shape(
        SurrogateNetwork,
        seed=0,
        site_width=len(weights["embed_site.bias"]),
        type_width=len(weights["embed_type.bias"]),
    )
    leaves = [jax.numpy.asarray(weights[name]) for name in template.get_weights()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _create_zero_linear(input_width: int, output_width: int, keys: RandomKeys) -> Linear:
    return jax.tree.map(jax.numpy.zeros_like, Linear(input_width, output_width, key=next(keys)))
