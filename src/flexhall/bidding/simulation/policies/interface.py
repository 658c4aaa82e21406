"""Interface between a runtime policy and its callers, the simulator and the live controller.

A policy is a pure function `(now, types, queue, plan)` that is called once per tick. It reads the
first three arguments, and sets `plan[j].start` and `plan[j].cap_w` for every job type `j`.

    now     one TICK_CONTEXT record
    types   one POLICY_JOB_TYPE record per job type
    queue   QUEUED_COHORT records
    plan    one PLAN_ENTRY record per job type

The waiting cohorts of type `j` are `queue[types[j].first : types[j].last]`, oldest first, and its
jobs start in that order. Jobs are numbered in order of arrival, so starting every job up to the end
of a cohort means starting `cohort.through - types[j].started` jobs.

If `types[j].real` is set, each cohort is one logged job, whose count is its width divided by its
type's width. `start` is then rounded down to the end of a cohort by `round_down_job_count`.

The field names are public: users' policies read them.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from flexhall.utils.arrays import StructuredArray
from flexhall.utils.jit import jit_inline

TICK_CONTEXT = np.dtype(
    [
        ("time_s", "f8"),
        ("target_w", "f8"),  # target power of the whole cluster, including idle servers
        ("servers", "f8"),
        ("free_nodes", "f8"),
        ("idle_power_w", "f8"),  # power of one idle node
        ("power_w", "f8"),  # the bid's P
        ("reserve_w", "f8"),  # the bid's R
        ("theta", "f8"),  # the bid's theta
    ]
)

# Counts are floats, which avoids a conversion in every product with a power. Indices are unsigned,
# which avoids Numba's check for a negative index.
POLICY_JOB_TYPE = np.dtype(
    [
        ("running", "f8"),  # number of running jobs
        ("waiting", "f8"),  # number of waiting jobs
        ("started", "f8"),  # cumulative number of started jobs
        ("first", "u4"),  # queue index of the oldest waiting cohort
        ("last", "u4"),  # queue index after the newest waiting cohort
        ("nodes", "f8"),  # nodes per job
        ("weight", "f8"),  # the bid's weight; the weights sum to 1
        ("min_power_w", "f8"),
        ("max_power_w", "f8"),
        ("safe_power_w", "f8"),  # lowest cap at which every job ends within its time limit
        ("timely_power_w", "f8"),  # lowest safe cap that leaves half the allowed delay for waiting
        ("knee_power_w", "f8"),  # end of the steep part of the speed curve; at least the timely cap
        ("slack_s", "f8"),  # longest wait after which a job is still on time at the timely cap
        ("hunger", "f8"),  # power above idle relative to the mean: 0 if equal, 1 if double or more
        # Each of these fields is a permutation: types[k].by_x is the index of the k-th type.
        ("by_gain", "u4"),  # by decreasing speed gain per watt above the knee
        ("by_qos", "u4"),  # by increasing qos_threshold
        ("by_deadline", "u4"),  # by increasing deadline
        ("real", "u4"),  # 1 if the jobs come from a log or a scheduler
    ]
)

QUEUED_COHORT = np.dtype(
    [
        ("arrival_s", "f8"),
        ("through", "f8"),  # number of the cohort's last job
        ("work", "f8"),  # job size; a policy must not read it, since a scheduler does not know it
        ("limit_s", "f8"),
    ]
)

PLAN_ENTRY = np.dtype(
    [
        ("start", "f8"),  # number of jobs to start
        ("cap_w", "f8"),  # power cap per node
        ("rank", "f8"),  # scratch space for the policy, valid within one call
        ("cursor", "u8"),  # scratch space for the policy, valid within one call
    ]
)

POLICY_SIGNATURE = numba.void(
    numba.from_dtype(TICK_CONTEXT),
    numba.from_dtype(POLICY_JOB_TYPE)[::1],
    numba.from_dtype(QUEUED_COHORT)[::1],
    numba.from_dtype(PLAN_ENTRY)[::1],
)

Record = Any  # one element of a structured array; compiled code accesses its fields as attributes
PolicyFunction = Callable[[Record, StructuredArray, StructuredArray, StructuredArray], None]


# This is inlined into cached functions in other files. Clear Numba's cache after changing it.
@jit_inline
def round_down_job_count(job_type: Record, queue: StructuredArray, max_count: float) -> float:
    """Return the largest value for `start` that is at most `max_count` and splits no job."""
    if not job_type.real:
        return np.floor(max_count)
    count = 0.0
    index = np.uint64(job_type.first)
    while index < job_type.last and queue[index].through - job_type.started <= max_count:
        count = queue[index].through - job_type.started
        index += np.uint64(1)
    return count
