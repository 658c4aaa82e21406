"""State of the cohort engine: a queue of cohorts and a log of batches for each job type.

All running jobs of one type advance at the same speed, so each type has one *virtual time*: the
work that a job would have done by running since the start. Jobs of one size that start together
form a *batch*, which ends when the virtual time reaches the batch's *finish virtual time*.

The jobs of a type are numbered in order of arrival and start in that order, so job numbers are
sufficient to match batches with cohorts.

The queue, the batch log and the heap are each one array with a contiguous region for each type.
All stored indices are relative to the start of the array, not of the region.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flexhall.bidding.simulation.policies.interface import QUEUED_COHORT
from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.workload.job_types import COHORT, STARTED_COHORT, Workload
from flexhall.bidding.workload.state import State
from flexhall.config import Meter
from flexhall.config.cluster import MAX_SPEED_POINTS
from flexhall.utils.arrays import StructuredArray

# The part of a job type's state that policies do not see.
TYPE_STATE = np.dtype(
    [
        # Work per tick is piecewise linear in the power cap.
        ("min_progress", "f8"),  # work per tick at the lowest cap
        ("progress_per_w", "f8"),  # slope of the first segment
        ("breakpoint_w", "f8", (MAX_SPEED_POINTS,)),  # caps at which the slope changes
        ("slope_change", "f8", (MAX_SPEED_POINTS,)),
        ("breakpoint_count", "u8"),
        ("time_limit_s", "f8"),  # run time at which the engine kills a job
        ("min_runtime_s", "f8"),
        ("grace_s", "f8"),
        ("deadline_s", "f8"),
        ("virtual_time", "f8"),
        ("max_finish_virtual_time", "f8"),  # over all batches so far
        ("work_done", "f8"),  # in the current chunk, on finished and unfinished jobs
        ("killed_count", "f8"),  # in the current chunk
        ("queue_region_end", "u4"),
        ("batch_region_start", "u4"),  # in both the batch log and the heap
        ("oldest_batch_index", "u4"),  # every earlier batch has ended
        ("sentinel_index", "u4"),  # of the record that terminates the batch log
        ("heap_size", "u4"),
        ("is_fifo", "u4"),  # true while all jobs have size 1 and end in the order of their start
    ]
)

# A batch holds the jobs numbered from its `job_offset` to the next record's. Each type's log is
# therefore terminated by a sentinel record, whose finish virtual time is infinite.
BATCH = np.dtype(
    [
        ("finish_virtual_time", "f8"),
        ("job_offset", "f8"),  # number of jobs of this type that started before the batch
        ("start_s", "f8"),
        ("end_s", "f8"),  # infinite while the batch runs
        ("queue_index", "u8"),  # of the batch's first cohort
    ]
)

# A batch that will finish before an earlier batch is also in its type's binary min-heap.
HEAP_ENTRY = np.dtype([("finish_virtual_time", "f8"), ("batch_index", "i8")])

# Metered power is cluster power + overhead_w + cooling_ratio * lagged_power_w.
METER_STATE = np.dtype(
    [
        ("overhead_w", "f8"),
        ("cooling_ratio", "f8"),  # PUE - 1
        ("smoothing_factor", "f8"),  # of the first-order lag, per tick
        ("lagged_power_w", "f8"),  # low-pass filtered cluster power; negative before the first tick
    ]
)


@dataclass
class EngineState:
    """The arrays that the tick loop updates in place."""

    types: StructuredArray  # one POLICY_JOB_TYPE record per job type
    type_states: StructuredArray  # one TYPE_STATE record per job type
    queue: StructuredArray  # QUEUED_COHORT records, each kept until all of its jobs have ended
    batches: StructuredArray  # BATCH records, in order of start within each type
    heap: StructuredArray  # HEAP_ENTRY records
    meter: StructuredArray  # a single METER_STATE record

    def clone(self) -> Self:
        return type(self)(**{name: array.copy() for name, array in vars(self).items()})


def create_engine_state(
    workload: Workload, meter: Meter, period_s: float, initial_jobs: State
) -> EngineState:
    """Create the state at time 0, with capacity for `initial_jobs` only."""
    types = build_type_table(workload, period_s)
    type_states = _build_type_states(workload, period_s)

    type_indices = np.concatenate([initial_jobs.running["type"], initial_jobs.waiting["type"]])
    region_sizes = np.bincount(type_indices, minlength=len(types)) + 1  # includes the sentinel
    region_starts = np.cumsum(region_sizes) - region_sizes
    for field in "first", "last":
        types[field] = region_starts
    for field in "batch_region_start", "oldest_batch_index", "sentinel_index":
        type_states[field] = region_starts

    capacity = region_sizes.sum()
    state = EngineState(
        types=types,
        type_states=type_states,
        queue=np.zeros(capacity, QUEUED_COHORT),
        batches=np.zeros(capacity, BATCH),
        heap=np.zeros(capacity, HEAP_ENTRY),
        meter=_build_meter_state(meter, period_s),
    )
    state.batches["finish_virtual_time"] = np.inf
    state.batches["end_s"] = np.inf
    for type_index in np.unique(type_indices):
        running = initial_jobs.running[initial_jobs.running["type"] == type_index]
        waiting = initial_jobs.waiting[initial_jobs.waiting["type"] == type_index]
        _enqueue_initial_jobs(state, type_index, running, waiting)
        _create_initial_batches(state, type_index, running)
    return state


def _build_type_states(workload: Workload, period_s: float) -> StructuredArray:
    type_states = np.zeros(len(workload.nodes), TYPE_STATE)
    for type_state, (power_w, speed) in zip(type_states, workload.speed_curves, strict=True):
        slopes = np.diff(speed * period_s) / np.diff(power_w)
        slope_changes = np.diff(slopes)
        type_state["min_progress"] = speed[0] * period_s
        type_state["progress_per_w"] = slopes[0] if len(slopes) else 0
        type_state["breakpoint_count"] = len(slope_changes)
        type_state["breakpoint_w"][: len(slope_changes)] = power_w[1:-1]
        type_state["slope_change"][: len(slope_changes)] = slope_changes
    type_states["time_limit_s"] = workload.time_limit_s
    type_states["min_runtime_s"] = workload.min_runtime_s
    type_states["grace_s"] = workload.grace_s
    type_states["deadline_s"] = workload.deadline_s
    type_states["is_fifo"] = np.isinf(workload.time_limit_s)
    return type_states


def _build_meter_state(meter: Meter, period_s: float) -> StructuredArray:
    meter_state = np.zeros(1, METER_STATE)
    meter_state["overhead_w"] = meter.overhead_kw * 1e3
    meter_state["cooling_ratio"] = meter.pue - 1
    meter_state["smoothing_factor"] = -np.expm1(-period_s / meter.lag_s) if meter.lag_s else 1
    meter_state["lagged_power_w"] = -1
    return meter_state


def _enqueue_initial_jobs(
    state: EngineState, type_index: int, running: StructuredArray, waiting: StructuredArray
) -> None:
    """Queue one type's running cohorts, followed by its waiting cohorts."""
    job_type = state.types[type_index]
    type_state = state.type_states[type_index]
    region_start = int(type_state["batch_region_start"])
    running_end = region_start + len(running)
    waiting_end = running_end + len(waiting)

    job_type["first"] = running_end
    job_type["last"] = waiting_end
    job_type["running"] = running["count"].sum()
    job_type["started"] = job_type["running"]
    job_type["waiting"] = waiting["count"].sum()

    cohorts = state.queue[region_start:waiting_end]
    for field in "arrival_s", "work", "limit_s":
        cohorts[field] = np.concatenate([running[field], waiting[field]])
    cohorts["through"] = np.cumsum(np.concatenate([running["count"], waiting["count"]]))
    if (cohorts["work"] != 1).any():
        type_state["is_fifo"] = False


