"""A simulated cluster that advances one chunk at a time, so that memory use stays bounded."""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.tracking import measure_tracking
from flexhall.bidding.markets import Delivery, build_contract
from flexhall.bidding.simulation.chunks import SimulationChunk, count_ticks
from flexhall.bidding.simulation.cohort_engine.capacity import reallocate_for_chunk
from flexhall.bidding.simulation.cohort_engine.lateness import (
    ArrivalWindow,
    count_ended_logged_jobs,
    count_ended_poisson_jobs,
    count_overdue_poisson_jobs,
    count_unfinished_logged_jobs,
)
from flexhall.bidding.simulation.cohort_engine.results import ChunkDetail, ChunkResult, JobCounts
from flexhall.bidding.simulation.cohort_engine.state import (
    create_engine_state,
    extract_started_cohorts,
    extract_waiting_cohorts,
)
from flexhall.bidding.simulation.cohort_engine.tick_loop import run_ticks
from flexhall.bidding.simulation.policies.interface import PLAN_ENTRY, TICK_CONTEXT
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.bidding.workload.job_types import LoggedWorkload, Workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray, StructuredArray

_JOULES_PER_KWH = 3.6e6


class _TickOutputs(NamedTuple):
    power_kw: FloatArray
    standby_kw: FloatArray
    running_jobs: FloatArray
    cap_w: FloatArray


