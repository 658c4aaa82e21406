"""The input of a run, in chunks that are sampled once and can serve any number of bids."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flexhall.bidding.markets import Rates
from flexhall.bidding.workload.job_types import Workload
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray, StructuredArray
from flexhall.utils.jit import jit_compile

CHUNK_HOURS = 3
MAX_RUN_HOURS = 3 * 8760


@dataclass(frozen=True)
class SimulationChunk:
    """A few hours of signal, and the jobs that arrive at its ticks."""

    signal: FloatArray  # one sample for each tick
    arrivals: StructuredArray  # cohorts in order of arrival
    cohort_counts: StructuredArray  # number of arriving cohorts, by job type
    has_unit_size: StructuredArray  # whether every arriving job has size 1, by job type
    arrived_node_s: float  # work of the arriving jobs
    arrived_variance: float  # Poisson variance of that work: the sum of squared node-seconds
    rates: Rates | None = None  # prices that replace the site's own during this chunk


def build_chunk(
    workload: Workload, signal: FloatArray, arrivals: StructuredArray
) -> SimulationChunk:
    return SimulationChunk(signal, arrivals, *_summarize_arrivals(arrivals, workload.node_seconds))


@jit_compile
def _summarize_arrivals(
    arrivals: StructuredArray, type_node_s: FloatArray
) -> tuple[StructuredArray, StructuredArray, float, float]:
    """Return `cohort_counts`, `has_unit_size`, `arrived_node_s` and `arrived_variance`."""
    cohort_counts = np.zeros(len(type_node_s), np.int64)
    has_unit_size = np.ones(len(type_node_s), np.bool_)
    arrived_node_s = 0.0
    arrived_variance = 0.0
    for cohort in arrivals:
        job_node_s = type_node_s[cohort.type] * cohort.work
        cohort_counts[cohort.type] += 1
        has_unit_size[cohort.type] &= cohort.work == 1
        arrived_node_s += cohort.count * job_node_s
        arrived_variance += cohort.count * job_node_s**2
    return cohort_counts, has_unit_size, arrived_node_s, arrived_variance


def count_ticks(hours: float, period_s: float) -> int:
    """Return the number of ticks that cover `hours`."""
    return math.ceil(hours * 3600 / period_s - 1e-6)


def split_ticks(boundaries: list[int], max_tick_count: int) -> list[range]:
    """Divide the ticks between boundaries into equal ranges of at most `max_tick_count`."""
    tick_ranges = []
    for start, stop in pairwise(sorted(set(boundaries))):
        range_count = math.ceil((stop - start) / max_tick_count)
        edges = [start + (stop - start) * index // range_count for index in range(range_count + 1)]
        tick_ranges += [range(*pair) for pair in pairwise(edges)]
    return tick_ranges


def validate_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be in [0, {2**32 - 1}], got {seed}")