def _create_initial_batches(state: EngineState, type_index: int, running: StructuredArray) -> None:
    """Log each running cohort as a batch, and add those that finish out of order to the heap."""
    type_state = state.type_states[type_index]
    region_start = int(type_state["batch_region_start"])
    running_end = region_start + len(running)
    finish_times = running["remaining_work"]  # the virtual time starts at 0
    batches = state.batches[region_start:running_end]
    batches["finish_virtual_time"] = finish_times
    batches["start_s"] = running["start_s"]
    batches["queue_index"] = np.arange(region_start, running_end)
    job_offsets = state.queue["through"][region_start:running_end]
    state.batches["job_offset"][region_start + 1 : running_end + 1] = job_offsets
    type_state["sentinel_index"] = running_end
    type_state["max_finish_virtual_time"] = finish_times.max(initial=0)

    out_of_order = np.flatnonzero(finish_times < np.maximum.accumulate(finish_times))
    heap_order = out_of_order[np.argsort(finish_times[out_of_order])]  # a sorted array is a heap
    heap = state.heap[region_start : region_start + len(heap_order)]
    heap["finish_virtual_time"] = finish_times[heap_order]
    heap["batch_index"] = region_start + heap_order
    type_state["heap_size"] = len(heap)
    if len(heap):
        type_state["is_fifo"] = False


