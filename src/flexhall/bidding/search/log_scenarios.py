"""Sample scenario sets from a site's job log, in contiguous periods that preserve its bursts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.search.scenarios import (
    BidInterval,
    IntervalScenarioSet,
    IntervalStartState,
    SteadyStateScenarioSet,
)
from flexhall.bidding.simulation.arrivals import ReplayedArrivals
from flexhall.bidding.simulation.chunks import count_ticks, split_ticks
from flexhall.bidding.simulation.job_sources import LOGGED_LOOKAHEAD_HOURS
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.cohorts import resample_days, slice_arrivals
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_sizes import sample_unknown_job_sizes
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray, StructuredArray
from flexhall.utils.datetimes import DAY_S

_START_TIME_STEP_S = 1200
# Sample from this share of the start times: those whose load is nearest to the state's.
_SIMILAR_LOAD_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class LogIntervalScenarioSet(IntervalScenarioSet):
    """Interval scenarios that each have their own sample of the state's unknown job sizes."""

    sized_states: list[State]

    @cached_property
    def interval_start_states(self) -> list[IntervalStartState]:
        # Unavoidably late jobs are late in the uncapped reference too, so none is excluded.
        excluded_jobs = np.zeros(len(self.site.job_types))
        start_states = []
        for state, scenario in zip(self.sized_states, self.scenarios, strict=True):
            simulation = self._create_simulation(state, (-math.inf, math.inf))
            self._run_committed_bids(simulation, scenario)
            start_states.append(IntervalStartState(simulation, excluded_jobs))
        return start_states

    def _count_scenario_jobs(
        self, metrics: MetricsTable, start_state: IntervalStartState
    ) -> dict[str, FloatArray]:
        """Count unfinished jobs that are still on time too, since most outlast the scenario."""
        timed_jobs = metrics.timed_jobs.sum(axis=0)
        return super()._count_scenario_jobs(metrics, start_state) | {
            "counted_jobs": timed_jobs,
            "timed_jobs": timed_jobs,
            "total_wait_s": metrics.total_wait_s.sum(axis=0),
            "total_run_s": metrics.total_run_s.sum(axis=0),
        }


@dataclass(frozen=True, eq=False)
class LogScenarioSampler:
    """Sample scenarios on one part of the signal and some of the log's days."""

    site: Site
    workload: Workload
    signal: Signal
    seed: tuple[int, ...]
    job_log: JobLog
    cohorts: StructuredArray  # the whole log, with times in seconds since its start
    day_starts_s: FloatArray  # start of each day to sample from, on the same clock

    def sample_steady(self, day_count: int) -> SteadyStateScenarioSet:
        """Sample `day_count` whole days, after one more as the warm-up."""
        rng = np.random.default_rng(self.seed)
        cohorts = resample_days(self.cohorts, self.day_starts_s, day_count + 1, rng)
        arrivals = ReplayedArrivals(self.workload, cohorts)
        ticks_per_day = count_ticks(24, self.signal.period_s)
        days = split_ticks([0, ticks_per_day * (day_count + 1)], ticks_per_day)
        scenario = [arrivals.create_chunk(self.signal, ticks) for ticks in days]
        warmup_s = ticks_per_day * self.signal.period_s
        return SteadyStateScenarioSet(self.site, self.workload, self.signal, [scenario], warmup_s)

    def sample_interval(
        self, state: State, interval: BidInterval, scenario_count: int
    ) -> LogIntervalScenarioSet:
        """Sample the arrivals that followed times when the cluster was about as busy as `state`."""
        rng = np.random.default_rng(self.seed)
        chunk_ticks = interval.compute_chunk_tick_ranges(
            LOGGED_LOOKAHEAD_HOURS, self.signal.period_s
        )
        duration_s = chunk_ticks[-1].stop * self.signal.period_s
        scenarios = []
        for index, start_s in enumerate(self._sample_start_times_s(state, scenario_count, rng)):
            cohorts = slice_arrivals(self.cohorts, start_s, duration_s)
            arrivals = ReplayedArrivals(self.workload, cohorts)
            signal_offset = index * len(self.signal.values) // scenario_count
            scenarios.append(
                [arrivals.create_chunk(self.signal, ticks, signal_offset) for ticks in chunk_ticks]
            )
        sized_states = sample_unknown_job_sizes(
            state, self.workload, self.cohorts, scenario_count, rng
        )
        return LogIntervalScenarioSet(
            self.site, self.workload, self.signal, scenarios, state, interval, sized_states
        )

    def _sample_start_times_s(
        self, state: State, sample_count: int, rng: np.random.Generator
    ) -> FloatArray:
        times_s = np.add.outer(self.day_starts_s, np.arange(0, DAY_S, _START_TIME_STEP_S)).ravel()
        state_nodes = state.running["count"] @ self.workload.nodes[state.running["type"]]
        logged_nodes, _ = self.job_log.compute_node_usage(self.job_log.start_s + times_s)
        distances = np.abs(logged_nodes - state_nodes) + rng.random(len(times_s))  # breaks ties
        similar_times_s = times_s[distances <= np.quantile(distances, _SIMILAR_LOAD_SHARE)]
        return rng.choice(
            similar_times_s, sample_count, replace=len(similar_times_s) < sample_count
        )
