"""Read squeue's output in its default, `--long` or custom format, with spaces or pipes."""

import re

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.readers import slurm_fields
from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.workload.classification import classify_all_jobs
from flexhall.bidding.workload.job_log import validate_jobs_fit_cluster
from flexhall.bidding.workload.node_sharing import compute_fractional_nodes
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import Column, Sheet
from flexhall.tables.sheets import MAX_FILE_MB
from flexhall.utils.files import PathLike
from flexhall.utils.text import format_count

SQUEUE_COMMAND = 'squeue --all --format="%i|%P|%t|%M|%l|%D|%C|%V|%S|%r|%N|%k"'

RUNNING_STATES = ["R", "RUNNING", "CF", "CONFIGURING"]
PENDING_STATES = ["PD", "PENDING"]
# The reasons of a pending job that waits only for nodes, and not for a hold, limit or dependency.
READY_REASON_PATTERN = r"\(?(Resources|Priority|None|Nodes required.*|)\)?"

ROLE_BY_HEADER = {
    "JOBID": "id",
    "PARTITION": "partition",
    "NAME": "name",
    "ST": "state",
    "STATE": "state",
    "TIME": "run",
    "TIME_LIMIT": "limit",
    "TIME_LIMI": "limit",  # squeue truncates a header to its column's width
    "TIMELIMIT": "limit",
    "NODES": "nodes",
    "CPUS": "cores",
    "SUBMIT_TIME": "submit",
    "START_TIME": "start",
    "REASON": "reason",
    "NODELIST": "hosts",
    "NODELIST(REASON)": "hosts",
    "COMMENT": "comment",
}
# Free-text cells may contain the delimiter, so a line is split by a pattern for each role.
CELL_PATTERNS = {
    "name": ".*?",
    "state": "[A-Z_]+",
    "run": r"[\d:-]+|INVALID",
    "nodes": r"[\d.-]+K?",
    "reason": ".*?",
    "comment": ".*?",
    "hosts": r"\(.*\)|\S*",
}
RECOMMENDED_ROLES = {"limit": "time limits", "submit": "submit times"}

HEADER_SEARCH_LINES = 5
PARTITION_COLUMN_WIDTH = 9
MAX_ARRAY_TASK_COUNT = 10_000
ARRAY_RANGE_PATTERN = r"(\d+)(?:-(\d+))?(?::([1-9]\d*))?"  # first[-last][:step]


def is_squeue_output(path: PathLike) -> bool:
    return any(map(_parse_header_roles, tables.read_first_lines(path)[:HEADER_SEARCH_LINES]))


def read_squeue(path: PathLike, site: Site) -> tuple[pd.DataFrame, list[str]]:
    """Read the jobs that are running or ready to run.

    Returns:
        A table with the columns `type`, `is_running`, `age_s`, `run_s`, `count`, `nodes` and
        `limit_s`, and notes on what was omitted.

    Raises:
        InputError: If a line is malformed, or a job exceeds the cluster or matches no job type.
    """
    columns = _read_columns(path, site)
    all_jobs = _parse_jobs(columns, site)
    jobs = all_jobs[all_jobs["is_running"] | _find_ready_jobs(columns, site)]
    validate_jobs_fit_cluster(jobs, site.require_cluster().servers, str(path))
    # Without time limits, a job has the shortest type that its run time so far allows.
    jobs_to_classify = jobs if "limit" in columns else jobs.assign(limit_s=jobs["run_s"])
    jobs = jobs.assign(type=classify_all_jobs(site, jobs_to_classify, str(path)))
    return jobs, _collect_notes(columns, omitted_count=len(all_jobs) - len(jobs))


def _parse_header_roles(line: str) -> list[str]:
    """Return the role of each column, or an empty list if `line` is not a header."""
    headers = re.split(r"[\s|]+", line.strip())
    roles = [ROLE_BY_HEADER.get(header, f"_{index}") for index, header in enumerate(headers)]
    return roles if "id" in roles and "state" in roles else []


