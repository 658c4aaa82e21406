"""Convert logged jobs to the simulator's cohorts, and select periods of their arrivals."""

from bisect import bisect_left

import numpy as np

from flexhall.bidding.workload.classification import classify_all_jobs
from flexhall.bidding.workload.job_log import JobLog, validate_jobs_fit_cluster
from flexhall.bidding.workload.job_types import COHORT, Workload, build_workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray, IndexArray, StructuredArray
from flexhall.utils.datetimes import DAY_S

# Counts are multiples of 1 / 4096, a power of two, so that their floating-point sums are exact.
COUNT_DENOMINATOR = 4096
TIME_LIMIT_TOLERANCE_S = 1e-3


def build_job_cohorts(
    workload: Workload,
    type_indices: IndexArray,
    nodes: FloatArray,
    sizes: FloatArray,
    limit_s: FloatArray,
) -> StructuredArray:
    """Build one cohort for each job, with an arrival time of 0. Each array has one entry per job.

    A cohort's count is the job's `nodes` divided by its type's. A `limit_s` of NaN becomes the
    type's time limit. If a type has no time limit, none of its jobs has one.
    """
    type_limit_s = workload.time_limit_s[type_indices]
    count_numerators = np.floor(COUNT_DENOMINATOR * nodes / workload.nodes[type_indices])
    cohorts = np.zeros(len(type_indices), COHORT)
    cohorts["type"] = type_indices
    cohorts["work"] = sizes
    cohorts["count"] = count_numerators.clip(min=1) / COUNT_DENOMINATOR
    cohorts["limit_s"] = np.where(np.isnan(limit_s) | np.isinf(type_limit_s), type_limit_s, limit_s)
    return cohorts


def build_log_cohorts(site: Site, job_log: JobLog) -> StructuredArray:
    """Build one cohort for each logged job, sorted by arrival time relative to the log's start.

    Raises:
        InputError: If a job needs more nodes than the cluster has, or matches no job type.
    """
    validate_jobs_fit_cluster(job_log.table, site.require_cluster().servers, job_log.source)
    workload = build_workload(site)
    type_indices = classify_all_jobs(site, job_log.table, job_log.source)
    sizes = job_log["run_s"] / workload.min_runtime_s[type_indices]
    cohorts = build_job_cohorts(workload, type_indices, job_log["nodes"], sizes, job_log["limit_s"])
    cohorts["arrival_s"] = (job_log["submit_s"] - job_log.start_s).clip(min=0)
    return cohorts


def clear_limits_exceeded_uncapped(
    cohorts: StructuredArray, uncapped_runtime_s: FloatArray
) -> None:
    """Remove, in place, each time limit that the job reaches even uncapped.

    Such a job must not count as killed by capping.
    """
    reaches_limit = uncapped_runtime_s >= cohorts["limit_s"] - TIME_LIMIT_TOLERANCE_S
    cohorts["limit_s"][reaches_limit] = np.inf


def slice_arrivals(
    cohorts: StructuredArray, start_s: float, duration_s: float, new_start_s: float = 0
) -> StructuredArray:
    """Copy the cohorts that arrive in a period, and shift that period to begin at `new_start_s`.

    `cohorts` must be sorted by arrival time.
    """
    start_index = bisect_left(cohorts["arrival_s"], start_s)
    end_index = bisect_left(cohorts["arrival_s"], start_s + duration_s)
    arrivals = cohorts[start_index:end_index].copy()
    arrivals["arrival_s"] += new_start_s - start_s
    return arrivals


def resample_days(
    cohorts: StructuredArray, day_starts_s: FloatArray, day_count: int, rng: np.random.Generator
) -> StructuredArray:
    """Concatenate `day_count` days of arrivals in random order, starting at time 0.

    The method is a block bootstrap without replacement: each of `day_starts_s` is used once before
    any is repeated. `cohorts` must be sorted by arrival time.
    """
    permutation_count = day_count // len(day_starts_s) + 1
    permutations = [rng.permutation(day_starts_s) for _ in range(permutation_count)]
    sampled_starts_s = np.concatenate(permutations)[:day_count]
    days = [
        slice_arrivals(cohorts, start_s, DAY_S, day_index * DAY_S)
        for day_index, start_s in enumerate(sampled_starts_s)
    ]
    return np.concatenate(days)