def extract_started_cohorts(state: EngineState, since_s: float) -> StructuredArray:
    """Return the jobs that ended after `since_s` or still run, ordered by type and start time."""
    cohorts_by_type = []
    for type_index in range(len(state.types)):
        cohorts = _join_batches_with_cohorts(state, type_index)
        cohorts_by_type.append(cohorts[cohorts["end_s"] > since_s])
    return np.concatenate(cohorts_by_type, dtype=STARTED_COHORT)


def _join_batches_with_cohorts(state: EngineState, type_index: int) -> StructuredArray:
    """Return one `STARTED_COHORT` record for each intersection of a batch and a cohort."""
    type_state = state.type_states[type_index]
    first_waiting_index = state.types[type_index]["first"]
    batches = state.batches[type_state["batch_region_start"] : type_state["sentinel_index"] + 1]
    first_index = batches["queue_index"][0] if len(batches) > 1 else first_waiting_index
    # The first waiting cohort is included, since some of its jobs may have started.
    cohorts = state.queue[first_index : first_waiting_index + 1]

    cohort_ends = cohorts["through"][: len(cohorts) - 1]
    boundaries = np.union1d(batches["job_offset"], cohort_ends)
    segment_batches = batches[np.searchsorted(batches["job_offset"], boundaries[:-1], "right") - 1]
    segment_cohorts = cohorts[np.searchsorted(cohort_ends, boundaries[:-1], "right")]

    started = np.empty(len(segment_batches), STARTED_COHORT)
    started["type"] = type_index
    started["count"] = np.diff(boundaries)
    for field in "arrival_s", "work", "limit_s":
        started[field] = segment_cohorts[field]
    for field in "start_s", "end_s":
        started[field] = segment_batches[field]
    remaining_work = segment_batches["finish_virtual_time"] - type_state["virtual_time"]
    started["remaining_work"] = np.maximum(remaining_work, 0)
    return started


def extract_waiting_cohorts(state: EngineState) -> StructuredArray:
    """Return the jobs that have not started, ordered by type and arrival time."""
    cohorts_by_type = []
    for type_index, job_type in enumerate(state.types):
        queued = state.queue[job_type["first"] : job_type["last"]]
        cohorts = np.empty(len(queued), COHORT)
        cohorts["type"] = type_index
        cohorts["count"] = np.diff(queued["through"], prepend=job_type["started"])
        for field in "arrival_s", "work", "limit_s":
            cohorts[field] = queued[field]
        cohorts_by_type.append(cohorts)
    return np.concatenate(cohorts_by_type, dtype=COHORT)
