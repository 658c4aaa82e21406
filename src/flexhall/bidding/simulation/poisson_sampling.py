"""Sampling of Poisson job arrivals as cohorts."""

import numpy as np

from flexhall.bidding.workload.job_types import COHORT, Workload
from flexhall.utils.arrays import FloatArray, IndexArray, StructuredArray
from flexhall.utils.jit import jit_compile, jit_inline

_MAX_INVERSION_MEAN = 20  # the cost of inverse transform sampling is linear in the mean
_CAPACITY_FACTOR = 1.02  # initial buffer size over the expected cohort count


def sample_arrivals(
    workload: Workload, ticks: range, period_s: float, rng: np.random.Generator
) -> StructuredArray:
    """Return the `COHORT` records that arrive during `ticks`, in order of arrival time."""
    streams = workload.build_arrival_streams(period_s)
    # Shuffle the streams, so that no job size is always first in the queue within a tick.
    order = rng.permutation(len(streams.sizes))
    return _sample_cohorts(
        streams.type_indices[order],
        streams.sizes[order],
        streams.jobs_per_tick[order],
        ticks.start,
        ticks.stop,
        period_s,
        rng,
    )


@jit_compile
def _sample_cohorts(
    type_indices: IndexArray,
    sizes: FloatArray,
    jobs_per_tick: FloatArray,
    first_tick: int,
    stop_tick: int,
    period_s: float,
    rng: np.random.Generator,
) -> StructuredArray:
    stream_count = len(sizes)
    zero_probabilities = np.exp(-jobs_per_tick)
    expected_cohort_count = (1 - zero_probabilities).sum() * (stop_tick - first_tick)
    cohorts = np.empty(int(_CAPACITY_FACTOR * expected_cohort_count) + 2 * stream_count, COHORT)
    cohort_count = 0
    for tick in range(first_tick, stop_tick):
        if cohort_count + stream_count > len(cohorts):
            cohorts = np.concatenate((cohorts, cohorts))  # double the capacity
        for stream in range(stream_count):
            mean = jobs_per_tick[stream]
            if mean > _MAX_INVERSION_MEAN:
                job_count = rng.poisson(mean)
            else:
                job_count = _invert_poisson_cdf(rng.random(), mean, zero_probabilities[stream])
            if job_count:
                cohort = cohorts[cohort_count]
                cohort.arrival_s = tick * period_s
                cohort.work = sizes[stream]
                cohort.type = type_indices[stream]
                cohort.limit_s = np.inf
                cohort.count = job_count
                cohort_count += 1
    return cohorts[:cohort_count]


@jit_inline
def _invert_poisson_cdf(quantile: float, mean: float, zero_probability: float) -> int:
    """Invert by sequential search, which uses one random number where NumPy's method uses many."""
    count = 0
    probability = zero_probability
    while quantile > probability > 0:
        count += 1
        quantile -= probability
        probability = probability * mean / count
    return count
