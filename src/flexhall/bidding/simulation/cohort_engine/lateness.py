"""Counting of late jobs from the engine state. `cohort_engine.state` describes the arrays."""

import numpy as np

from flexhall.bidding.simulation.policies.interface import Record
from flexhall.utils.arrays import FloatArray, StructuredArray
from flexhall.utils.jit import jit_compile, jit_inline

# Half-open interval [start_s, end_s). Only jobs that arrive in it count toward the late share.
ArrivalWindow = tuple[float, float]

# Totals over the logged jobs of one type. Every field but `killed_count` is limited to the window.
LOGGED_JOB_TOTALS = np.dtype(
    [
        ("job_count", "f8"),
        ("late_count", "f8"),
        ("killed_count", "f8"),
        ("wait_s", "f8"),
        ("run_s", "f8"),
    ]
)

_DEADLINE_TOLERANCE_S = 1e-7  # a job that ends exactly at its deadline is on time


@jit_compile
def count_ended_poisson_jobs(
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    since_s: float,
    window: ArrivalWindow,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Count the jobs that ended after `since_s`.

    Returns:
        Three arrays of shape (type_count,): the total size of the jobs, the number that arrived in
        `window`, and the number of those that were late.
    """
    ended_work = np.zeros(len(type_states))
    job_counts = np.zeros(len(type_states))
    late_counts = np.zeros(len(type_states))
    for type_index, type_state in enumerate(type_states):
        total_work = 0.0
        total_job_count = 0.0
        total_late_count = 0.0
        for batch_index in range(type_state.batch_region_start, type_state.sentinel_index):
            batch = batches[batch_index]
            if since_s < batch.end_s < np.inf:
                end_offset = batches[batch_index + 1].job_offset
                job_count, late_count = _count_batch_jobs(
                    type_state, queue, batch, end_offset, batch.end_s, window
                )
                total_work += (end_offset - batch.job_offset) * queue[batch.queue_index].work
                total_job_count += job_count
                total_late_count += late_count
        ended_work[type_index] = total_work
        job_counts[type_index] = total_job_count
        late_counts[type_index] = total_late_count
    return ended_work, job_counts, late_counts


@jit_compile
def count_overdue_poisson_jobs(
    types: StructuredArray,
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    time_s: float,
    window: ArrivalWindow,
) -> FloatArray:
    """Count, by type, the jobs in `window` that are unfinished and already late at `time_s`."""
    overdue_counts = np.zeros(len(types))
    for type_index, type_state in enumerate(type_states):
        for batch_index in range(type_state.oldest_batch_index, type_state.sentinel_index):
            batch = batches[batch_index]
            if batch.end_s == np.inf:
                end_offset = batches[batch_index + 1].job_offset
                _, late_count = _count_batch_jobs(
                    type_state, queue, batch, end_offset, time_s, window
                )
                overdue_counts[type_index] += late_count

        job_type = types[type_index]
        job_offset = job_type.started
        for cohort in queue[job_type.first : job_type.last]:
            if _arrived_in_window(cohort, window) and _is_late(type_state, cohort, time_s):
                overdue_counts[type_index] += cohort.through - job_offset
            job_offset = cohort.through
    return overdue_counts


@jit_inline
def _count_batch_jobs(
    type_state: Record,
    queue: StructuredArray,
    batch: Record,
    end_offset: float,
    end_s: float,
    window: ArrivalWindow,
) -> tuple[float, float]:
    """Count a batch's jobs in `window`, and those of them that are late if they end at `end_s`.

    `end_offset` is the `job_offset` of the next batch.
    """
    _, window_end_s = window
    queue_index = batch.queue_index
    job_offset = batch.job_offset
    job_count = end_offset - job_offset
    late_count = 0.0
    while job_offset < end_offset:
        cohort = queue[queue_index]
        overlap_count = min(cohort.through, end_offset) - job_offset
        if not _arrived_in_window(cohort, window):
            job_count -= overlap_count
        elif _is_late(type_state, cohort, end_s):
            late_count += overlap_count
        elif end_s <= window_end_s:
            break  # later cohorts have the same size and arrived later, so they are on time too
        queue_index += np.uint64(1)
        job_offset += overlap_count
    return job_count, late_count


@jit_compile
def count_ended_logged_jobs(
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    since_s: float,
    period_s: float,
    window: ArrivalWindow,
) -> tuple[FloatArray, StructuredArray]:
    """Total the logged jobs that ended after `since_s`. Each batch is one job.

    Returns:
        The total size of the jobs and a `LOGGED_JOB_TOTALS` record, each by type.
    """
    ended_work = np.zeros(len(type_states))
    totals = np.zeros(len(type_states), LOGGED_JOB_TOTALS)
    for type_index, type_state in enumerate(type_states):
        type_totals = totals[type_index]
        for batch_index in range(type_state.batch_region_start, type_state.sentinel_index):
            batch = batches[batch_index]
            if since_s < batch.end_s < np.inf:
                job = queue[batch.queue_index]
                relative_width = batches[batch_index + 1].job_offset - batch.job_offset
                ended_work[type_index] += relative_width * job.work
                run_s = batch.end_s - batch.start_s
                type_totals.killed_count += run_s > job.limit_s + period_s
                is_late = _is_late(type_state, job, batch.end_s)
                _add_job_if_in_window(type_totals, job, batch.start_s, run_s, is_late, window)
    return ended_work, totals


@jit_compile
def count_unfinished_logged_jobs(
    types: StructuredArray,
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    time_s: float,
    period_s: float,
    window: ArrivalWindow,
) -> StructuredArray:
    """Total the running and waiting logged jobs, as if each ran uncapped from `time_s`.

    Returns:
        One `LOGGED_JOB_TOTALS` record per type.
    """
    totals = np.zeros(len(types), LOGGED_JOB_TOTALS)
    for type_index, type_state in enumerate(type_states):
        type_totals = totals[type_index]
        for batch in batches[type_state.batch_region_start : type_state.sentinel_index]:
            if batch.end_s == np.inf:
                job = queue[batch.queue_index]
                remaining_work = max(batch.finish_virtual_time - type_state.virtual_time, 0)
                end_s = time_s + remaining_work * type_state.min_runtime_s
                run_s = end_s - batch.start_s
                type_totals.killed_count += run_s > job.limit_s + period_s
                is_late = _is_late(type_state, job, end_s)
                _add_job_if_in_window(type_totals, job, batch.start_s, run_s, is_late, window)

        job_type = types[type_index]
        for job in queue[job_type.first : job_type.last]:
            run_s = job.work * type_state.min_runtime_s
            is_late = _is_late(type_state, job, time_s + run_s)
            _add_job_if_in_window(type_totals, job, time_s, run_s, is_late, window)
    return totals


@jit_inline
def _add_job_if_in_window(
    totals: Record, job: Record, start_s: float, run_s: float, is_late: bool, window: ArrivalWindow
) -> None:
    if _arrived_in_window(job, window):
        totals.job_count += 1
        totals.late_count += is_late
        totals.wait_s += start_s - job.arrival_s
        totals.run_s += run_s


@jit_inline
def _arrived_in_window(cohort: Record, window: ArrivalWindow) -> bool:
    start_s, end_s = window
    return start_s <= cohort.arrival_s < end_s


@jit_inline
def _is_late(type_state: Record, cohort: Record, end_s: float) -> bool:
    max_sojourn_s = max(
        cohort.work * type_state.deadline_s,
        cohort.work * type_state.min_runtime_s + type_state.grace_s,
    )
    return end_s - cohort.arrival_s > max_sojourn_s + _DEADLINE_TOLERANCE_S
