"""A log of the jobs that ran on a cluster."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from flexhall.bidding.workload.node_sharing import CoresPerNode
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.text import format_count

MAX_LOG_FILE_MB = 4000

# The smallest log on which a bid can be validated.
MIN_ACTIVE_DAYS = 7
MIN_JOB_COUNT = 200

# The period of an export starts at this quantile of the submit times. The earlier jobs are those
# that were still queued or running when the period began.
PERIOD_START_QUANTILE = 0.01


@dataclass(frozen=True, eq=False)
class JobLog:
    """Jobs to replay, as returned by `read_jobs`. `log[column]` is a column as a NumPy array.

    Attributes:
        table: One row for each job, sorted by submit time, with NaN for what the log omits. The
            columns are `id`, `submit_s`, `wait_s`, `run_s`, `nodes` (fractional for a job that
            shares a node), `limit_s`, `partition` and `power_w` (per node).
        source: Names of the files, as shown in messages.
        start_s: The submit time that is time 0 of a replay.
        header_node_count: Size of the cluster according to the file's header, if it has one.
        host_count: Number of distinct hosts in the log's node lists.
        cores_per_node: The configured or inferred cores of one node, overall or by partition.
        skipped: Number of skipped rows, by reason.
        notes: Assumptions that were made while reading the log.
        start_times_s: Start time of each job. An unknown wait counts as 0.
        day_starts_s: Start of each whole day, excluding the earliest 1% of submissions.
        too_short_reason: Why the log is too short to validate a bid on, or None if it is not.
    """

    table: pd.DataFrame
    source: str
    start_s: float
    header_node_count: int | None = None
    host_count: int = 0
    cores_per_node: CoresPerNode | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, column: str) -> FloatArray:
        return self.table[column].to_numpy()

    @property
    def start_times_s(self) -> FloatArray:
        return self["submit_s"] + np.nan_to_num(self["wait_s"])

    @property
    def day_starts_s(self) -> FloatArray:
        if self.table.empty:
            return np.array([self.start_s])
        first_s, last_s = np.quantile(self["submit_s"], [PERIOD_START_QUANTILE, 1], method="lower")
        day_count = max((last_s - first_s) // DAY_S, 1)
        return first_s + DAY_S * np.arange(day_count)

    @property
    def too_short_reason(self) -> str | None:
        day_numbers = self.day_starts_s.searchsorted(self["submit_s"], "right").clip(min=1)
        active_day_count = len(np.unique(day_numbers))
        job_count = len(self.table)
        if active_day_count >= MIN_ACTIVE_DAYS and job_count >= MIN_JOB_COUNT:
            return None
        return Diagnostic(
            "job_log_too_short",
            f"The job log is too short to validate a bid: it has {format_count(job_count, 'job')} "
            f"on {format_count(active_day_count, 'day')}. Import at least {MIN_JOB_COUNT} jobs "
            f"over {MIN_ACTIVE_DAYS} days, and preferably a month.",
            job_count=job_count,
            active_day_count=active_day_count,
        )

    def select_since(self, time_s: float) -> Self:
        """Return the log of the jobs that were submitted after a time.

        Args:
            time_s: A time on the log's clock. It becomes the result's `start_s`.
        """
        return replace(self, table=self.table[self["submit_s"] > time_s], start_s=time_s)

    def select_ended_by(self, time_s: float) -> Self:
        """Return the log of the jobs that had ended by a time.

        Args:
            time_s: A time on the log's clock.
        """
        return replace(self, table=self.table[self.start_times_s + self["run_s"] <= time_s])

    def compute_node_usage(self, times_s: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Count the nodes of the running jobs and of the waiting jobs at each time.

        Args:
            times_s: Times on the log's clock. Shape (time_count,).

        Returns:
            The nodes in use, and the nodes that waiting jobs request. Each has shape (time_count,).
        """
        submitted_nodes = self._accumulate_nodes(self["submit_s"], times_s)
        started_nodes = self._accumulate_nodes(self.start_times_s, times_s)
        ended_nodes = self._accumulate_nodes(self.start_times_s + self["run_s"], times_s)
        return started_nodes - ended_nodes, submitted_nodes - started_nodes

    def _accumulate_nodes(self, event_times_s: FloatArray, times_s: FloatArray) -> FloatArray:
        """For each of `times_s`, sum the nodes of the jobs whose event is at or before it."""
        order = np.argsort(event_times_s)
        cumulative_nodes = np.append(0, self["nodes"][order].cumsum())
        return cumulative_nodes[event_times_s[order].searchsorted(times_s, "right")]


def validate_jobs_fit_cluster(jobs: pd.DataFrame, server_count: int, source: str) -> None:
    """Raise `InputError` for the first job that needs more nodes than the cluster has."""
    oversized_jobs = jobs[jobs["nodes"] > server_count]
    if oversized_jobs.empty:
        return
    job = next(oversized_jobs.itertuples())
    raise InputError(
        f"{source}: job {job.id} needs {job.nodes:g} nodes, and the cluster has {server_count:,}; "
        "correct the number of servers, or remove that job"
    )
