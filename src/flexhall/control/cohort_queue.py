"""Present the scheduler's held jobs to a policy as its queue of cohorts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall.adapters.protocols import NO_JOB_TYPE, ClusterSnapshot
from flexhall.bidding.simulation.policies.builtin import URGENT_SLACK_SHARE
from flexhall.bidding.simulation.policies.interface import QUEUED_COHORT
from flexhall.bidding.workload.job_types import Workload
from flexhall.utils.arrays import FloatArray, StructuredArray

# A released job that is still held after this timeout may be released again.
_START_TIMEOUT_S = 30
_MAX_NON_URGENT_SLACK_SHARE = 0.9 * URGENT_SLACK_SHARE
_EPSILON = 1e-9


class _StartingJob(NamedTuple):
    release_s: float
    type_index: int
    nodes: float


class CohortQueueAdapter:
    """Converts held jobs to a policy's `queue` argument, and the policy's plan back to job ids.

    Each held job is one cohort. The adapter also tracks the *starting* jobs: those that it has
    released, and that no snapshot has yet shown running.

    `type_table` is the policy's `types` argument. The adapter updates its fields `first`, `last`,
    `started` and `waiting` in place.

    Attributes:
        pending_nodes: Nodes that the scheduler is about to give to ready jobs without a hold, not
            counting the starting jobs.
    """

    def __init__(self, workload: Workload, type_table: StructuredArray) -> None:
        self.pending_nodes = 0.0
        self._workload = workload
        self._type_table = type_table
        self._starting_jobs: dict[str, _StartingJob] = {}

    def update_snapshot(self, snapshot: ClusterSnapshot) -> None:
        ready_jobs = snapshot.pending_jobs[snapshot.pending_jobs["ready"]]
        waiting_ids = pd.concat([snapshot.held_jobs["id"], ready_jobs["id"]])
        self._prune_starting_jobs(waiting_ids, snapshot.time_s)
        is_starting = ready_jobs["id"].isin(self._starting_jobs)
        self.pending_nodes = float(ready_jobs["nodes"][~is_starting].sum())

        # The snapshot may predate a release, and then still shows a starting job as held.
        held_jobs = snapshot.held_jobs[~snapshot.held_jobs["id"].isin(self._starting_jobs)]
        has_type = held_jobs["type"] != NO_JOB_TYPE
        self._untyped_job_ids: list[str] = held_jobs["id"][~has_type].tolist()
        self._load_cohorts(held_jobs[has_type])

    def refresh_policy_queue(self, time_s: float, suppress_urgency: bool) -> StructuredArray:
        """Update the type table's job counts, and return the policy's `queue` argument.

        A policy may exceed its power target to start an urgent job. `suppress_urgency` prevents
        that by scaling down all job ages, so that jobs keep their order but none is urgent.
        """
        types = self._type_table
        types["started"] = self._cumulative_counts[types["first"]]
        types["waiting"] = self._cumulative_counts[types["last"]] - types["started"]
        ages_s = time_s - self._submit_s
        if suppress_urgency:
            ages_s = ages_s * self._compute_non_urgent_age_scale(ages_s)
        self._cohorts["arrival_s"][: len(ages_s)] = time_s - ages_s
        return self._cohorts

    def dequeue_jobs(self, start_counts: FloatArray, time_s: float) -> list[str]:
        """Remove jobs from the front of each type's queue, and count them as starting.

        Only whole jobs that fit within `start_counts`, the plan's `start` by job type, are removed.
        Return their ids, and those of all held jobs without a type.
        """
        job_ids = self._untyped_job_ids
        self._untyped_job_ids = []
        for type_index in np.flatnonzero(start_counts > 0).tolist():
            first = int(self._type_table["first"][type_index])
            last = int(self._type_table["last"][type_index])
            max_count = self._cumulative_counts[first] + start_counts[type_index] + _EPSILON
            counts_through_job = self._cumulative_counts[first + 1 : last + 1]
            stop = first + int(counts_through_job.searchsorted(max_count, "right"))
            self._type_table["first"][type_index] = stop

            dequeued_ids = self._job_ids[first:stop].tolist()
            for job_id, nodes in zip(dequeued_ids, self._nodes[first:stop].tolist(), strict=True):
                self._starting_jobs[job_id] = _StartingJob(time_s, type_index, nodes)
            job_ids += dequeued_ids
        return job_ids

    def compute_starting_nodes(self) -> FloatArray:
        """Return the total node count of the starting jobs of each type."""
        jobs = self._starting_jobs.values()
        type_indices = np.array([job.type_index for job in jobs], dtype=np.intp)
        nodes = np.array([job.nodes for job in jobs], dtype=float)
        return np.bincount(type_indices, nodes, minlength=len(self._type_table)).astype(float)

    def _prune_starting_jobs(self, waiting_ids: pd.Series, time_s: float) -> None:
        """Keep the starting jobs that are still waiting and have not timed out."""
        still_waiting_ids = waiting_ids[waiting_ids.isin(self._starting_jobs)].tolist()
        self._starting_jobs = {
            job_id: self._starting_jobs[job_id]
            for job_id in still_waiting_ids
            if self._starting_jobs[job_id].release_s > time_s - _START_TIMEOUT_S
        }

    def _load_cohorts(self, jobs: pd.DataFrame) -> None:
        """Replace the queue with `jobs`, which are sorted by type and then by submission time."""
        type_indices = jobs["type"].to_numpy()
        self._job_ids = jobs["id"].array
        self._nodes = jobs["nodes"].to_numpy(float)
        self._submit_s = jobs["submit_s"].to_numpy(float)
        running_totals = self._workload.compute_cohort_counts(self._nodes, type_indices).cumsum()
        self._cumulative_counts = np.append(0, running_totals)  # entry i sums the jobs before i

        # The extra entry is a sentinel, since a policy may read one past a type's last cohort.
        self._cohorts = np.zeros(len(jobs) + 1, QUEUED_COHORT)
        self._cohorts["through"] = np.append(running_totals, np.inf)
        self._cohorts["work"] = 1
        self._cohorts["limit_s"][: len(jobs)] = jobs["limit_s"]
        type_offsets = type_indices.searchsorted(np.arange(len(self._type_table) + 1))
        self._type_table["first"] = type_offsets[:-1]
        self._type_table["last"] = type_offsets[1:]

    def _compute_non_urgent_age_scale(self, ages_s: FloatArray) -> float:
        """Return the factor, at most 1, that keeps the oldest job of each type from urgency."""
        queued_types = self._type_table[self._type_table["first"] < self._type_table["last"]]
        if not len(queued_types):
            return 1
        used_slack_share = (ages_s[queued_types["first"]] / queued_types["slack_s"]).max()
        return min(_MAX_NON_URGENT_SLACK_SHARE / max(used_slack_share, _EPSILON), 1)
