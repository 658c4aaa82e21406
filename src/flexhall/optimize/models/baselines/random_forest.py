"""A Gaussian process whose prior mean is a random forest that is fitted to the same trials."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from sklearn.ensemble import RandomForestRegressor

from flexhall.optimize.models.baselines.gaussian_processes import with_mean
from flexhall.optimize.models.interface import Model, TrainingData
from flexhall.optimize.models.standardization import standardised
from flexhall.utils.arrays import FloatArray

_TREE_COUNT = 30
_MAX_DEPTH = 7
_MAX_NODES = 2 ** (_MAX_DEPTH + 1)
_NODE_FIELDS = ("feature_index", "threshold", "left_child", "right_child", "value")


def fit_forest_mean_gp(data: TrainingData) -> Model:
    standardized = standardised(data)
    forest = fit_random_forest(standardized.inputs, standardized.targets, data.seed)
    return with_mean(standardized, forest)


def fit_random_forest(inputs: FloatArray, targets: FloatArray, seed: int) -> Partial:
    """Fit a forest with scikit-learn, and return its prediction function in JAX."""
    forest = RandomForestRegressor(_TREE_COUNT, max_depth=_MAX_DEPTH, random_state=seed)
    forest.fit(inputs, targets)
    node_tables = np.zeros((_TREE_COUNT, _MAX_NODES, len(_NODE_FIELDS)))
    for node_table, estimator in zip(node_tables, forest.estimators_, strict=True):
        tree = estimator.tree_
        node_indices = np.arange(tree.node_count)
        # A leaf is its own child, so that every traversal can take the same number of steps.
        is_leaf = tree.children_left < 0
        children = np.where(is_leaf, node_indices, [tree.children_left, tree.children_right])
        node_table[node_indices] = np.column_stack(
            [tree.feature.clip(0), tree.threshold, *children, tree.value[:, 0, 0]]
        )
    return Partial(_predict_forest, node_tables)


def _predict_forest(node_tables: Array, inputs: Array) -> Array:
    return jax.vmap(_predict_tree, (0, None))(node_tables, inputs).mean(axis=0)


def _predict_tree(node_table: Array, inputs: Array) -> Array:
    def select_children(_: Array, node_indices: Array) -> Array:
        feature_index, threshold, left_child, right_child, _ = node_table[node_indices].T
        is_left = inputs[jnp.arange(len(inputs)), feature_index.astype(int)] <= threshold
        return jnp.where(is_left, left_child, right_child).astype(int)

    root_indices = jnp.zeros(len(inputs), int)
    leaf_indices = jax.lax.fori_loop(0, _MAX_DEPTH, select_children, root_indices)
    return node_table[leaf_indices, _NODE_FIELDS.index("value")]
