"""The compiled tick loop. `cohort_engine.state` describes the arrays that it updates.

In each tick, in order: jobs arrive; the policy plans; jobs start; running jobs advance; jobs that
are complete or at their time limit end; and standby jobs fill any gap below the target.

A FIFO type, whose jobs end in the order of their start, needs no heap and takes a faster path. In
most ticks it starts and ends either one batch or none, which a branch predictor cannot anticipate.
That path therefore handles the first batch without branching, and loops only for further ones.

Every helper is in this file because Numba's cache tracks only a function's own file.
"""

from typing import Any

import numba
import numpy as np

from flexhall.bidding.simulation.cohort_engine.state import (
    BATCH,
    HEAP_ENTRY,
    METER_STATE,
    TYPE_STATE,
)
from flexhall.bidding.simulation.policies.interface import (
    PLAN_ENTRY,
    POLICY_JOB_TYPE,
    POLICY_SIGNATURE,
    QUEUED_COHORT,
    TICK_CONTEXT,
    PolicyFunction,
    Record,
    round_down_job_count,
)
from flexhall.bidding.workload.job_types import COHORT
from flexhall.utils.arrays import FloatArray, StructuredArray
from flexhall.utils.jit import TICK_OPTIONS, compile_for_signature, jit_inline

# A job ends at the tick nearest to its completion time, and at the later tick in a tie.
_HALF_TICK = 0.5 - 1e-7
_UNSIGNED_ONE = np.uint64(1)  # adding a plain 1 would make an unsigned index signed


@jit_inline
def _enqueue_cohort(job_type: Record, queue: StructuredArray, cohort: Record) -> None:
    tail_index = np.uint64(job_type.last)
    waiting_count = job_type.waiting + cohort.count
    tail = queue[tail_index]
    tail.through = job_type.started + waiting_count
    tail.arrival_s = cohort.arrival_s
    tail.work = cohort.work
    tail.limit_s = cohort.limit_s
    queue[tail_index + _UNSIGNED_ONE].through = np.inf
    job_type.last = tail_index + _UNSIGNED_ONE
    job_type.waiting = waiting_count


@jit_inline
def _append_batch(
    job_type: Record,
    type_state: Record,
    batches: StructuredArray,
    job_count: float,
    start_s: float,
    finish_virtual_time: float,
) -> None:
    """Log `job_count` jobs as one batch. An empty batch is overwritten by the new sentinel."""
    batch_index = np.uint64(type_state.sentinel_index)
    started_count = job_type.started + job_count
    batch = batches[batch_index]
    batch.queue_index = job_type.first
    batch.finish_virtual_time = finish_virtual_time
    batch.start_s = start_s
    batch.end_s = np.inf
    sentinel_index = batch_index + np.uint64(job_count > 0)
    batches[sentinel_index].finish_virtual_time = np.inf
    batches[sentinel_index].job_offset = started_count
    type_state.sentinel_index = sentinel_index
    job_type.started = started_count


@jit_inline
def _start_fifo_jobs(
    job_type: Record,
    type_state: Record,
    queue: StructuredArray,
    batches: StructuredArray,
    job_count: float,
    time_s: float,
) -> None:
    head_index = np.uint64(job_type.first)
    started_count = job_type.started + job_count
    _append_batch(job_type, type_state, batches, job_count, time_s, type_state.virtual_time + 1)
    head_index += np.uint64(queue[head_index].through <= started_count)
    while queue[head_index].through <= started_count:
        head_index += _UNSIGNED_ONE
    job_type.first = head_index


@jit_inline
def _end_fifo_jobs(
    job_type: Record,
    type_state: Record,
    batches: StructuredArray,
    finish_threshold: float,
    time_s: float,
) -> None:
    """End the batches whose finish virtual time is at most `finish_threshold`."""
    batch_index = np.uint64(type_state.oldest_batch_index)
    # Written speculatively in every tick. `run_ticks` resets it if the batch is still running.
    batches[batch_index].end_s = time_s
    batch_index += np.uint64(batches[batch_index].finish_virtual_time <= finish_threshold)
    while batches[batch_index].finish_virtual_time <= finish_threshold:
        batches[batch_index].end_s = time_s
        batch_index += _UNSIGNED_ONE
    job_type.running = job_type.started - batches[batch_index].job_offset
    type_state.oldest_batch_index = batch_index


