"""Read the Standard Workload Format of the Parallel Workloads Archive (Chapin et al. 1999)."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB
from flexhall.utils.files import PathLike

FIELD_COUNT = 18
FIELD_NAMES = {
    0: "id",
    1: "submit_s",
    2: "wait_s",
    3: "run_s",
    4: "allocated_cores",
    7: "requested_cores",
    8: "limit_s",
    10: "status",
    14: "queue",
    15: "partition",
}
LINE_PATTERN = r"\s*(;.*|(-?[\d.]+\s+){17}\S.*)"  # a comment, or at least 18 fields
HEADER_FIELD_PATTERN = r";\s*(Max\w+):\s*([1-9]\d*)"
PARTIAL_EXECUTION_STATUSES = [2, 3, 4]  # such a line repeats a part of a checkpointed job


class SwfLog(NamedTuple):
    jobs: pd.DataFrame
    header_node_count: int | None


def is_swf(path: PathLike) -> bool:
    lines = tables.read_first_lines(path)
    match_count = sum(bool(re.fullmatch(LINE_PATTERN, line)) for line in lines)
    return match_count > len(lines) / 2


def read_swf(
    path: PathLike, cores_per_node: float | None, skip_counts: Counter[SkipReason]
) -> SwfLog:
    """Read the jobs, with the columns of `JobLog.table`, and the header's size of the cluster.

    `cores_per_node` defaults to the header's `MaxProcs / MaxNodes`, or else 1.
    """
    header = dict(re.findall(HEADER_FIELD_PATTERN, "\n".join(tables.read_first_lines(path))))
    core_count = int(header.get("MaxProcs", 0))
    node_count = int(header.get("MaxNodes", 0))
    if not cores_per_node:
        cores_per_node = core_count / node_count if core_count and node_count else 1

    records = _read_records(path)
    is_partial = records["status"].isin(PARTIAL_EXECUTION_STATUSES)
    skip_counts[SkipReason.JOB_STEP] += int(is_partial.sum())
    records = records[~is_partial]

    partitions = _format_labels(records, "queue").fillna(_format_labels(records, "partition"))
    jobs = records[["submit_s", "wait_s", "run_s", "limit_s"]].assign(
        id=records["id"].round().astype("Int64"),
        nodes=records["allocated_cores"].fillna(records["requested_cores"]) / cores_per_node,
        partition=partitions.fillna("").astype(str),
        power_w=np.nan,
    )
    return SwfLog(jobs, round(core_count / cores_per_node) or node_count or None)


def _read_records(path: PathLike) -> pd.DataFrame:
    """Return the fields in `FIELD_NAMES`, with NaN for the negative values that mean unknown."""
    # A header line with every field makes pandas accept both short and long lines.
    header_line = " ".join(FIELD_NAMES.get(index, f"_{index}") for index in range(FIELD_COUNT))
    blocks = [
        pd.read_csv(
            io.StringIO(f"{header_line}\n{text}"),
            sep=r"\s+",
            comment=";",
            usecols=list(FIELD_NAMES),
            quoting=csv.QUOTE_NONE,
            index_col=False,
            low_memory=False,
        )
        for text in tables.read_text_blocks(path, MAX_LOG_FILE_MB)
    ]
    records = pd.concat(blocks).apply(pd.to_numeric, errors="coerce").astype(float)
    return records.mask(records < 0)


def _format_labels(records: pd.DataFrame, field_name: str) -> pd.Series:
    """Convert a numeric field to labels such as `queue_2`, keeping missing values."""
    return f"{field_name}_" + records[field_name].round().astype("Int64").astype("string")
