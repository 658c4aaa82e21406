"""Sample the unknown sizes of a state's jobs from the sizes in a job log.

A job's size is its uncapped run time divided by its type's `min_runtime_s`. Cohort arrays store it
in the field `work`. Completed and remaining work are the two parts of the size, in the same unit.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from flexhall.bidding.workload.cohorts import clear_limits_exceeded_uncapped
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State, drop_start_fields
from flexhall.utils.arrays import FloatArray, StructuredArray

MIN_JOBS_WITH_SAME_LIMIT = 5


def sample_unknown_job_sizes(
    state: State,
    workload: Workload,
    logged_cohorts: StructuredArray,
    sample_count: int,
    rng: np.random.Generator,
) -> list[State]:
    """Return `sample_count` copies of `state`, each with an independent sample of its NaN sizes.

    `state` must have one cohort for each job. The sizes in `logged_cohorts` form the empirical
    distribution that the samples are drawn from.
    """
    waiting_count = len(state.waiting)
    jobs = np.concatenate([state.waiting, drop_start_fields(state.running)])
    min_runtime_s = workload.min_runtime_s[jobs["type"]]
    elapsed_s = np.append(np.zeros(waiting_count), -state.running["start_s"])
    if state.completed_work is None:
        completed_work = elapsed_s / min_runtime_s
    else:
        completed_work = np.append(np.zeros(waiting_count), state.completed_work)

    sampled_sizes = _sample_conditional_sizes(
        logged_cohorts, jobs, completed_work, sample_count, rng
    )
    sampled_sizes = np.minimum(sampled_sizes, jobs["limit_s"] / min_runtime_s)
    sampled_sizes = sampled_sizes.clip(min=completed_work)

    known_sizes = jobs["work"]
    is_unknown = np.isnan(known_sizes)
    known_remaining_work = np.append(state.waiting["work"], state.running["remaining_work"])
    states = []
    for sizes in np.where(is_unknown, sampled_sizes, known_sizes):
        remaining_work = np.where(is_unknown, sizes - completed_work, known_remaining_work)
        uncapped_runtime_s = elapsed_s + remaining_work * min_runtime_s
        states.append(_replace_job_sizes(state, sizes, remaining_work, uncapped_runtime_s))
    return states


def _replace_job_sizes(
    state: State, sizes: FloatArray, remaining_work: FloatArray, uncapped_runtime_s: FloatArray
) -> State:
    """Return a copy of `state` with new sizes. Each array has the waiting jobs first."""
    waiting_count = len(state.waiting)
    waiting = state.waiting.copy()
    waiting["work"] = sizes[:waiting_count]
    clear_limits_exceeded_uncapped(waiting, uncapped_runtime_s[:waiting_count])

    running = state.running.copy()
    running["work"] = sizes[waiting_count:]
    running["remaining_work"] = remaining_work[waiting_count:]
    clear_limits_exceeded_uncapped(running, uncapped_runtime_s[waiting_count:])
    return replace(state, waiting=waiting, running=running)


def _sample_conditional_sizes(
    logged_cohorts: StructuredArray,
    jobs: StructuredArray,
    completed_work: FloatArray,
    sample_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Sample job sizes from the log's empirical distribution, conditional on the work done.

    A job's candidates are the logged jobs that are larger than its `completed_work`: those of the
    same type and time limit if there are at least five, and otherwise all of its type. A job with
    no candidate gets a size uniform between one and two times its `completed_work`, or size 1 if
    it has not started.

    Returns:
        Shape (sample_count, job_count).
    """
    sizes = completed_work * (1 + rng.random((sample_count, len(jobs))))
    sizes = sizes.clip(min=np.where(completed_work == 0, 1, 0))

    def resample_group(job_indices: pd.Index, sorted_sizes: FloatArray, min_count: int) -> None:
        """Overwrite the sizes of the jobs that have `min_count` candidates in `sorted_sizes`."""
        first_candidate_indices = sorted_sizes.searchsorted(completed_work[job_indices], "right")
        has_candidates = len(sorted_sizes) - first_candidate_indices >= min_count
        sampled_indices = rng.integers(
            first_candidate_indices[has_candidates],
            len(sorted_sizes),
            (sample_count, has_candidates.sum()),
        )
        sizes[:, job_indices[has_candidates]] = sorted_sizes[sampled_indices]

    group_keys = pd.DataFrame({"type": jobs["type"], "limit_s": jobs["limit_s"]})
    for type_index, type_group in group_keys.groupby("type"):
        same_type = logged_cohorts[logged_cohorts["type"] == type_index]
        same_type = same_type[np.argsort(same_type["work"])]
        for limit_s, limit_group in type_group.groupby("limit_s"):
            same_limit_sizes = same_type["work"][same_type["limit_s"] == limit_s]
            resample_group(limit_group.index, same_type["work"], min_count=1)
            resample_group(limit_group.index, same_limit_sizes, MIN_JOBS_WITH_SAME_LIMIT)
    return sizes
