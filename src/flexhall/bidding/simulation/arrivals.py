"""Arrival sources, which supply the jobs for any range of ticks."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flexhall.bidding.simulation.chunks import SimulationChunk, build_chunk
from flexhall.bidding.simulation.poisson_sampling import sample_arrivals
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.cohorts import clear_limits_exceeded_uncapped
from flexhall.bidding.workload.job_types import Workload
from flexhall.utils.arrays import FloatArray, StructuredArray


class ArrivalSource(Protocol):
    def create_chunk(self, signal: Signal, ticks: range, signal_offset: int = 0) -> SimulationChunk:
        """Return the chunk for `ticks`. Any thread may call this, in any order.

        Args:
            signal: Repeated as often as needed.
            ticks: Counted from the start of the run.
            signal_offset: Index of the signal sample at tick 0.
        """


@dataclass(frozen=True)
class PoissonArrivals:
    """Sample each chunk's arrivals from a generator seeded by `seed` and the chunk's position."""

    workload: Workload
    seed: tuple[int, ...]

    def create_chunk(self, signal: Signal, ticks: range, signal_offset: int = 0) -> SimulationChunk:
        rng = np.random.default_rng([*self.seed, ticks.start, signal_offset])
        arrivals = sample_arrivals(self.workload, ticks, signal.period_s, rng)
        return build_chunk(self.workload, _slice_signal(signal, ticks, signal_offset), arrivals)


@dataclass(frozen=True)
class ReplayedArrivals:
    """Replay logged jobs, each at the first tick at or after its arrival."""

    workload: Workload
    cohorts: StructuredArray  # in order of arrival

    def create_chunk(self, signal: Signal, ticks: range, signal_offset: int = 0) -> SimulationChunk:
        arrival_times_s = self.cohorts["arrival_s"]
        start_index = bisect_right(arrival_times_s, signal.period_s * (ticks.start - 1))
        stop_index = bisect_right(arrival_times_s, signal.period_s * (ticks.stop - 1))
        arrivals = self.cohorts[start_index:stop_index].copy()
        uncapped_run_s = arrivals["work"] * self.workload.min_runtime_s[arrivals["type"]]
        clear_limits_exceeded_uncapped(arrivals, uncapped_run_s)
        return build_chunk(self.workload, _slice_signal(signal, ticks, signal_offset), arrivals)


def _slice_signal(signal: Signal, ticks: range, signal_offset: int) -> FloatArray:
    first_index = (ticks.start + signal_offset) % len(signal.values)
    return signal.values.take(first_index + np.arange(len(ticks)), mode="wrap")
