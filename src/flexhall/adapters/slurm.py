"""Query and control Slurm through `squeue`, `sinfo` and `scontrol`."""

import secrets
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall.adapters.command import run_command
from flexhall.adapters.protocols import NO_JOB_TYPE, ClusterSnapshot, JobCommand
from flexhall.bidding.readers.slurm_fields import (
    expand_hostlist,
    parse_count,
    parse_duration_s,
    parse_first_partition,
    parse_min_node_count,
)
from flexhall.bidding.readers.squeue import READY_REASON_PATTERN, RUNNING_STATES
from flexhall.bidding.workload.classification import classify_jobs
from flexhall.bidding.workload.node_sharing import compute_fractional_nodes
from flexhall.config import Site
from flexhall.errors import FlexhallError
from flexhall.tables import Column, Sheet
from flexhall.utils.arrays import IndexArray

_SQUEUE_FIELDS_BY_COLUMN = {
    "id": "JobArrayID",
    "partition": "Partition",
    "name": "Name",
    "state": "StateCompact",
    "submit": "SubmitTime",
    "accrue": "AccrueTime",
    "start": "StartTime",
    "limit": "TimeLimit",
    "nodes": "NumNodes",
    "cores": "NumCPUs",
    "reason": "Reason",
    "hosts": "NodeList",
    "comment": "Comment",
}
_SQUEUE_ARGUMENTS = ("squeue", "--all", "--array", "--noheader", "--sort=i", "--states=PD,R,CF")
_QUERY_TIMEOUT_S = 30
_RELEASE_TIMEOUT_S = 120
_MAX_JOBS_PER_COMMAND = 2000


class _Allocations(NamedTuple):
    """The distinct hosts, and one entry in each index array for every (running job, host) pair."""

    hosts: list[str]
    job_indices: IndexArray
    host_indices: IndexArray


