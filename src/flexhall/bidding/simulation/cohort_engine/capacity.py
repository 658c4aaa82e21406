"""Compaction and reallocation of the engine's arrays between chunks."""

import numpy as np

from flexhall.bidding.simulation.chunks import SimulationChunk
from flexhall.bidding.simulation.cohort_engine.state import BATCH, HEAP_ENTRY, EngineState
from flexhall.bidding.simulation.policies.interface import QUEUED_COHORT
from flexhall.utils.arrays import BoolArray, IndexArray, StructuredArray
from flexhall.utils.jit import jit_compile


def reallocate_for_chunk(state: EngineState, chunk: SimulationChunk) -> None:
    """Discard the jobs that have ended, and allocate for the worst case of `chunk`.

    The tick loop does no bounds checking, so call this function before every chunk.
    """
    _update_fifo_flags(state.type_states, chunk.has_unit_size)
    state.batches, state.heap = _reallocate_batches(
        state.types,
        state.type_states,
        state.batches,
        state.heap,
        chunk.cohort_counts,
        len(chunk.signal),
    )
    state.queue = _reallocate_queue(
        state.types, state.type_states, state.batches, state.queue, chunk.cohort_counts
    )


@jit_compile
def _update_fifo_flags(type_states: StructuredArray, has_unit_size: BoolArray) -> None:
    """Disable the FIFO path of each type that is about to receive a job whose size is not 1."""
    for type_index, type_state in enumerate(type_states):
        if type_state.is_fifo:
            # The FIFO path does not maintain this maximum, so use an upper bound.
            type_state.max_finish_virtual_time = type_state.virtual_time + 1
            type_state.is_fifo = has_unit_size[type_index]


@jit_compile
def _reallocate_batches(
    types: StructuredArray,
    type_states: StructuredArray,
    batches: StructuredArray,
    heap: StructuredArray,
    arrival_counts: IndexArray,
    tick_count: int,
) -> tuple[StructuredArray, StructuredArray]:
    """Return a new batch log and heap, each starting at every type's oldest running batch."""
    region_sizes = np.empty(len(types), np.int64)
    for type_index, type_state in enumerate(type_states):
        job_type = types[type_index]
        # A type starts at most one batch per tick, plus one per cohort if job sizes differ.
        max_new_batches = tick_count
        if not type_state.is_fifo:
            max_new_batches += np.int64(job_type.last - job_type.first) + arrival_counts[type_index]
        retained_count = np.int64(type_state.sentinel_index - type_state.oldest_batch_index) + 1
        region_sizes[type_index] = retained_count + max_new_batches

    new_batches = np.empty(region_sizes.sum(), BATCH)
    new_heap = np.empty(region_sizes.sum(), HEAP_ENTRY)
    region_start = 0
    for type_index, type_state in enumerate(type_states):
        shift = region_start - np.int64(type_state.oldest_batch_index)
        for batch_index in range(type_state.oldest_batch_index, type_state.sentinel_index + 1):
            new_batches[batch_index + shift] = batches[batch_index]
        for heap_index in range(type_state.heap_size):
            entry = heap[type_state.batch_region_start + heap_index]
            new_entry = new_heap[region_start + heap_index]
            new_entry.finish_virtual_time = entry.finish_virtual_time
            new_entry.batch_index = entry.batch_index + shift
        type_state.batch_region_start = region_start
        type_state.oldest_batch_index = region_start
        type_state.sentinel_index += shift
        region_start += region_sizes[type_index]
    return new_batches, new_heap


@jit_compile
def _reallocate_queue(
    types: StructuredArray,
    type_states: StructuredArray,
    batches: StructuredArray,
    queue: StructuredArray,
    arrival_counts: IndexArray,
) -> StructuredArray:
    """Return `queue` if the arrivals fit in it, and otherwise a compacted and enlarged copy."""
    first_retained = np.empty(len(types), np.int64)
    has_capacity = True
    for type_index, type_state in enumerate(type_states):
        job_type = types[type_index]
        if type_state.oldest_batch_index < type_state.sentinel_index:
            first_retained[type_index] = batches[type_state.oldest_batch_index].queue_index
        else:
            first_retained[type_index] = job_type.first
        has_capacity &= job_type.last + arrival_counts[type_index] < type_state.queue_region_end
    if has_capacity:
        return queue

    # Doubling the retained size amortizes the copying of a growing backlog.
    capacity = 0
    for type_index, type_state in enumerate(type_states):
        retained_count = types[type_index].last - first_retained[type_index]
        capacity += 2 * retained_count + arrival_counts[type_index] + 1
        type_state.queue_region_end = capacity

    new_queue = np.empty(capacity, QUEUED_COHORT)
    region_start = 0
    for type_index, type_state in enumerate(type_states):
        job_type = types[type_index]
        shift = region_start - first_retained[type_index]
        for queue_index in range(first_retained[type_index], job_type.last):
            new_queue[queue_index + shift] = queue[queue_index]
        for batch in batches[type_state.oldest_batch_index : type_state.sentinel_index]:
            batch.queue_index = np.int64(batch.queue_index) + shift
        job_type.first += shift
        job_type.last += shift
        region_start = type_state.queue_region_end
    return new_queue
