"""Evaluate a model on job mixes that are not in its training set."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from flexhall.bidding.search_space import RESERVE
from flexhall.bidding.surrogate import layers
from flexhall.bidding.surrogate.model import Model, resolve_model
from flexhall.bidding.surrogate.outputs import (
    LATENESS_INDICES,
    MEASURED,
    NOMINAL_SHARE_LIMIT,
    SHARE_OFFSET,
    SITE_CONSTRAINT_COUNT,
    TRACKING_INDEX,
    compute_expected_ratios,
)
from flexhall.bidding.surrogate.site_features import Array
from flexhall.bidding.surrogate_training.dataset import Dataset, Example, load_datasets
from flexhall.bidding.surrogate_training.shards import Directories
from flexhall.errors import InputError
from flexhall.utils.files import PathLike
from flexhall.utils.jax_cache import enable_jax_cache
from flexhall.utils.progress import ProgressCallback

_BATCH_SIZE = 256
_SHARE_TOLERANCE = 1e-6  # for the float32 round trip through the logarithm


@dataclass(frozen=True)
class ModelEvaluation:
    """A model's accuracy on job mixes that it was not trained on.

    A bid is feasible if its simulated shares are within their limits. It is predicted feasible if
    the network's upper bounds are within their limits, with the margin of method "condor". Errors
    are mean absolute errors. A mean over no samples is None.

    Attributes:
        mixes: Number of job mixes evaluated.
        samples: Number of samples evaluated.
        feasible_share: Share of the bids that are feasible.
        false_feasible_share: Share of the infeasible bids that are predicted feasible.
        false_infeasible_share: Share of the feasible bids that are predicted infeasible.
        late_share_error: Error of a job type's late share.
        tracking_miss_share_error: Error of the share of time off target, for bids with reserve.
        tracking_error_share_error: Error of the tracking error, as a share of R, for bids with
            reserve.
        power_share_error: Error of the mean power, as a share of the power that uncapped jobs add
            to idle.
    """

    mixes: int
    samples: int
    feasible_share: float
    false_feasible_share: float | None
    false_infeasible_share: float | None
    late_share_error: float
    tracking_miss_share_error: float | None
    tracking_error_share_error: float | None
    power_share_error: float


class _SampleScores(NamedTuple):
    """The network's prediction compared with the simulator, with one value for each sample."""

    is_feasible: Array
    is_predicted_feasible: Array
    reserve: Array
    late_share_error: Array
    miss_share_error: Array
    tracking_residual: Array
    power_error: Array


def evaluate_model(
    folders: Directories,
    model: Model | PathLike | None = None,
    *,
    progress: ProgressCallback | None = None,
) -> ModelEvaluation:
    """Compare a model's predictions with simulated samples.

    Samples whose job mix is in the model's training set are excluded, whatever their directory.

    Args:
        folders: One or more directories written by `generate_samples`.
        model: A `Model`, a path, or "bundled" (the default).
        progress: Called with the name of the current stage and its completed share.

    Returns:
        The error rates and mean absolute errors.

    Raises:
        InputError: If a file is invalid, or the model was trained on every job mix in `folders`.
    """
    enable_jax_cache()
    model = resolve_model(model)
    trained_mix_ids = set(model.mix_ids.tolist())
    _, holdout_set = load_datasets(
        folders, lambda group: group.mix_id not in trained_mix_ids, progress
    )
    if not holdout_set.sample_count:
        raise InputError(
            "the model was trained on every job mix in these samples; "
            "generate new samples with another seed and the default preset"
        )
    return _evaluate_weights(model.weights, holdout_set)


def _evaluate_weights(weights: layers.Weights, holdout_set: Dataset) -> ModelEvaluation:
    scores = _score_dataset(weights, holdout_set)
    has_reserve = scores.reserve > 0
    relative_tracking_error = scores.tracking_residual / np.maximum(scores.reserve, 1e-9)
    return ModelEvaluation(
        mixes=len(holdout_set.mix_ids),
        samples=holdout_set.sample_count,
        feasible_share=float(scores.is_feasible.mean(dtype=np.float32)),
        false_feasible_share=_compute_mean_or_none(
            scores.is_predicted_feasible[~scores.is_feasible]
        ),
        false_infeasible_share=_compute_mean_or_none(
            ~scores.is_predicted_feasible[scores.is_feasible]
        ),
        late_share_error=float(scores.late_share_error.mean()),
        tracking_miss_share_error=_compute_mean_or_none(scores.miss_share_error[has_reserve]),
        tracking_error_share_error=_compute_mean_or_none(relative_tracking_error[has_reserve]),
        power_share_error=float(scores.power_error.mean()),
    )


def _compute_mean_or_none(values: Array) -> float | None:
    return float(values.mean(dtype=np.float32)) if len(values) else None


def _score_dataset(weights: layers.Weights, dataset: Dataset) -> _SampleScores:
    batch_scores = []
    for batch in dataset.iterate_batches(_BATCH_SIZE, np.random.default_rng(0)):
        padded_scores = jax.device_get(_score_batch(weights, batch))
        batch_scores.append([values[batch.bid_mask > 0] for values in padded_scores])
    return _SampleScores(*map(np.concatenate, zip(*batch_scores, strict=True)))


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _score_batch(weights: layers.Weights, example: Example) -> _SampleScores:
    features = example.features
    prediction = layers.run_network(weights, features, example.points)
    simulated_shares = _compute_measured_shares(example.log_shares)
    share_errors = jnp.abs(_compute_measured_shares(prediction.log_shares) - simulated_shares)
    site_limits = jnp.full(SITE_CONSTRAINT_COUNT, NOMINAL_SHARE_LIMIT)
    limits = jnp.concat([site_limits, features.max_late_share])
    type_count = features.type_mask.sum()
    return _SampleScores(
        is_feasible=(simulated_shares <= limits + _SHARE_TOLERANCE).all(axis=-1),
        is_predicted_feasible=compute_expected_ratios(prediction, features).max(axis=-1) <= 1,
        reserve=example.points[:, RESERVE],
        late_share_error=share_errors[:, LATENESS_INDICES] @ features.type_mask / type_count,
        miss_share_error=share_errors[:, TRACKING_INDEX],
        tracking_residual=jnp.abs(prediction.tracking_error - example.tracking_error),
        power_error=jnp.abs(prediction.mean_power - example.mean_power),
    )


def _compute_measured_shares(log_shares: Array) -> Array:
    return jnp.clip(jnp.exp(log_shares[..., MEASURED]) - SHARE_OFFSET, 0, 1)