class Simulation(ABC):
    """A cluster under simulation. Construct one with `create_simulation`."""

    def __init__(
        self,
        site: Site,
        workload: Workload,
        period_s: float,
        initial_jobs: State,
        arrival_window: ArrivalWindow,
    ) -> None:
        self.workload = workload
        self._site = site
        self._cluster = site.require_cluster()
        self._period_s = period_s
        window_start_s, window_end_s = arrival_window
        self._arrival_window = (float(window_start_s), float(window_end_s))  # one Numba signature
        self._engine_state = create_engine_state(
            workload, site.require_linearized_meter(), period_s, initial_jobs
        )
        self.contract = build_contract(site, workload)
        self._elapsed_ticks = 0
        self._delay_buffer: FloatArray | None = None  # samples that the policy has yet to see
        self._current_bid: Bid | None = None
        # Energy above idle of one uncapped job of size 1, by type.
        self._job_energy_j = workload.node_seconds * (workload.max_power_w - workload.idle_power_w)

    @property
    def time_s(self) -> float:
        return self._elapsed_ticks * self._period_s

    def clone(self) -> Self:
        """Return an independent copy, which is much faster than loading a `State` again."""
        clone = copy.copy(self)
        clone._engine_state = self._engine_state.clone()
        return clone

    def run_chunk(self, bid: Bid, chunk: SimulationChunk, *, detailed: bool = False) -> ChunkResult:
        """Advance from `time_s` through `chunk`, and record a `ChunkDetail` if `detailed` is set.

        Raises:
            InputError: If the bid's policy is unknown or produces an invalid plan.
        """
        start_s = self.time_s
        outputs = self._run_tick_loop(bid, chunk, detailed)
        work_done = self._engine_state.type_states["work_done"]

        # Convert P and R to watts and back, so that they are rounded as in the tick loop.
        mean_power_kw, mean_error_kw, miss_share = measure_tracking(
            outputs.power_kw, chunk.signal, bid.power_kw * 1e3 / 1e3, bid.reserve_kw * 1e3 / 1e3
        )
        delivery = Delivery(
            start_s=start_s,
            period_s=self._period_s,
            bid_power_kw=bid.power_kw,
            reserve_kw=bid.reserve_kw,
            signal=chunk.signal,
            power_kw=outputs.power_kw,
            mean_power_kw=mean_power_kw,
            mean_error_kw=mean_error_kw,
            baseline_kw=self._compute_baseline_kw(work_done, self.time_s - start_s),
        )
        ended_work, ended_jobs = self._count_ended_jobs(start_s)
        return ChunkResult(
            delivery=delivery,
            miss_share=miss_share,
            arrival_window=self._arrival_window,
            ended_jobs=ended_jobs,
            completed_node_s=float(ended_work @ self.workload.node_seconds),
            processed_node_s=float(work_done @ self.workload.node_seconds),
            detail=self._build_detail(bid, outputs, start_s) if detailed else None,
        )

    def get_unfinished_jobs(self) -> State:
        """Return the waiting and running jobs, with times on this simulation's clock."""
        return State(
            waiting=extract_waiting_cohorts(self._engine_state),
            running=extract_started_cohorts(self._engine_state, self.time_s),
            notes=[],
        )

    def compute_uncapped_kwh(self, jobs: State) -> float:
        """Return the metered energy above idle that finishing `jobs` uncapped would use."""
        waiting = jobs.waiting
        running = jobs.running
        waiting_j = waiting["count"] * waiting["work"] @ self._job_energy_j[waiting["type"]]
        running_j = (
            running["count"] * running["remaining_work"] @ self._job_energy_j[running["type"]]
        )
        return float(self._site.meter.pue * (waiting_j + running_j) / _JOULES_PER_KWH)

    @abstractmethod
    def count_overdue_jobs(self) -> JobCounts:
        """Total the unfinished jobs. Only those that are already late count toward lateness."""

    @abstractmethod
    def _count_ended_jobs(self, since_s: float) -> tuple[FloatArray, JobCounts]:
        """Return the total size by type, and the counts, of the jobs that ended after `since_s`."""

    def _run_tick_loop(self, bid: Bid, chunk: SimulationChunk, detailed: bool) -> _TickOutputs:
        state = self._engine_state
        reallocate_for_chunk(state, chunk)
        state.type_states["work_done"] = 0
        state.type_states["killed_count"] = 0
        if bid is not self._current_bid:
            state.types["weight"] = bid.get_weight_array(self._site.type_names)
            self._current_bid = bid

        tick_count = len(chunk.signal)
        detail_shape = (tick_count if detailed else 0, len(state.types))
        outputs = _TickOutputs(
            power_kw=np.empty(tick_count),
            standby_kw=np.empty(tick_count),
            running_jobs=np.empty(detail_shape),
            cap_w=np.empty(detail_shape),
        )
        tick_context = self._build_tick_context(bid)
        is_plan_valid = run_ticks(
            policy=find_policy(bid.policy).compiled,
            tick_context=tick_context,
            plan=np.zeros(len(state.types), PLAN_ENTRY),
            types=state.types,
            type_states=state.type_states,
            queue=state.queue,
            batches=state.batches,
            heap=state.heap,
            meter_state=state.meter,
            arrivals=chunk.arrivals,
            signal=self._apply_response_delay(chunk.signal),
            first_tick=self._elapsed_ticks,
            period_s=self._period_s,
            standby_node_w=self._compute_standby_node_w(bid),
            out_power_kw=outputs.power_kw,
            out_standby_kw=outputs.standby_kw,
            out_running_jobs=outputs.running_jobs,
            out_cap_w=outputs.cap_w,
        )
        if not is_plan_valid:
            raise InputError(
                f"at {tick_context['time_s'][0]:g} s, policy {bid.policy!r} produced an invalid "
                "plan: start must be between 0 and the number of waiting jobs, the started jobs "
                "must fit on the free nodes, and cap_w must not be NaN"
            )
        self._elapsed_ticks += tick_count
        return outputs

    def _build_tick_context(self, bid: Bid) -> StructuredArray:
        """Set the fields that are constant in a chunk. The tick loop sets the others."""
        tick_context = np.zeros(1, TICK_CONTEXT)
        tick_context["servers"] = self._cluster.servers
        tick_context["idle_power_w"] = self._cluster.idle_power_w
        tick_context["power_w"] = bid.power_kw * 1e3
        tick_context["reserve_w"] = bid.reserve_kw * 1e3
        tick_context["theta"] = bid.theta
        return tick_context

    def _compute_standby_node_w(self, bid: Bid) -> float:
        # Disable standby jobs without reserve, because P is then only an upper limit.
        if not bid.reserve_kw or not self._cluster.standby_power_w:
            return 0.0
        return self._cluster.standby_power_w - self._cluster.idle_power_w

    def _apply_response_delay(self, signal: FloatArray) -> FloatArray:
        """Shift `signal` by the cluster's response delay, continuing from the previous chunk."""
        if self._delay_buffer is None:
            delay_ticks = count_ticks(self._cluster.response_delay_s / 3600, self._period_s)
            self._delay_buffer = np.full(delay_ticks, signal[0])
        samples = np.concatenate([self._delay_buffer, signal])
        self._delay_buffer = samples[len(signal) :]
        return samples[: len(signal)]

    def _compute_baseline_kw(self, work_done: FloatArray, duration_s: float) -> float:
        """Return the mean metered power of doing `work_done` uncapped within `duration_s`."""
        idle_w = self._cluster.servers * self._cluster.idle_power_w
        work_w = work_done @ self._job_energy_j / duration_s
        return self._site.meter.compute_steady_kw((idle_w + work_w) / 1e3)

    def _build_detail(self, bid: Bid, outputs: _TickOutputs, start_s: float) -> ChunkDetail:
        started_cohorts = extract_started_cohorts(self._engine_state, start_s)
        ended_cohorts = started_cohorts[started_cohorts["end_s"] < np.inf]
        return ChunkDetail(
            bid=bid,
            standby_kw=outputs.standby_kw,
            running_jobs=outputs.running_jobs,
            cap_w=outputs.cap_w,
            ended_cohorts=ended_cohorts,
            ended_job_counts=self.workload.count_jobs(ended_cohorts),
        )