def _read_columns(path: PathLike, site: Site) -> dict[str, Column]:
    """Return the text columns by role, indexed by line number."""
    lines = pd.Series("".join(tables.read_text_blocks(path, MAX_FILE_MB)).splitlines(), dtype=str)
    lines.index += 1
    header_line_number = next(number for number, line in lines.items() if _parse_header_roles(line))
    header_line = lines[header_line_number]
    roles = _parse_header_roles(header_line)
    if "run" not in roles or "nodes" not in roles:
        raise InputError(
            f"{path} needs the columns TIME and NODES; export it with {SQUEUE_COMMAND}"
        )
    lines = lines.loc[header_line_number + 1 :]
    lines = lines[(lines.str.strip() != "") & (lines != header_line)]
    cells = (lines + " ").str.extract(_build_line_pattern(roles, header_line))
    is_match = cells.notna().any(axis=1)
    if roles[-1] == "comment":  # a line that does not match continues the previous comment
        lines = lines[is_match]
        cells = cells[is_match]
    sheet = Sheet(str(path), None, cells, site, dot_is_decimal=True, notes=[])
    Column(sheet, "line", lines.str.strip()).validate_rows(
        is_match[lines.index], "does not match squeue's header; export it again"
    )
    return {role: Column(sheet, role, cells[index]) for index, role in enumerate(roles)}


def _build_line_pattern(roles: list[str], header_line: str) -> str:
    """Return a regular expression with one group for each column."""
    if "|" in header_line:
        delimiter_pattern = r" *\| *"
        default_cell_pattern = "[^|]*?"
    else:
        delimiter_pattern = r"\s+"
        default_cell_pattern = r"\S+"
    groups = [f"({CELL_PATTERNS.get(role, default_cell_pattern)})" for role in roles]
    return rf"^\s*{delimiter_pattern.join(groups)}\s*$"


def _get_text(columns: dict[str, Column], role: str) -> pd.Series:
    """Return the cells of a column, or blank cells if the output does not have it."""
    if role in columns:
        return columns[role].text
    return pd.Series("", columns["id"].text.index, str)


def _parse_jobs(columns: dict[str, Column], site: Site) -> pd.DataFrame:
    text_roles = ("id", "partition", "name", "hosts")
    jobs = pd.DataFrame({role: _get_text(columns, role) for role in text_roles})
    jobs["is_running"] = columns["state"].text.isin(RUNNING_STATES)
    elapsed_s = np.nan_to_num(slurm_fields.parse_duration_s(columns["run"]))
    jobs["run_s"] = elapsed_s * jobs["is_running"]
    if "limit" in columns:
        jobs["limit_s"] = slurm_fields.parse_duration_s(columns["limit"])
    else:
        jobs["limit_s"] = np.nan
    jobs["nodes"] = slurm_fields.parse_min_node_count(columns["nodes"])
    jobs["age_s"] = _estimate_ages_s(columns, jobs)
    jobs["count"] = jobs["id"].map(_count_array_tasks).astype(int)
    jobs["partition"] = _parse_partitions(jobs["partition"], site)
    cores_per_node = site.require_cluster().cores_per_node
    if "cores" in columns and cores_per_node:
        cores = slurm_fields.parse_count(columns["cores"])
        jobs["nodes"] = compute_fractional_nodes(jobs.assign(cores=cores), cores_per_node)
    else:
        jobs["nodes"] = _estimate_fractional_nodes(jobs, site)
    return jobs


def _find_ready_jobs(columns: dict[str, Column], site: Site) -> pd.Series:
    """Return the mask of the pending jobs that wait only for nodes, or are held for `follow`."""
    # The default format puts a pending job's reason in the NODELIST(REASON) column.
    reasons = _get_text(columns, "reason" if "reason" in columns else "hosts")
    is_held = _get_text(columns, "reason") == "JobHeldUser"
    is_opted_in = _get_text(columns, "comment") == site.follow.comment
    is_pending = columns["state"].text.isin(PENDING_STATES)
    return is_pending & (reasons.str.fullmatch(READY_REASON_PATTERN) | (is_held & is_opted_in))