class SlurmBackend:
    """A `SchedulerBackend` for Slurm. A job opts in by having the site's `comment`."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def get_snapshot(self) -> ClusterSnapshot:
        time_s = time.time()
        cells = _run_squeue()
        if self._has_accrue_always_flag:
            cells["accrue"] = "N/A"
        return parse_snapshot(self._site, cells, time_s)

    def apply_commands(self, commands: Sequence[JobCommand]) -> None:
        errors = []
        for offset in range(0, len(commands), _MAX_JOBS_PER_COMMAND):
            batch = commands[offset : offset + _MAX_JOBS_PER_COMMAND]
            job_list = ",".join(command.job_id for command in batch)
            try:
                run_command(["scontrol", "release", job_list], _RELEASE_TIMEOUT_S)
            except FlexhallError as error:  # one job may have ended, so continue with the rest
                errors.append(error)
        if errors:
            raise errors[0]

    def list_nodes(self) -> list[str]:
        arguments = ["sinfo", "--all", "--Node", "--noheader", "--format=%N"]
        return sorted(set(run_command(arguments, _QUERY_TIMEOUT_S).split()))

    @cached_property
    def _has_accrue_always_flag(self) -> bool:
        """Whether held jobs accrue priority, so that `AccrueTime` does not imply eligibility."""
        return "ACCRUE_ALWAYS" in run_command(["scontrol", "show", "config"], _QUERY_TIMEOUT_S)


def parse_snapshot(site: Site, cells: pd.DataFrame, time_s: float) -> ClusterSnapshot:
    """Build a snapshot from the output of an `squeue` command that ran at Unix time `time_s`.

    `cells` has one row of strings per job, with the columns of `_SQUEUE_FIELDS_BY_COLUMN`.
    """
    jobs = _parse_jobs(site, cells)
    has_opted_in = cells["comment"] == site.follow.comment
    jobs["type"] = np.where(has_opted_in, classify_jobs(site, jobs), NO_JOB_TYPE)

    is_running = cells["state"].isin(RUNNING_STATES)
    is_waiting = has_opted_in & ~is_running
    has_any_hold = cells["reason"].str.contains("(?i)held")
    has_user_hold = is_waiting & (cells["reason"] == "JobHeldUser")
    # A job that has ever been eligible accrues priority, so its hold was not made at submission.
    was_eligible = _parse_unix_times_s(cells["accrue"]).notna()

    allocations = _parse_allocations(cells["hosts"][is_running].tolist())
    held_jobs = jobs[has_user_hold & ~was_eligible]
    return ClusterSnapshot(
        time_s=time_s,
        held_jobs=held_jobs.sort_values(["type", "submit_s"], kind="stable"),
        pending_jobs=jobs[is_waiting & ~has_any_hold],
        running_jobs=jobs[is_running],
        hosts=allocations.hosts,
        allocation_job_indices=allocations.job_indices,
        allocation_host_indices=allocations.host_indices,
        owner_held_job_ids=tuple(cells["id"][has_user_hold & was_eligible].tolist()),
    )


def _run_squeue() -> pd.DataFrame:
    """Return the cells of all pending and running jobs, with times as Unix time."""
    # Job names and comments may contain any character, so the delimiter is random.
    delimiter = f"<{secrets.token_hex(4)}>"
    fields = ",".join(f"{field}:{delimiter}" for field in _SQUEUE_FIELDS_BY_COLUMN.values())
    output = run_command(
        [*_SQUEUE_ARGUMENTS, f"--Format={fields}"],
        _QUERY_TIMEOUT_S,
        extra_environment={"SLURM_TIME_FORMAT": "%s"},
    )
    *cells, _trailing_newline = output.split(delimiter)
    column_count = len(_SQUEUE_FIELDS_BY_COLUMN)
    if len(cells) % column_count:
        raise FlexhallError(
            f"squeue must print {column_count} fields per job, got {len(cells)} fields in total"
        )
    return pd.DataFrame(
        {
            column: pd.Series(cells[index::column_count], dtype=str).str.strip()
            for index, column in enumerate(_SQUEUE_FIELDS_BY_COLUMN)
        }
    )


def _parse_jobs(site: Site, cells: pd.DataFrame) -> pd.DataFrame:
    sheet = Sheet(
        source="squeue", sheet_name=None, cells=cells, locale=site, dot_is_decimal=True, notes=[]
    )
    limit_s = parse_duration_s(Column(sheet, "limit", cells["limit"]))
    jobs = cells[["id", "name"]].assign(
        partition=parse_first_partition(cells["partition"]),
        nodes=parse_min_node_count(Column(sheet, "nodes", cells["nodes"])),
        cores=parse_count(Column(sheet, "cores", cells["cores"])),
        limit_s=np.where(np.isnan(limit_s), np.inf, limit_s),
        submit_s=_parse_unix_times_s(cells["submit"]),
        start_s=_parse_unix_times_s(cells["start"]),
        ready=cells["reason"].str.fullmatch(READY_REASON_PATTERN),
    )
    if cores_per_node := site.require_cluster().cores_per_node:
        jobs["nodes"] = compute_fractional_nodes(jobs, cores_per_node)
    return jobs


def _parse_allocations(hostlists: list[str]) -> _Allocations:
    # Most hostlists are a single name, and skipping their expansion is much faster.
    hosts_by_job = [
        expand_hostlist(hostlist) if "[" in hostlist or "," in hostlist else [hostlist]
        for hostlist in hostlists
    ]
    allocated_hosts = np.array(list(chain.from_iterable(hosts_by_job)), dtype=object)
    host_indices, unique_hosts = pd.factorize(allocated_hosts)
    host_counts = list(map(len, hosts_by_job))
    job_indices = np.repeat(np.arange(len(hosts_by_job)), host_counts).astype(np.intp)
    return _Allocations(unique_hosts.tolist(), job_indices, host_indices)


def _parse_unix_times_s(text: pd.Series) -> pd.Series:
    """Return NaN for a cell that is not an integer, such as `N/A`."""
    return text.where(text.str.fullmatch("[0-9]+")).astype("float64[pyarrow]").astype(float)
