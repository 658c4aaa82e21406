"""Samples as float32 arrays for the network, split into a training set and a holdout set."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from flexhall.bidding.search_space import build_search_space
from flexhall.bidding.surrogate.outputs import NOMINAL_SHARE_LIMIT, SHARE_OFFSET
from flexhall.bidding.surrogate.site_features import (
    Array,
    SiteFeatures,
    build_site_features,
    pad_points,
)
from flexhall.bidding.surrogate.training_domain import ParameterRanges, compute_parameter_ranges
from flexhall.bidding.surrogate_training.shards import (
    Directories,
    SampleGroup,
    find_shards,
    read_shard,
)
from flexhall.bidding.workload.job_types import Workload, build_workload
from flexhall.utils.progress import ProgressCallback

BIDS_PER_EXAMPLE = 8  # the site is encoded once for all the bids of an example

_MAX_CONSTRAINT_RATIO = 30


class Example(NamedTuple):
    """`BIDS_PER_EXAMPLE` samples for one site. In a batch, each array has an extra leading axis."""

    features: SiteFeatures
    level_unit_kw_per_server: Array
    points: Array  # the bids, as rows from `pad_points`
    bid_mask: Array  # 1 for a sample, and 0 for padding
    # The targets for the fields of `Prediction` with the same names.
    mean_power: Array
    tracking_error: Array
    log_shares: Array


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples, with the job mixes, policies and parameter ranges that they cover."""

    buckets: list[Example]  # one stack of examples for each padded number of job types
    mix_ids: set[int]
    policies: set[str]
    site_ranges: list[ParameterRanges]  # one entry for each sample group

    @property
    def sample_count(self) -> int:
        return int(sum(bucket.bid_mask.sum() for bucket in self.buckets))

    @property
    def digest(self) -> str:
        """A hash of the target shares, which identifies the samples in a checkpoint."""
        content = b"".join(bucket.log_shares.tobytes() for bucket in self.buckets)
        return hashlib.sha256(content).hexdigest()

    def count_batches(self, batch_size: int) -> int:
        """Return the number of batches in one pass of `iterate_batches`."""
        return sum(
            math.ceil(len(bucket.points) * BIDS_PER_EXAMPLE / batch_size) for bucket in self.buckets
        )

    def iterate_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Example]:
        """Yield every example once, in shuffled batches of `batch_size` samples.

        A batch comes from one bucket. The last batch of a bucket is padded to the full size.
        """
        example_count = batch_size // BIDS_PER_EXAMPLE
        selections = []
        for bucket in self.buckets:
            order = rng.permutation(len(bucket.points))
            for start in range(0, len(order), example_count):
                selections.append((bucket, order[start : start + example_count]))
        for selection_index in rng.permutation(len(selections)):
            bucket, indices = selections[selection_index]
            batch = jax.tree.map(itemgetter(np.resize(indices, example_count)), bucket)
            batch.bid_mask[len(indices) :] = 0
            yield batch


class _DatasetBuilder:
    def __init__(self) -> None:
        self._examples_by_type_count: dict[int, list[Example]] = defaultdict(list)
        self._mix_ids: set[int] = set()
        self._policies: set[str] = set()
        self._site_ranges: list[ParameterRanges] = []

    def add_group(self, group: SampleGroup) -> None:
        workload = build_workload(group.site)
        self._mix_ids.add(group.mix_id)
        self._policies.add(group.policy)
        self._site_ranges.append(
            compute_parameter_ranges(group.site, workload, group.signal_statistics)
        )
        for example in _build_examples(group, workload):
            self._examples_by_type_count[len(example.features.type_mask)].append(example)

    def build_dataset(self) -> Dataset:
        """Stack the examples, releasing each list in turn to limit the peak memory."""
        buckets = [
            jax.tree.map(lambda *leaves: np.stack(leaves), *self._examples_by_type_count.pop(count))
            for count in sorted(self._examples_by_type_count)
        ]
        return Dataset(buckets, self._mix_ids, self._policies, self._site_ranges)


def load_datasets(
    sample_directories: Directories,
    is_holdout: Callable[[SampleGroup], bool],
    progress: ProgressCallback | None,
) -> tuple[Dataset, Dataset]:
    """Read the shards in `sample_directories`, and return the training set and the holdout set."""
    training = _DatasetBuilder()
    holdout = _DatasetBuilder()
    shard_paths = find_shards(sample_directories)
    for shard_index, path in enumerate(shard_paths):
        if progress:
            progress("Reading samples", shard_index / len(shard_paths))
        for group in read_shard(path):
            builder = holdout if is_holdout(group) else training
            builder.add_group(group)
    return training.build_dataset(), holdout.build_dataset()


def _build_examples(group: SampleGroup, workload: Workload) -> Iterator[Example]:
    space = build_search_space(group.site, workload, group.signal_statistics.mean, group.policy)
    features = build_site_features(group.site, workload, group.signal_statistics, group.policy)
    level_unit_kw_per_server = space.level_scale_kw / group.site.require_cluster().servers
    points = pad_points(np.array([space.encode_bid(bid) for bid in group.bids]), features)
    mean_power = space.compute_level(group.mean_power_kw).astype(np.float32)
    tracking_error = (group.tracking_error_kw / space.level_scale_kw).astype(np.float32)
    log_shares = _compute_log_shares(group, features)

    bid_count = len(group.bids)
    for start in range(0, bid_count, BIDS_PER_EXAMPLE):
        positions = np.arange(start, start + BIDS_PER_EXAMPLE)
        indices = np.minimum(positions, bid_count - 1)  # padding repeats the last bid
        yield Example(
            features=features,
            level_unit_kw_per_server=np.float32(level_unit_kw_per_server),
            points=points[indices],
            bid_mask=(positions < bid_count).astype(np.float32),
            mean_power=mean_power[indices],
            tracking_error=tracking_error[indices],
            log_shares=log_shares[indices],
        )


def _compute_log_shares(group: SampleGroup, features: SiteFeatures) -> Array:
    """Return the targets for `Prediction.log_shares`."""
    nominal_shares = [
        NOMINAL_SHARE_LIMIT * np.minimum(ratio, _MAX_CONSTRAINT_RATIO)
        for ratio in (group.backlog_ratio, group.time_limit_ratio)
    ]
    measured = np.column_stack([group.miss_share, *nominal_shares, group.late_share])
    upper_bounds = np.column_stack([group.miss_bound, *nominal_shares, group.late_bound])
    shares = np.stack([measured, upper_bounds], axis=-1).astype(np.float32)
    padding_count = len(features.type_mask) - len(group.site.job_types)
    return np.log(np.pad(shares, [(0, 0), (0, padding_count), (0, 0)]) + SHARE_OFFSET)