class PoissonSimulation(Simulation):
    """Simulation of Poisson cohorts. A job is killed at its type's time limit."""

    def count_overdue_jobs(self) -> JobCounts:
        state = self._engine_state
        overdue_counts = count_overdue_poisson_jobs(
            state.types,
            state.type_states,
            state.queue,
            state.batches,
            self.time_s,
            self._arrival_window,
        )
        return JobCounts.from_cohort_counts(counted=overdue_counts, late=overdue_counts)

    def _count_ended_jobs(self, since_s: float) -> tuple[FloatArray, JobCounts]:
        state = self._engine_state
        ended_work, job_counts, late_counts = count_ended_poisson_jobs(
            state.type_states, state.queue, state.batches, since_s, self._arrival_window
        )
        killed_count = state.type_states["killed_count"].sum()
        return ended_work, JobCounts.from_cohort_counts(job_counts, late_counts, killed_count)


class LoggedJobSimulation(Simulation):
    """Simulation of logged jobs.

    A job that exceeds its individual time limit is counted as killed, but runs to completion.
    """

    def __init__(
        self,
        site: Site,
        workload: Workload,
        period_s: float,
        initial_jobs: State,
        arrival_window: ArrivalWindow,
    ) -> None:
        super().__init__(site, workload, period_s, initial_jobs, arrival_window)
        self._engine_state.type_states["time_limit_s"] = np.inf
        # Disable the FIFO path, which would merge the jobs that start in one tick into one batch.
        self._engine_state.type_states["is_fifo"] = False

    def count_overdue_jobs(self) -> JobCounts:
        state = self._engine_state
        totals = count_unfinished_logged_jobs(
            state.types,
            state.type_states,
            state.queue,
            state.batches,
            self.time_s,
            self._period_s,
            self._arrival_window,
        )
        return _build_logged_job_counts(totals, counted=totals["late_count"])

    def _count_ended_jobs(self, since_s: float) -> tuple[FloatArray, JobCounts]:
        state = self._engine_state
        ended_work, totals = count_ended_logged_jobs(
            state.type_states,
            state.queue,
            state.batches,
            since_s,
            self._period_s,
            self._arrival_window,
        )
        return ended_work, _build_logged_job_counts(totals, counted=totals["job_count"])


def _build_logged_job_counts(totals: StructuredArray, counted: FloatArray) -> JobCounts:
    return JobCounts(
        counted=counted,
        late=totals["late_count"],
        killed=totals["killed_count"].sum(),
        timed=totals["job_count"],
        total_wait_s=totals["wait_s"],
        total_run_s=totals["run_s"],
    )


def create_simulation(
    site: Site,
    workload: Workload,
    period_s: float,
    initial_jobs: State,
    arrival_window: ArrivalWindow,
) -> Simulation:
    """Create the simulation that matches the type of `workload`.

    `initial_jobs` are running or waiting at time 0. Jobs that arrive outside `arrival_window` run,
    but are not counted.
    """
    if isinstance(workload, LoggedWorkload):
        return LoggedJobSimulation(site, workload, period_s, initial_jobs, arrival_window)
    return PoissonSimulation(site, workload, period_s, initial_jobs, arrival_window)
