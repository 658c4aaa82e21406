"""Read a trace that a simulation wrote, or that the follower recorded live."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.simulation.chunks import count_ticks
from flexhall.bidding.simulation.run_layout import RunLayout
from flexhall.bidding.simulation.trace.directory import (
    MAX_METADATA_MB,
    METADATA_FILE_NAME,
    TABLE_FILE_NAMES,
    is_recording,
)
from flexhall.bidding.simulation.trace.metadata import (
    FORMAT_VERSION,
    EvaluationRecord,
    parse_evaluation,
    parse_site,
)
from flexhall.bidding.simulation.trace.validity import (
    infer_valid_ticks,
    map_ticks_to_rows,
    read_valid_ticks,
)
from flexhall.bidding.workload.job_types import (
    STARTED_COHORT,
    Workload,
    build_logged_workload,
    build_workload,
)
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.arrays import BoolArray, FloatArray, StructuredArray
from flexhall.utils.files import PathLike, read_bytes, validate_format_version
from flexhall.utils.text import escape_spreadsheet_formula

_BID_COLUMNS = ["bid_power_kw", "bid_reserve_kw"]
_REQUIRED_POWER_COLUMNS = ["time_s", *_BID_COLUMNS, "signal", "power_kw", "standby_kw"]


@dataclass(frozen=True)
class Recording:
    """The start time and the sources of a trace that the follower recorded."""

    start: pd.Timestamp
    is_metered: bool  # False if power was estimated from the model
    is_applied: bool  # False for a dry run
    price_files: list[str]  # those that the site named under [serve]


@dataclass(frozen=True, eq=False)
class Trace:
    """The contents of a trace directory.

    Attributes:
        power: The rows of power.csv, one for each tick. A gap repeats the row before it.
        is_valid: Whether each tick had the signal and the meter reading that its bid needed.
        running_jobs: Shape (tick_count, type_count).
        cap_w: Shape (tick_count, type_count).
        jobs: One started cohort for each job, with infinite times for what has not happened.
        has_single_bid: Whether `simulate` wrote the trace, so that `mean_bid` is its bid.
        mean_bid: The mean over the bid ticks with reserve, or over all of them if none has any.
        layout: The stored layout, or else one inferred from the ticks.
        evaluation: None for a live recording, and for format version 1.
        recording: None for a simulation.
    """

    site: Site
    workload: Workload
    power: pd.DataFrame
    is_valid: BoolArray
    running_jobs: FloatArray
    cap_w: FloatArray
    jobs: StructuredArray
    has_single_bid: bool
    mean_bid: Bid
    layout: RunLayout
    evaluation: EvaluationRecord | None
    recording: Recording | None

    def get_bid(self, tick: int) -> Bid:
        power_kw, reserve_kw = (float(self.power[column].iat[tick]) for column in _BID_COLUMNS)
        return Bid(power_kw, reserve_kw)


def read_trace(directory: PathLike) -> Trace:
    try:
        return _parse_trace(directory)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{directory} holds no complete trace of two ticks or more ({error})"
        ) from error


def _parse_trace(directory: PathLike) -> Trace:
    metadata_path = Path(directory, METADATA_FILE_NAME)
    if not metadata_path.is_file():
        raise InputError(
            f"{directory} is not a trace directory, since it has no {METADATA_FILE_NAME}; "
            "write one with --trace"
        )
    metadata = json.loads(read_bytes(metadata_path, MAX_METADATA_MB))
    validate_format_version(metadata, FORMAT_VERSION, directory)
    site = parse_site(metadata, directory)
    type_count = len(site.job_types)
    power, types, jobs = (_read_table(Path(directory, name)) for name in TABLE_FILE_NAMES)
    # Keep the ticks that are in both files, since a follower may crash between its two writes.
    tick_count = min(len(power), len(types) // type_count)
    power = power[:tick_count].astype(float)
    if not np.isfinite(power[_REQUIRED_POWER_COLUMNS]).all(axis=None):
        raise ValueError("power.csv has a blank or infinite cell")
    times_s = power["time_s"].to_numpy()
    period_s = float(metadata.get("period_s") or np.diff(times_s).min())
    if tick_count < 2 or not period_s > 0:
        raise ValueError("power.csv must have two rows or more, in order of time_s")
    row_indices, is_valid = map_ticks_to_rows(times_s, period_s)
    if not is_valid.all():
        power = power.iloc[row_indices].reset_index(drop=True)

    def reshape_by_type(column: str) -> FloatArray:
        values = types[column].to_numpy(float)[: tick_count * type_count]
        return values.reshape(tick_count, type_count)[row_indices]

    cap_w = reshape_by_type("cap_w")
    recording = None
    if is_recording(metadata):
        recording = Recording(
            start=pd.Timestamp(metadata["start"]),
            is_metered=metadata["metered"],
            is_applied=metadata.get("applied", True),
            price_files=[str(path) for path in metadata.get("price_files", [])],
        )
        if "valid" in power:
            is_valid &= read_valid_ticks(power, int(metadata.get("stale_s", 0) / period_s))
        else:
            is_uncapped = (cap_w - build_workload(site).max_power_w).min(axis=1) >= 0
            is_valid &= infer_valid_ticks(power, is_uncapped, period_s, recording.is_metered)
    elif not is_valid.all():
        raise ValueError("power.csv lacks some ticks of the simulation")
    evaluation = None
    if "evaluation" in metadata:
        evaluation = parse_evaluation(metadata["evaluation"], period_s, type_count)
        if evaluation.layout.tick_count != tick_count:
            raise ValueError(f"expected {evaluation.layout.tick_count} ticks, got {tick_count}")
    has_replayed_jobs = "nodes" in jobs and recording is None
    workload = build_logged_workload(site) if has_replayed_jobs else build_workload(site)
    layout = (
        evaluation.layout
        if evaluation
        else _infer_layout(metadata, site, power, is_valid, period_s)
    )
    mean_bid = _compute_mean_bid(power.iloc[layout.bid_ticks], metadata["bid"] or {})
    return Trace(
        site=site,
        workload=workload,
        power=power,
        is_valid=is_valid,
        running_jobs=reshape_by_type("running_jobs"),
        cap_w=cap_w,
        jobs=_parse_jobs(jobs, site, workload),
        has_single_bid=metadata["bid"] is not None and recording is None,
        mean_bid=mean_bid,
        layout=layout,
        evaluation=evaluation,
        recording=recording,
    )


def _read_table(path: Path) -> pd.DataFrame:
    # Use Arrow's parser, which rounds exactly, so that a job that ends on its deadline is on time.
    options = pyarrow.csv.ConvertOptions(column_types={"job_type": pa.string()}, null_values=[""])
    data = path.read_bytes()

    def skip_truncated_last_row(row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if data.endswith(b"\n" + row.text.encode()) else "error"

    parse_options = pyarrow.csv.ParseOptions(
        newlines_in_values=True, invalid_row_handler=skip_truncated_last_row
    )
    return pyarrow.csv.read_csv(
        pa.BufferReader(data), parse_options=parse_options, convert_options=options
    ).to_pandas()


def _parse_jobs(table: pd.DataFrame, site: Site, workload: Workload) -> StructuredArray:
    type_indices = {
        escape_spreadsheet_formula(name): index for index, name in enumerate(site.type_names)
    }
    jobs = np.zeros(len(table), STARTED_COHORT)
    jobs["type"] = table["job_type"].map(type_indices).astype(int)
    jobs["arrival_s"] = table["arrival_s"]
    jobs["start_s"] = table["start_s"].astype(float).fillna(np.inf)
    jobs["end_s"] = table["end_s"].astype(float).fillna(np.inf)
    jobs["work"] = table["work"]
    jobs["remaining_work"] = table.get("remaining_work", 0)
    jobs["count"] = table["nodes"] / workload.nodes[jobs["type"]] if "nodes" in table else 1
    return jobs


def _compute_mean_bid(power: pd.DataFrame, stored_bid: dict[str, Any]) -> Bid:
    reserve_rows = power[power["bid_reserve_kw"] > 0]
    rows = reserve_rows if len(reserve_rows) else power
    power_kw, reserve_kw = rows[_BID_COLUMNS].mean().round(3).tolist()
    policy_fields = {
        key: stored_bid[key] for key in stored_bid.keys() & {"policy", "theta", "weights"}
    }
    return Bid(power_kw, reserve_kw, **policy_fields)


def _infer_layout(
    metadata: dict[str, Any], site: Site, power: pd.DataFrame, is_valid: BoolArray, period_s: float
) -> RunLayout:
    """Return the layout that `simulate` would use, split where the bid or validity changes."""
    warmup_tick_count = min(count_ticks(metadata["warmup_hours"], period_s), len(power) - 1)
    is_simulated_bid = metadata["bid"] is not None and not is_recording(metadata)
    max_bid_hours = (
        resolve_product(site.market).max_delivery_hours if is_simulated_bid else math.inf
    )
    is_change = power[_BID_COLUMNS].assign(valid=is_valid * 1).diff().ne(0).any(axis=1)
    change_ticks = np.flatnonzero(is_change).tolist()
    return RunLayout.split_run(period_s, len(power), warmup_tick_count, max_bid_hours, change_ticks)
