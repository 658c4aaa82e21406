"""Scenario sets: signal and arrivals that are fixed for all candidates (common random numbers)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.simulation.chunks import SimulationChunk, count_ticks, split_ticks
from flexhall.bidding.simulation.cohort_engine.lateness import ArrivalWindow
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation, create_simulation
from flexhall.bidding.simulation.schedule import ChunkCallback, run_schedule
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State, count_unavoidably_late_jobs
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

Scenario = list[SimulationChunk]


class CommittedBid(NamedTuple):
    """A bid that is in force for `hours` between now and the start of a bid interval."""

    bid: Bid
    hours: float


@dataclass(frozen=True)
class BidInterval:
    """The delivery interval of a bid computed from a cluster state.

    Attributes:
        committed_bids: The bids that run, in order, until the interval starts.
        max_lookahead_hours: How long a scenario may continue afterwards, to detect late jobs.
    """

    hours: float = 1
    committed_bids: tuple[CommittedBid, ...] = ()
    max_lookahead_hours: float = math.inf

    def compute_chunk_tick_ranges(self, lookahead_hours: float, period_s: float) -> list[range]:
        """Return the ticks of each committed bid, of the interval, and of each lookahead day."""
        durations_hours = [*(committed.hours for committed in self.committed_bids), self.hours]
        tick_counts = [count_ticks(hours, period_s) for hours in durations_hours]
        boundaries = np.cumsum([0, *tick_counts]).tolist()
        interval_end_tick = boundaries[-1]
        scenario_end_tick = interval_end_tick + count_ticks(lookahead_hours, period_s)
        day_ranges = split_ticks([interval_end_tick, scenario_end_tick], count_ticks(24, period_s))
        return [*(range(*pair) for pair in pairwise(boundaries)), *day_ranges]


@dataclass(frozen=True, eq=False)
class ScenarioSet(ABC):
    """A fixed sample of signal and job arrivals, on which every candidate bid is simulated."""

    site: Site
    workload: Workload
    signal: Signal
    scenarios: list[Scenario]

    @property
    def total_hours(self) -> float:
        """The simulated time of all scenarios together."""
        tick_count = sum(len(chunk.signal) for scenario in self.scenarios for chunk in scenario)
        return tick_count * self.signal.period_s / 3600

    @abstractmethod
    def simulate_bid(self, bid: Bid, callbacks: Sequence[ChunkCallback] = ()) -> MetricsTable:
        """Return the bid's metrics, with a row for each nearly independent sample."""

    def _create_simulation(self, state: State, window: ArrivalWindow) -> Simulation:
        return create_simulation(self.site, self.workload, self.signal.period_s, state, window)


@dataclass(frozen=True, eq=False)
class SteadyStateScenarioSet(ScenarioSet):
    """One long scenario from an empty cluster. Each chunk after the warm-up is a metrics row."""

    warmup_s: float

    def simulate_bid(self, bid: Bid, callbacks: Sequence[ChunkCallback] = ()) -> MetricsTable:
        simulation = self._create_simulation(State(), (self.warmup_s, math.inf))
        schedule = [(bid, chunk) for chunk in self.scenarios[0]]
        return run_schedule(simulation, schedule, callbacks).drop_warmup(self.warmup_s)


class IntervalStartState(NamedTuple):
    """A scenario's simulation at the start of the bid interval."""

    simulation: Simulation
    unavoidably_late_jobs: FloatArray  # by job type; no bid can keep these on time


@dataclass(frozen=True, eq=False)
class IntervalScenarioSet(ScenarioSet):
    """Many scenarios of one bid interval from a cluster state. Each scenario is a metrics row.

    Each scenario continues under `bid.then` until the interval's deadlines have passed. Cost and
    tracking are those of the interval, and job counts are those of the whole scenario.
    """

    state: State
    interval: BidInterval

    def simulate_bid(self, bid: Bid, callbacks: Sequence[ChunkCallback] = ()) -> MetricsTable:
        scenario_metrics = self.simulate_scenarios(bid, callbacks)
        rows = []
        for start_state, metrics in zip(self.interval_start_states, scenario_metrics, strict=True):
            interval_row = metrics.get_row(0)
            rows.append(interval_row | self._count_scenario_jobs(metrics, start_state))
        return MetricsTable.from_rows(rows)

    def simulate_scenarios(
        self, bid: Bid, callbacks: Sequence[ChunkCallback] = ()
    ) -> Iterator[MetricsTable]:
        """Yield each scenario's metrics: a row for the interval, then rows for the lookahead."""
        next_bid = bid.then or bid
        for start_state, scenario in zip(self.interval_start_states, self.scenarios, strict=True):
            interval_chunk, *lookahead_chunks = scenario[len(self.interval.committed_bids) :]
            schedule = [(bid, interval_chunk), *((next_bid, chunk) for chunk in lookahead_chunks)]
            yield run_schedule(start_state.simulation.clone(), schedule, callbacks)

    @cached_property
    def interval_start_states(self) -> list[IntervalStartState]:
        """The simulation of each scenario, advanced through the committed bids."""
        chunk_count = len(self.interval.committed_bids) + 1
        tick_count = sum(len(chunk.signal) for chunk in self.scenarios[0][:chunk_count])
        window = (-math.inf, tick_count * self.signal.period_s)
        initial = self._create_simulation(self.state, window)
        if not self.interval.committed_bids:
            late_jobs = count_unavoidably_late_jobs(self.state, self.workload)
            return [IntervalStartState(initial, late_jobs)] * len(self.scenarios)
        start_states = []
        for scenario in self.scenarios:
            simulation = initial.clone()
            self._run_committed_bids(simulation, scenario)
            late_jobs = simulation.count_overdue_jobs().late
            start_states.append(IntervalStartState(simulation, late_jobs))
        return start_states

    def _run_committed_bids(self, simulation: Simulation, scenario: Scenario) -> None:
        for committed, chunk in zip(self.interval.committed_bids, scenario, strict=False):
            simulation.run_chunk(committed.bid, chunk)

    def _count_scenario_jobs(
        self, metrics: MetricsTable, start_state: IntervalStartState
    ) -> dict[str, FloatArray]:
        """Return a whole scenario's job columns, without the unavoidably late jobs."""
        excluded_jobs = start_state.unavoidably_late_jobs
        return {
            "killed_jobs": metrics.killed_jobs.sum(),
            "counted_jobs": np.maximum(metrics.counted_jobs.sum(axis=0) - excluded_jobs, 0),
            "late_jobs": np.maximum(metrics.late_jobs.sum(axis=0) - excluded_jobs, 0),
        }
