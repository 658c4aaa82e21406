"""The file format of samples: Parquet shards with one row for each simulated bid."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import BACKLOG, TIME_LIMITS
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.surrogate.signal_statistics import MeanAbsChanges, SignalStatistics
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.files import PathLike, validate_format_version

FORMAT_VERSION = 1

ShardRow = dict[str, Any]
Directories = PathLike | Sequence[PathLike]


@dataclass(frozen=True, eq=False)
class SampleGroup:
    """The samples that share a site, a signal, a policy and job arrivals.

    Each array has one row for each of `bids`. The two lateness arrays have a column per job type.
    """

    site: Site
    signal_statistics: SignalStatistics
    bids: list[Bid]
    mean_power_kw: FloatArray
    tracking_error_kw: FloatArray  # mean absolute deviation from the target
    miss_share: FloatArray  # share of the time off target
    miss_bound: FloatArray  # upper confidence bound of `miss_share`
    backlog_ratio: FloatArray  # the constraint's value divided by its limit
    time_limit_ratio: FloatArray
    late_share: FloatArray
    late_bound: FloatArray  # upper confidence bound of `late_share`, or 0 where no job was late

    @property
    def policy(self) -> str:
        return self.bids[0].policy

    @cached_property
    def mix_id(self) -> int:
        """A 56-bit hash of the job types, regardless of their names and order. Models store it."""
        job_types = sorted(
            job_type.model_dump_json(exclude={"name"}) for job_type in self.site.job_types
        )
        return int.from_bytes(hashlib.sha256("".join(job_types).encode()).digest()[:7])


def build_shard_row(
    group_id: int, site: Site, signal_statistics: SignalStatistics, evaluation: CandidateEvaluation
) -> ShardRow:
    """Convert one simulated bid to a row. The keys and their order are the file format."""
    bid = evaluation.bid
    metrics = evaluation.metrics
    return {
        "format_version": FORMAT_VERSION,
        "scenario": group_id,
        "site": site.model_dump_json(include={"cluster", "job_types"}, exclude_defaults=True),
        "signal_period_s": signal_statistics.period_s,
        "signal_hours": signal_statistics.hours,
        "signal_mean": signal_statistics.mean,
        "signal_levels": signal_statistics.quantile_means,
        "signal_spread": signal_statistics.window_mean_std,
        "signal_lean": signal_statistics.window_mean_p98,
        "signal_steps": np.array(signal_statistics.mean_abs_changes),
        "signal_jump_share": signal_statistics.large_change_share,
        "policy": bid.policy,
        "power_kw": bid.power_kw,
        "reserve_kw": bid.reserve_kw,
        "theta": bid.theta,
        "weights": bid.get_weight_array(site.type_names),
        "hours": metrics.hours.sum(),
        "mean_power_kw": metrics.mean_power_kw,
        "tracking_error_kw": metrics.mean_error_kw,
        "tracking_miss_share": metrics.miss_share,
        "tracking_miss_bound": evaluation.miss_bound,
        "backlog_strain": evaluation.get_constraint_ratio(BACKLOG),
        "kill_strain": evaluation.get_constraint_ratio(TIME_LIMITS),
        "late_share": metrics.late_share,
        "late_bound": np.where(metrics.late_share > 0, evaluation.late_bound, 0),
    }


def serialize_shard(rows: Iterable[ShardRow]) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows)), buffer, compression="zstd")
    return buffer.getvalue()


def format_shard_name(shard_index: int) -> str:
    return f"shard-{shard_index:05}.parquet"


def find_shards(sample_directories: Directories) -> list[Path]:
    """Return the resolved paths of the shards in `sample_directories`, without duplicates."""
    if isinstance(sample_directories, str | os.PathLike):
        sample_directories = [sample_directories]
    paths = []
    for directory in sample_directories:
        directory_paths = sorted(Path(directory).glob("shard-*.parquet"))
        if not directory_paths:
            raise InputError(
                f"{directory} contains no sample shards (shard-*.parquet); "
                "create them with flexhall surrogate generate"
            )
        paths += [path.resolve() for path in directory_paths]
    return list(dict.fromkeys(paths))


def read_shard(path: Path) -> list[SampleGroup]:
    """Read the sample groups of one shard.

    Raises:
        InputError: If the file is not a valid shard, or has a newer format version.
    """
    try:
        rows = pq.read_table(path).to_pylist()
        validate_format_version(rows[0], FORMAT_VERSION, path)
        return [_parse_group(list(group)) for _, group in groupby(rows, itemgetter("scenario"))]
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a valid sample shard; "
            "delete it and run flexhall surrogate generate again to recreate it"
        ) from error


def _parse_group(rows: list[ShardRow]) -> SampleGroup:
    def get_column(name: str) -> FloatArray:
        return np.array([row[name] for row in rows])

    site = Site.model_validate_json(rows[0]["site"])
    return SampleGroup(
        site=site,
        signal_statistics=_parse_signal_statistics(rows[0]),
        bids=[_parse_bid(row, site) for row in rows],
        mean_power_kw=get_column("mean_power_kw"),
        tracking_error_kw=get_column("tracking_error_kw"),
        miss_share=get_column("tracking_miss_share"),
        miss_bound=get_column("tracking_miss_bound"),
        backlog_ratio=get_column("backlog_strain"),
        time_limit_ratio=get_column("kill_strain"),
        late_share=get_column("late_share"),
        late_bound=get_column("late_bound"),
    )


def _parse_signal_statistics(row: ShardRow) -> SignalStatistics:
    return SignalStatistics(
        period_s=row["signal_period_s"],
        hours=row["signal_hours"],
        mean=row["signal_mean"],
        quantile_means=np.array(row["signal_levels"]),
        window_mean_std=np.array(row["signal_spread"]),
        window_mean_p98=np.array(row["signal_lean"]),
        mean_abs_changes=MeanAbsChanges(*row["signal_steps"]),
        large_change_share=row["signal_jump_share"],
    )


def _parse_bid(row: ShardRow, site: Site) -> Bid:
    return Bid(
        power_kw=row["power_kw"],
        reserve_kw=row["reserve_kw"],
        policy=row["policy"],
        theta=row["theta"],
        weights=dict(zip(site.type_names, row["weights"], strict=True)),
    )
