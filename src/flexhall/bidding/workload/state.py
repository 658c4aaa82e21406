"""The jobs that are waiting and running when a simulation or a bid begins."""

from dataclasses import dataclass, field

import numpy as np

from flexhall.bidding.workload.job_types import COHORT, STARTED_COHORT, Workload
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray, StructuredArray
from flexhall.utils.datetimes import DAY_S

EMPTY_STATE_NOTE = Diagnostic("empty_state", "The state is an empty cluster.")


@dataclass(frozen=True, eq=False)
class State:
    """The jobs in a cluster, as returned by `read_state`. `State()` is an empty cluster.

    A row is a cohort: `count` jobs of one type and size that arrived together. Times are relative
    to now, so none is positive. At a site with a job log, a job's size (`work`) may be NaN for
    unknown.

    Attributes:
        waiting: Structured array of the waiting cohorts, in order of arrival within each job type.
        running: Structured array of the running cohorts, in order of start within each job type.
        notes: The number of jobs that were read, and any assumptions about them.
        completed_work: Work done so far by each running cohort, as a multiple of its type's size.
            None means that the jobs have run uncapped.
    """

    waiting: StructuredArray = field(default_factory=lambda: np.empty(0, COHORT))
    running: StructuredArray = field(default_factory=lambda: np.empty(0, STARTED_COHORT))
    notes: list[str] = field(default_factory=lambda: [EMPTY_STATE_NOTE])
    completed_work: FloatArray | None = None


def drop_start_fields(started_cohorts: StructuredArray) -> StructuredArray:
    """Convert an array of dtype `STARTED_COHORT` to dtype `COHORT`."""
    return started_cohorts[list(COHORT.names or ())].astype(COHORT)


def compute_time_to_deadline_s(cohorts: StructuredArray, workload: Workload) -> FloatArray:
    """Return the time from now until the deadline of each cohort of a state."""
    uncapped_runtime_s = cohorts["work"] * workload.min_runtime_s[cohorts["type"]]
    return cohorts["arrival_s"] + uncapped_runtime_s + workload.compute_allowed_delay_s(cohorts)


def compute_lookahead_hours(state: State, workload: Workload) -> float:
    """Return the longest deadline of the site or the state, with the state's clipped."""
    state_deadline_s = max(
        compute_time_to_deadline_s(jobs, workload).max(initial=0)
        for jobs in (state.waiting, state.running)
    )
    site_deadline_s = workload.max_deadline_s
    return max(site_deadline_s, min(state_deadline_s, max(3 * site_deadline_s, DAY_S))) / 3600


def count_unavoidably_late_jobs(state: State, workload: Workload, now_s: float = 0) -> FloatArray:
    """Count, by job type, the jobs that would be late even if all ran uncapped from `now_s`."""
    type_count = len(workload.nodes)
    late_counts = np.zeros(type_count)
    for cohorts, remaining_work in [
        (state.waiting, state.waiting["work"]),
        (state.running, state.running["remaining_work"]),
    ]:
        remaining_s = remaining_work * workload.min_runtime_s[cohorts["type"]]
        is_late = now_s + remaining_s > compute_time_to_deadline_s(cohorts, workload)
        late_counts += np.bincount(cohorts["type"], cohorts["count"] * is_late, type_count)
    return late_counts
