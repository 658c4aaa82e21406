"""Group jobs into a few types that a scheduler can distinguish when they are submitted.

A multi-output regression tree, grown best first, splits on partition, node count and time limit. It
minimizes the weighted variance of those attributes and of the run time within each type. Half of a
job's weight is its share of the node-hours, and the other half is uniform.
"""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

# Any of the site file's `partitions`, `up_to_nodes` and `up_to_limit_s`.
TypeRules: TypeAlias = dict[str, Any]

MAX_TYPE_COUNT = 8
MIN_JOBS_PER_TYPE = 10
MIN_GAIN_SHARE = 0.01  # a split must remove this share of the total variance
GAIN_TOLERANCE = 1e-9
PARTITION_INDICATOR_SCALE = 2.0
THRESHOLD_RULE_KEYS = {"nodes": "up_to_nodes", "limit_s": "up_to_limit_s"}


@dataclass(frozen=True)
class _Leaf:
    """A node of the tree that has not been split.

    Attributes:
        sums: Sufficient statistics, indexed by `partition`, `nodes` and `limit_s`: the `job_count`,
            the `weight`, and the weighted sum of each centered target.
        rules: The rules that select its jobs from those that no earlier leaf has taken.
    """

    sums: pd.DataFrame
    rules: TypeRules = field(default_factory=dict)


@dataclass(frozen=True)
class _Split:
    gain: float = 0.0  # the reduction in weighted variance
    children: tuple[_Leaf, ...] = ()


def fit_type_rules(jobs: pd.DataFrame) -> list[TypeRules]:
    """Return the rules of each job type. A job has the first type whose rules it satisfies."""
    node_seconds = jobs["nodes"] * jobs["run_s"]
    weights = (node_seconds / node_seconds.sum() + 1 / len(jobs)) / 2
    limit_s = jobs["limit_s"].fillna(np.inf)
    targets = _build_centered_targets(jobs, limit_s, weights)
    min_gain = MIN_GAIN_SHARE * (weights @ targets**2).sum() + GAIN_TOLERANCE

    statistics = targets.mul(weights, axis=0).assign(job_count=1, weight=weights)
    root = _Leaf(statistics.groupby([jobs["partition"], jobs["nodes"], limit_s]).sum())
    leaves = [root]
    splits = [_find_best_split(root)]
    while len(leaves) < MAX_TYPE_COUNT:
        best_index = max(range(len(splits)), key=lambda index: splits[index].gain)
        best_split = splits[best_index]
        if best_split.gain <= min_gain:
            break
        leaves[best_index : best_index + 1] = best_split.children
        splits[best_index : best_index + 1] = map(_find_best_split, best_split.children)
    return [leaf.rules for leaf in leaves]


def _build_centered_targets(
    jobs: pd.DataFrame, limit_s: pd.Series, weights: pd.Series
) -> pd.DataFrame:
    """Return log(nodes), log(run_s), log(limit_s) and indicators of the largest partitions."""
    targets = {
        "log_nodes": np.log(jobs["nodes"]),
        "log_run_s": np.log(jobs["run_s"]),
        "log_limit_s": np.log(limit_s.clip(upper=2 * jobs["run_s"].max())),
    }
    largest_partitions = weights.groupby(jobs["partition"]).sum().nlargest(MAX_TYPE_COUNT).index
    for index, partition in enumerate(largest_partitions):
        targets[f"partition_{index}"] = PARTITION_INDICATOR_SCALE * (jobs["partition"] == partition)
    return pd.DataFrame(targets).apply(lambda target: target - weights @ target)


def _find_best_split(leaf: _Leaf) -> _Split:
    """Search the splits on one partition, a maximum node count and a maximum time limit."""
    total_sums = leaf.sums.sum()
    parent_variance = _compute_explained_variance(total_sums.to_frame().T).item()
    max_job_count = total_sums["job_count"] - MIN_JOBS_PER_TYPE
    best_split = _Split()
    for attribute in ("partition", *THRESHOLD_RULE_KEYS):
        # Each row describes the first child of one candidate split.
        child_sums = leaf.sums.groupby(level=attribute).sum()
        if attribute in THRESHOLD_RULE_KEYS:
            child_sums = child_sums.cumsum()
        child_sums = child_sums[child_sums["job_count"].between(MIN_JOBS_PER_TYPE, max_job_count)]
        gains = (
            _compute_explained_variance(child_sums)
            + _compute_explained_variance(total_sums - child_sums)
            - parent_variance
        )
        if len(gains) and gains.max() > best_split.gain:
            best_split = _Split(gains.max(), _split_leaf(leaf, attribute, gains.idxmax()))
    return best_split


def _compute_explained_variance(sums: pd.DataFrame) -> pd.Series:
    """For each group of jobs, return its weight times its squared mean, summed over the targets."""
    return (sums.drop(columns=["job_count", "weight"]) ** 2).sum(axis=1) / sums["weight"]


def _split_leaf(leaf: _Leaf, attribute: str, value: Any) -> tuple[_Leaf, _Leaf]:
    """Split `leaf` at `value`. Rules apply in order, so only the first child gets a new rule."""
    attribute_values = leaf.sums.index.get_level_values(attribute)
    rule: TypeRules
    if attribute in THRESHOLD_RULE_KEYS:
        is_match = attribute_values <= value
        rule = {THRESHOLD_RULE_KEYS[attribute]: float(value)}
    else:
        is_match = attribute_values == value
        rule = {"partitions": [value]}
    return _Leaf(leaf.sums[is_match], leaf.rules | rule), _Leaf(leaf.sums[~is_match], leaf.rules)