@jit_inline
def _push_heap(
    heap: StructuredArray, heap_size: Any, finish_virtual_time: float, batch_index: int
) -> None:
    index = heap_size
    while index > 0 and heap[(index - 1) // 2].finish_virtual_time > finish_virtual_time:
        parent = (index - 1) // 2
        heap[index] = heap[parent]
        index = parent
    heap[index].finish_virtual_time = finish_virtual_time
    heap[index].batch_index = batch_index


@jit_inline
def _pop_heap(heap: StructuredArray, heap_size: Any) -> None:
    last_entry = heap[heap_size - 1]
    index = 0
    while 2 * index + 2 < heap_size:
        child = 2 * index + 1
        child += heap[child + 1].finish_virtual_time < heap[child].finish_virtual_time
        if heap[child].finish_virtual_time >= last_entry.finish_virtual_time:
            break
        heap[index] = heap[child]
        index = child
    heap[index] = last_entry


@jit_inline
def _start_unordered_jobs(
    job_type: Record,
    type_state: Record,
    queue: StructuredArray,
    batches: StructuredArray,
    heap: StructuredArray,
    job_count: float,
    time_s: float,
) -> None:
    """Start `job_count` jobs as one batch per cohort, since cohorts may differ in size."""
    while job_count > 0:
        head = queue[job_type.first]
        batch_size = min(job_count, head.through - job_type.started)
        finish_time = type_state.virtual_time + head.work
        if finish_time < type_state.max_finish_virtual_time:
            type_heap = heap[type_state.batch_region_start :]
            heap_size = np.int64(type_state.heap_size)
            _push_heap(type_heap, heap_size, finish_time, type_state.sentinel_index)
            type_state.heap_size += 1
        type_state.max_finish_virtual_time = max(type_state.max_finish_virtual_time, finish_time)
        _append_batch(job_type, type_state, batches, batch_size, time_s, finish_time)
        job_type.first += head.through <= job_type.started
        job_count -= batch_size


@jit_inline
def _end_batch(job_type: Record, batches: StructuredArray, batch_index: int, end_s: float) -> float:
    """End one batch, and return its number of jobs."""
    job_count = batches[batch_index + 1].job_offset - batches[batch_index].job_offset
    job_type.running -= job_count
    batches[batch_index].end_s = end_s
    return job_count


@jit_inline
def _end_unordered_jobs(
    job_type: Record,
    type_state: Record,
    batches: StructuredArray,
    heap: StructuredArray,
    finish_threshold: float,
    time_s: float,
) -> None:
    """End the batches that finish by `finish_threshold`, and kill those at their time limit."""
    root_index = type_state.batch_region_start
    while type_state.heap_size and heap[root_index].finish_virtual_time <= finish_threshold:
        batch_index = heap[root_index].batch_index
        _pop_heap(heap[root_index:], np.int64(type_state.heap_size))
        type_state.heap_size -= 1
        if batch_index >= type_state.oldest_batch_index:  # otherwise the batch was killed
            _end_batch(job_type, batches, batch_index, time_s)

    while type_state.oldest_batch_index < type_state.sentinel_index:
        batch = batches[type_state.oldest_batch_index]
        if batch.end_s == np.inf:
            is_unfinished = batch.finish_virtual_time > finish_threshold
            if is_unfinished and time_s - batch.start_s < type_state.time_limit_s:
                return
            job_count = _end_batch(job_type, batches, type_state.oldest_batch_index, time_s)
            if is_unfinished:
                type_state.killed_count += job_count
        type_state.oldest_batch_index += 1


@jit_inline
def _compute_progress(job_type: Record, type_state: Record, cap_w: float) -> float:
    """Return the work that one job does in one tick at `cap_w`."""
    progress = type_state.min_progress + type_state.progress_per_w * (cap_w - job_type.min_power_w)
    for index in range(type_state.breakpoint_count):
        progress += type_state.slope_change[index] * max(
            cap_w - type_state.breakpoint_w[index], 0.0
        )
    return progress


@jit_inline
def _start_planned_jobs(
    now: Record,
    plan: StructuredArray,
    types: StructuredArray,
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    heap: StructuredArray,
) -> float:
    """Start the jobs in `plan`. Return the free node count, or a negative one if that fails."""
    free_nodes = now.free_nodes
    time_s = now.time_s
    for type_index in range(len(types)):
        job_type = types[type_index]
        type_state = type_states[type_index]
        job_count = round_down_job_count(job_type, queue, plan[type_index].start)
        if not 0 <= job_count <= job_type.waiting:
            return -1.0
        job_type.waiting -= job_count
        job_type.running += job_count
        free_nodes -= job_count * job_type.nodes
        if type_state.is_fifo:
            _start_fifo_jobs(job_type, type_state, queue, batches, job_count, time_s)
        else:
            _start_unordered_jobs(job_type, type_state, queue, batches, heap, job_count, time_s)
    return free_nodes


@jit_inline
def _advance_and_end_jobs(
    job_type: Record,
    type_state: Record,
    batches: StructuredArray,
    heap: StructuredArray,
    progress: float,
    end_s: float,
) -> None:
    """Do `progress` work on each running job of one type, in the tick that ends at `end_s`."""
    finish_threshold = type_state.virtual_time + progress * (1 + _HALF_TICK)
    type_state.virtual_time += progress
    type_state.work_done += progress * job_type.running
    if type_state.is_fifo:
        _end_fifo_jobs(job_type, type_state, batches, finish_threshold, end_s)
    else:
        _end_unordered_jobs(job_type, type_state, batches, heap, finish_threshold, end_s)


@jit_inline
def _compute_standby_power_w(gap_w: float, free_nodes: float, standby_node_w: float) -> float:
    """Return the power of as many standby jobs as fit in `gap_w` and on the free nodes."""
    if standby_node_w > 0:
        return max(min(np.floor(gap_w / standby_node_w), free_nodes), 0.0) * standby_node_w
    return 0.0


def _create_vector_type(dtype: np.dtype) -> numba.types.Array:
    return numba.from_dtype(dtype)[::1]


# The policy is typed as a function pointer, so one cached compilation serves every policy.
_RUN_TICKS_SIGNATURE = numba.boolean(
    numba.types.FunctionType(POLICY_SIGNATURE),  # policy
    _create_vector_type(TICK_CONTEXT),  # tick_context
    _create_vector_type(PLAN_ENTRY),  # plan
    _create_vector_type(POLICY_JOB_TYPE),  # types
    _create_vector_type(TYPE_STATE),  # type_states
    _create_vector_type(QUEUED_COHORT),  # queue
    _create_vector_type(BATCH),  # batches
    _create_vector_type(HEAP_ENTRY),  # heap
    _create_vector_type(METER_STATE),  # meter_state
    _create_vector_type(COHORT),  # arrivals
    numba.float64[::1],  # signal
    numba.int64,  # first_tick
    numba.float64,  # period_s
    numba.float64,  # standby_node_w
    numba.float64[::1],  # out_power_kw
    numba.float64[::1],  # out_standby_kw
    numba.float64[:, ::1],  # out_running_jobs
    numba.float64[:, ::1],  # out_cap_w
)


@compile_for_signature(_RUN_TICKS_SIGNATURE, **TICK_OPTIONS)
def run_ticks(
    policy: PolicyFunction,
    tick_context: StructuredArray,
    plan: StructuredArray,
    types: StructuredArray,
    type_states: StructuredArray,
    queue: StructuredArray,
    batches: StructuredArray,
    heap: StructuredArray,
    meter_state: StructuredArray,
    arrivals: StructuredArray,
    signal: FloatArray,
    first_tick: int,
    period_s: float,
    standby_node_w: float,
    out_power_kw: FloatArray,
    out_standby_kw: FloatArray,
    out_running_jobs: FloatArray,
    out_cap_w: FloatArray,
) -> bool:
    """Simulate one tick for each sample of `signal`.

    The arguments from `types` to `meter_state` are the arrays of an `EngineState`.

    Args:
        tick_context: A single `TICK_CONTEXT` record, with P and R as at the meter.
        plan: One `PLAN_ENTRY` record per job type, for the policy to fill.
        arrivals: `COHORT` records in order of arrival time.
        signal: Regulation signal after the response delay, shape (tick_count,).
        first_tick: Number of ticks simulated before this call.
        standby_node_w: Power above idle of a node that runs a standby job; 0 disables them.
        out_power_kw: Receives the metered power, shape (tick_count,).
        out_standby_kw: Receives the power of standby jobs above idle, shape (tick_count,).
        out_running_jobs: Receives the running job counts, shape (tick_count, type_count).
        out_cap_w: Receives the caps, in the same shape. If it has no rows, neither is recorded.

    Returns:
        False if the policy produced an invalid plan. `tick_context` then holds that tick's time.
    """
    now = tick_context[0]
    meter = meter_state[0]
    bid_power_w = now.power_w
    bid_reserve_w = now.reserve_w
    idle_power_w = now.idle_power_w
    lagged_power_w = meter.lagged_power_w
    now.free_nodes = now.servers
    for type_index in range(len(types)):
        now.free_nodes -= types[type_index].running * types[type_index].nodes
        queue[types[type_index].last].through = np.inf  # sentinel for linear searches

    arrival_index = np.uint64(0)
    for tick in range(len(signal)):
        time_s = (first_tick + tick) * period_s
        next_time_s = (first_tick + tick + 1) * period_s
        while arrival_index < len(arrivals) and arrivals[arrival_index].arrival_s <= time_s:
            cohort = arrivals[arrival_index]
            _enqueue_cohort(types[cohort.type], queue, cohort)
            arrival_index += _UNSIGNED_ONE

        # In this tick, metered power is meter_offset_w + meter_gain * cluster power. The policy
        # sees only the cluster, so P and R are converted with the inverse of that map.
        smoothing = 1.0 if lagged_power_w < 0 else meter.smoothing_factor
        meter_offset_w = meter.overhead_w + meter.cooling_ratio * (1 - smoothing) * lagged_power_w
        meter_gain = 1 + meter.cooling_ratio * smoothing
        now.time_s = time_s
        now.power_w = (bid_power_w - meter_offset_w) / meter_gain
        now.reserve_w = bid_reserve_w / meter_gain
        now.target_w = now.power_w - now.reserve_w * signal[tick]
        policy(now, types, queue, plan)
        free_nodes = _start_planned_jobs(now, plan, types, type_states, queue, batches, heap)
        if free_nodes < 0:
            return False

        busy_nodes = 0.0
        cluster_power_w = now.servers * idle_power_w
        for type_index in range(len(types)):
            job_type = types[type_index]
            type_state = type_states[type_index]
            cap_w = min(max(plan[type_index].cap_w, job_type.min_power_w), job_type.max_power_w)
            cluster_power_w += job_type.running * job_type.nodes * (cap_w - idle_power_w)
            if len(out_cap_w):
                out_running_jobs[tick, type_index] = job_type.running
                out_cap_w[tick, type_index] = cap_w

            progress = _compute_progress(job_type, type_state, cap_w)
            if not progress > 0:  # the cap is NaN
                return False
            _advance_and_end_jobs(job_type, type_state, batches, heap, progress, next_time_s)
            busy_nodes += job_type.running * job_type.nodes

        gap_w = now.target_w - cluster_power_w
        standby_w = _compute_standby_power_w(gap_w, free_nodes, standby_node_w)
        cluster_power_w += standby_w
        out_power_kw[tick] = (meter_offset_w + meter_gain * cluster_power_w) * 1e-3
        out_standby_kw[tick] = standby_w * 1e-3
        if meter.cooling_ratio:  # skipping the update removes a dependency between ticks
            lagged_power_w += smoothing * (cluster_power_w - lagged_power_w)
        now.free_nodes = now.servers - busy_nodes

    meter.lagged_power_w = lagged_power_w
    for type_index in range(len(types)):  # undo the speculative write of `_end_fifo_jobs`
        batches[type_states[type_index].oldest_batch_index].end_s = np.inf
    return True
