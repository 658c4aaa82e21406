"""Read job logs: sacct's output, the Standard Workload Format, or a table with named columns."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from flexhall.bidding.readers import slurm_fields
from flexhall.bidding.readers.job_cleaning import clean_jobs, merge_jobs, validate_jobs
from flexhall.bidding.readers.job_columns import read_job_columns
from flexhall.bidding.readers.job_parsing import parse_job_columns
from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.bidding.readers.swf import is_swf, read_swf
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB, PERIOD_START_QUANTILE, JobLog
from flexhall.bidding.workload.jobs_file import load_saved_jobs
from flexhall.bidding.workload.node_sharing import (
    CoresPerNode,
    compute_fractional_nodes,
    infer_cores_per_node,
)
from flexhall.config import Locale, Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import TableSource
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.files import make_rereadable
from flexhall.utils.text import format_count

PATH_TYPES = (str, os.PathLike)
MAX_SAMPLED_HOSTLISTS = 20_000  # enough to include nearly every node
MAX_LEAD_TIME_S = 7 * DAY_S  # a replay starts at most this long before the log's period


def read_jobs(
    *logs: TableSource,
    site: Site | Locale | None = None,
    columns: Sequence[str] | None = None,
    cores_per_node: float | None = None,
) -> JobLog:
    """Read jobs to replay. Job steps, duplicates and jobs that never ran are skipped and counted.

    Args:
        *logs: Files or DataFrames, which may overlap. Each is the output of `sacct -p` or `-P`, a
            file in the Standard Workload Format, a site's `.jobs.parquet` file, or any table with
            a submit or start time, a run time and a count of nodes or cores.
        site: The site whose `timezone`, `decimal`, `date_order` and `cores_per_node` apply.
        columns: The column names, in order, of a log with no header.
        cores_per_node: Cores of one node, for jobs that share nodes. If neither this nor the site
            has it, it is inferred from the log.

    Returns:
        The job log, whose `table` is a DataFrame.

    Raises:
        InputError: If a log lacks a required column, has no job that ran, or has implausible times.
    """
    node_cores: CoresPerNode | None = cores_per_node
    if node_cores is None and isinstance(site, Site):
        node_cores = site.require_cluster().cores_per_node
    skip_counts = Counter[SkipReason]()
    job_tables = []
    header_node_count = None
    for log in logs:
        with make_rereadable(log, MAX_LOG_FILE_MB) as source:
            if isinstance(source, PATH_TYPES) and (saved := load_saved_jobs(source)) is not None:
                jobs = saved.assign(power_w=np.nan).reset_index(names="id")
            elif isinstance(source, PATH_TYPES) and is_swf(source):
                uniform_cores = None if isinstance(node_cores, dict) else node_cores
                jobs, header_node_count = read_swf(source, uniform_cores, skip_counts)
            else:
                text_columns = read_job_columns(source, site or Locale(), columns, skip_counts)
                jobs = parse_job_columns(text_columns)
        job_tables.append(clean_jobs(jobs, skip_counts))

    jobs = merge_jobs(job_tables, skip_counts)
    source_name = ", ".join(
        str(log) if isinstance(log, PATH_TYPES) else "the table" for log in logs
    )
    validate_jobs(jobs, source_name)
    if node_cores is None and jobs["nodes"].isna().any():
        raise InputError(f"{source_name} counts cores and not nodes; pass --cores-per-node")
    node_cores = node_cores or infer_cores_per_node(jobs)
    jobs, notes = _apply_node_sharing(jobs, node_cores)
    return JobLog(
        table=jobs.drop(columns=["cores", "hosts"], errors="ignore"),
        source=source_name,
        start_s=_find_replay_start_s(jobs["submit_s"]),
        header_node_count=header_node_count,
        host_count=_count_hosts(jobs["hosts"]) if "hosts" in jobs else 0,
        cores_per_node=node_cores,
        skipped={reason.value: count for reason, count in skip_counts.items() if count},
        notes=notes,
    )


def resolve_job_log(site: Site, jobs: JobLog | TableSource | None) -> JobLog | None:
    """Return `jobs` as a `JobLog`. For None, return the site's log if it has one."""
    if jobs is None:
        jobs = site.require_cluster().job_log
    if jobs is None or isinstance(jobs, JobLog):
        return jobs
    return read_jobs(jobs, site=site)


def _apply_node_sharing(
    jobs: pd.DataFrame, cores_per_node: CoresPerNode | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the jobs with a fractional node count for each that shares a node, and notes."""
    if not cores_per_node:
        return jobs, []
    nodes = compute_fractional_nodes(jobs, cores_per_node)
    is_shared = nodes < jobs["nodes"]
    # The energy meter of a shared node includes its other jobs.
    jobs = jobs.assign(nodes=nodes, power_w=jobs["power_w"].mask(is_shared))
    shared_count = int(is_shared.sum())
    if not shared_count:
        return jobs, []
    message = f"Counted as a fraction of a node: {format_count(shared_count, 'job')}."
    return jobs, [Diagnostic("shared_node_jobs", message, job_count=shared_count)]


def _find_replay_start_s(submit_s: pd.Series) -> float:
    """Return the first submit time, ignoring jobs from long before the log's period."""
    period_start_s = submit_s.quantile(PERIOD_START_QUANTILE, "lower")
    return float(submit_s[submit_s > period_start_s - MAX_LEAD_TIME_S].min())


def _count_hosts(hostlists: pd.Series) -> int:
    hostlists = hostlists.dropna().drop_duplicates()
    hostlists = hostlists[~hostlists.str.lower().isin(slurm_fields.UNKNOWN_VALUES)]
    sample = hostlists.iloc[:: len(hostlists) // MAX_SAMPLED_HOSTLISTS + 1]
    return len({host for hostlist in sample for host in slurm_fields.expand_hostlist(hostlist)})
