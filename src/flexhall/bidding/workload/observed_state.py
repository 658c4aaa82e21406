"""Convert a simulation's jobs to the state that a scheduler would report, without true sizes."""

import numpy as np

from flexhall.bidding.workload.job_types import LoggedWorkload, SizeDistribution, Workload
from flexhall.bidding.workload.state import State
from flexhall.utils.arrays import FloatArray, StructuredArray


def build_observed_state(
    true_state: State, workload: Workload, now_s: float, rng: np.random.Generator
) -> State:
    """Return a copy of `true_state` with times relative to `now_s`, and job sizes masked."""
    waiting = true_state.waiting.copy()
    waiting["arrival_s"] -= now_s
    _mask_job_sizes(waiting, np.zeros(len(waiting)), workload, rng)

    running = true_state.running.copy()
    running["arrival_s"] -= now_s
    running["start_s"] -= now_s
    completed_work = running["work"] - running["remaining_work"]
    _mask_job_sizes(running, completed_work, workload, rng)
    running["remaining_work"] = np.maximum(running["work"] - completed_work, 0)
    return State(waiting=waiting, running=running, notes=[], completed_work=completed_work)


def _mask_job_sizes(
    cohorts: StructuredArray,
    completed_work: FloatArray,
    workload: Workload,
    rng: np.random.Generator,
) -> None:
    """Overwrite the sizes in place: with NaN for logged jobs, and new samples for Poisson jobs."""
    if isinstance(workload, LoggedWorkload):
        # A limit removed by `clear_limits_exceeded_uncapped` would reveal that the job exceeds it.
        cohorts["limit_s"] = np.minimum(cohorts["limit_s"], workload.time_limit_s[cohorts["type"]])
        cohorts["work"] = np.nan
        return
    for type_index, distribution in enumerate(workload.size_distributions):
        has_type = cohorts["type"] == type_index
        cohorts["work"][has_type] = _sample_sizes_above(distribution, completed_work[has_type], rng)


def _sample_sizes_above(
    distribution: SizeDistribution, min_sizes: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Sample one size of at least each of `min_sizes`, by inverse transform sampling."""
    sizes, probabilities = distribution
    cdf = np.append(0, probabilities.cumsum())
    min_size_indices = sizes.searchsorted(min_sizes).clip(max=len(sizes) - 1)
    quantiles = rng.uniform(cdf[min_size_indices], cdf[-1])
    return sizes[cdf.searchsorted(quantiles, "right").clip(max=len(sizes)) - 1]