def _estimate_ages_s(columns: dict[str, Column], jobs: pd.DataFrame) -> pd.Series:
    """Return the time since each job's submission, or its run time if there are no submit times.

    The output does not contain the current time, so the latest time that it implies is used.
    """
    if "submit" not in columns or jobs.empty:
        return jobs["run_s"]
    submit_s = slurm_fields.parse_times_s(columns["submit"])
    start_s = slurm_fields.parse_times_s(columns["start"]) if "start" in columns else submit_s
    now_s = np.nanmax(np.where(jobs["is_running"], start_s + jobs["run_s"], submit_s))
    return np.fmax(now_s - submit_s, jobs["run_s"])


def _count_array_tasks(job_id: str) -> int:
    """Count the runnable tasks of a pending array such as `7_[1-9:2,12%4]`, or else return 1.

    squeue may have truncated the end of `job_id`.
    """
    _, _, array_expression = job_id.partition("[")
    task_ranges, _, _ = array_expression.partition("%")
    task_count = sum(
        len(range(int(first), int(last or first) + 1, int(step or 1)))
        for first, last, step in re.findall(ARRAY_RANGE_PATTERN, task_ranges)
    )
    throttle = re.search(r"%(\d+)", job_id)
    max_task_count = int(throttle[1]) if throttle else MAX_ARRAY_TASK_COUNT
    return min(max(task_count, 1), max_task_count)


def _parse_partitions(text: pd.Series, site: Site) -> pd.Series:
    """Return each job's first partition, restoring the site's names that squeue truncated."""
    site_partitions = [name for job_type in site.job_types for name in job_type.partitions or []]
    cores_per_node = site.require_cluster().cores_per_node
    if isinstance(cores_per_node, dict):
        site_partitions += list(cores_per_node)
    full_names = {
        name[:PARTITION_COLUMN_WIDTH]: name
        for name in site_partitions
        if name[:PARTITION_COLUMN_WIDTH] not in site_partitions
    }
    return slurm_fields.parse_first_partition(text).replace(full_names)


def _estimate_fractional_nodes(jobs: pd.DataFrame, site: Site) -> pd.Series:
    """Estimate each job's fractional node count when squeue's output has no core counts.

    A single-node job has an equal share of its host, or if that is smaller, the mean share of
    such jobs of its partition in the site's log.
    """
    is_single_node = jobs["nodes"] == 1
    hosts = jobs["hosts"][is_single_node & jobs["is_running"] & (jobs["hosts"] != "")]
    shares = 1 / hosts.groupby(hosts).transform("size").reindex(jobs.index)
    job_log = resolve_job_log(site, None) if site.require_cluster().cores_per_node else None
    if job_log is not None:
        logged_jobs = job_log.table[job_log["nodes"] <= 1]
        logged_jobs = logged_jobs.assign(node_seconds=logged_jobs["nodes"] * logged_jobs["run_s"])
        by_partition = logged_jobs.groupby("partition")
        mean_shares = by_partition["node_seconds"].sum() / by_partition["run_s"].sum()
        shares = np.fmin(shares, mean_shares.reindex(jobs["partition"]).to_numpy())
    return shares.where(is_single_node).fillna(jobs["nodes"])


def _collect_notes(columns: dict[str, Column], omitted_count: int) -> list[str]:
    notes: list[str] = []
    if omitted_count:
        subject = "the job is" if omitted_count == 1 else "the jobs are"
        message = (
            f"Skipped {format_count(omitted_count, 'squeue row')}: {subject} held, ineligible or "
            "completing."
        )
        notes.append(Diagnostic("omitted_squeue_rows", message, row_count=omitted_count))
    missing_roles = [role for role in RECOMMENDED_ROLES if role not in columns]
    if missing_roles:
        descriptions = " or ".join(RECOMMENDED_ROLES[role] for role in missing_roles)
        message = (
            f"This squeue output has no {descriptions}. For a more accurate state, use "
            f"{SQUEUE_COMMAND}"
        )
        notes.append(Diagnostic("missing_squeue_columns", message, roles=missing_roles))
    return notes
