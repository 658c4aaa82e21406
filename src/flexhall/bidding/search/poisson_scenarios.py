"""Sample scenario sets for a site with Poisson arrivals."""

from dataclasses import dataclass, replace

import numpy as np

from flexhall.bidding.search.scenarios import (
    BidInterval,
    IntervalScenarioSet,
    Scenario,
    SteadyStateScenarioSet,
)
from flexhall.bidding.search.signal_split import TRAINING_HOURS
from flexhall.bidding.simulation.arrivals import PoissonArrivals
from flexhall.bidding.simulation.chunks import (
    CHUNK_HOURS,
    MAX_RUN_HOURS,
    SimulationChunk,
    count_ticks,
    split_ticks,
)
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State, compute_lookahead_hours
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.parallel import map_parallel

MAX_COHORTS = 50_000_000  # a scenario set keeps its cohorts in memory, at 32 bytes each
MAX_TICKS = 25_000_000

_MIN_CHUNK_COUNT = 16
_LOAD_SHIFT_SIGMAS = 3
_MAX_LOAD_SHIFT = 0.3
_TARGET_LOAD_CV = 0.01
_MAX_LENGTH_FACTOR = 5
_MIN_LATE_LIMIT = 0.001
# Sample enough jobs that this many would be late at the limit. If none is, the bound is under it.
_LATE_JOBS_AT_LIMIT = 5


@dataclass(frozen=True)
class PoissonScenarioSampler:
    """Sample scenarios on one part of the signal, with arrivals from one random stream."""

    site: Site
    workload: Workload
    signal: Signal
    seed: tuple[int, ...]
    thread_count: int

    def sample_steady(self, min_hours: float) -> SteadyStateScenarioSet:
        """Sample one long scenario, whose first half has a light load and second half a heavy one.

        Each half's arrival rate is shifted from the mean by up to three standard errors. Otherwise
        a sample below the mean load could pass a bid that cannot sustain the mean.
        """
        workload = self.workload
        period_s = self.signal.period_s
        hours = _compute_steady_hours(workload, min_hours)
        self._validate_size(workload.warmup_hours + hours)
        warmup_ticks = count_ticks(workload.warmup_hours, period_s)
        half_ticks = count_ticks(hours / 2, period_s)
        midpoint_tick = warmup_ticks + half_ticks
        spare_capacity = 1 / self.site.require_cluster().utilization - 1
        load_shift = min(
            _LOAD_SHIFT_SIGMAS * workload.compute_load_cv(hours / 2),
            spare_capacity / 2,
            _MAX_LOAD_SHIFT,
        )

        def sample_chunk(ticks: range) -> SimulationChunk:
            load_factor = 1 + load_shift if ticks.start >= midpoint_tick else 1 - load_shift
            shifted_workload = replace(workload, jobs_per_s=workload.jobs_per_s * load_factor)
            return PoissonArrivals(shifted_workload, self.seed).create_chunk(self.signal, ticks)

        boundaries = [0, warmup_ticks, midpoint_tick, midpoint_tick + half_ticks]
        chunk_ticks = split_ticks(
            boundaries, count_ticks(self._compute_chunk_hours(hours), period_s)
        )
        scenario = list(map_parallel(sample_chunk, chunk_ticks, self.thread_count))
        return SteadyStateScenarioSet(
            self.site, workload, self.signal, [scenario], warmup_ticks * period_s
        )

    def sample_interval(
        self, state: State, interval: BidInterval, max_scenario_count: int
    ) -> IntervalScenarioSet:
        """Sample scenarios of the interval that start at even steps through the signal.

        To bound the run time, a long lookahead lowers the count to as little as a third.
        """
        lookahead_hours = min(
            compute_lookahead_hours(state, self.workload), interval.max_lookahead_hours
        )
        affordable_count = round(3 * max_scenario_count / (1 + lookahead_hours))
        scenario_count = max(min(max_scenario_count, affordable_count), max_scenario_count // 3)
        chunk_ticks = interval.compute_chunk_tick_ranges(lookahead_hours, self.signal.period_s)
        self._validate_size(scenario_count * chunk_ticks[-1].stop * self.signal.period_s / 3600)

        def sample_scenario(index: int) -> Scenario:
            arrivals = PoissonArrivals(self.workload, (*self.seed, index))
            signal_offset = index * len(self.signal.values) // scenario_count
            return [
                arrivals.create_chunk(self.signal, ticks, signal_offset) for ticks in chunk_ticks
            ]

        scenarios = list(map_parallel(sample_scenario, range(scenario_count), self.thread_count))
        return IntervalScenarioSet(
            self.site, self.workload, self.signal, scenarios, state, interval
        )

    def _compute_chunk_hours(self, hours: float) -> float:
        """Return a chunk length that leaves enough chunks to estimate the variance between them."""
        deadline_hours = self.workload.max_deadline_s / 3600
        chunk_hours = min(max(CHUNK_HOURS, deadline_hours), hours / _MIN_CHUNK_COUNT)
        if self.workload.min_run_hours <= 24:
            return min(chunk_hours, self.signal.hours / 4)
        return chunk_hours

    def _validate_size(self, hours: float) -> None:
        tick_count = hours * 3600 / self.signal.period_s
        cohort_count = tick_count * self.workload.compute_cohorts_per_tick(self.signal.period_s)
        if hours > MAX_RUN_HOURS or tick_count > MAX_TICKS or cohort_count > MAX_COHORTS:
            raise InputError(
                f"a bid for this site needs {hours:,.0f} simulated hours, with {tick_count:,.0f} "
                f"ticks and {cohort_count:,.0f} cohorts of jobs, and the limits are "
                f"{MAX_RUN_HOURS:,} h, {MAX_TICKS:,} and {MAX_COHORTS:,}; lower the largest "
                "qos_threshold, or merge job types"
            )


def _compute_steady_hours(workload: Workload, min_hours: float) -> float:
    """Return `min_hours`, extended for long deadlines, rare job types, or a load of few jobs."""
    has_arrivals = workload.jobs_per_s > 0
    late_limits = np.maximum(workload.max_late_share[has_arrivals], _MIN_LATE_LIMIT)
    required_job_counts = _LATE_JOBS_AT_LIMIT / late_limits
    rare_type_hours = (required_job_counts / workload.jobs_per_s[has_arrivals]).max() / 3600
    load_hours = min_hours * (workload.compute_load_cv(TRAINING_HOURS) / _TARGET_LOAD_CV) ** 2
    sampling_hours = min(max(rare_type_hours, load_hours), _MAX_LENGTH_FACTOR * min_hours)
    deadline_hours = workload.min_run_hours * min(min_hours / TRAINING_HOURS, 2)
    return max(min_hours, sampling_hours, deadline_hours)
