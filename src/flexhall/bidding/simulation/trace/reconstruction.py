"""Rebuild the simulator's chunk results from a trace."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flexhall.bidding.evaluation.tracking import measure_tracking
from flexhall.bidding.markets import Delivery
from flexhall.bidding.simulation.chunks import SimulationChunk, build_chunk
from flexhall.bidding.simulation.cohort_engine.results import ChunkDetail, ChunkResult, JobCounts
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.simulation.trace.reader import Trace
from flexhall.bidding.workload.job_types import COHORT, LoggedWorkload
from flexhall.utils.arrays import BoolArray, FloatArray, StructuredArray

_TICK_TOLERANCE = 1e-6
_DEADLINE_TOLERANCE_S = 1e-7


def reconstruct_chunks(trace: Trace) -> Iterator[tuple[SimulationChunk, ChunkResult]]:
    """Yield the input and the result of each chunk of the trace's layout."""
    period_s = trace.layout.period_s
    # A job arrives in the first tick at or after `arrival_s`, and ends in the tick before `end_s`.
    arrival_ticks = np.ceil(trace.jobs["arrival_s"] / period_s - _TICK_TOLERANCE)
    end_ticks = np.ceil(trace.jobs["end_s"] / period_s - _TICK_TOLERANCE) - 1
    arrived_by_chunk = _group_by_chunk(trace, arrival_ticks)
    ended_by_chunk = _group_by_chunk(trace, end_ticks)
    for ticks, arrived, ended in zip(
        trace.layout.chunks, arrived_by_chunk, ended_by_chunk, strict=True
    ):
        result = _reconstruct_result(trace, ticks, ended)
        arrivals = arrived[list(COHORT.names or ())].astype(COHORT)
        yield build_chunk(trace.workload, result.delivery.signal, arrivals), result


def _group_by_chunk(trace: Trace, job_ticks: FloatArray) -> Iterator[StructuredArray]:
    """Yield the jobs whose entry in `job_ticks` lies in each chunk."""
    order = np.argsort(job_ticks, kind="stable")
    sorted_ticks = job_ticks[order]
    for ticks in trace.layout.chunks:
        start_index, stop_index = sorted_ticks.searchsorted([ticks.start, ticks.stop])
        yield trace.jobs[order[start_index:stop_index]]


def _reconstruct_result(trace: Trace, ticks: range, ended: StructuredArray) -> ChunkResult:
    workload = trace.workload
    period_s = trace.layout.period_s
    rows = slice(ticks.start, ticks.stop)
    signal, power_kw, standby_kw = (
        trace.power[column][rows].to_numpy(copy=True)
        for column in ("signal", "power_kw", "standby_kw")
    )
    running_jobs = trace.running_jobs[rows]
    cap_w = trace.cap_w[rows]
    # Without valid data there is no evidence of a delivery, so settle as if nothing was offered.
    is_valid = trace.is_valid[ticks.start]
    bid = trace.get_bid(ticks.start) if is_valid else UNCAPPED_BID
    mean_power_kw, mean_error_kw, miss_share = measure_tracking(
        power_kw, signal, bid.power_kw, bid.reserve_kw
    )
    effective_nodes = running_jobs * workload.nodes * workload.compute_relative_speed(cap_w)
    detail = ChunkDetail(bid, standby_kw, running_jobs, cap_w, ended, np.ones(len(ended)))
    baseline_kw = mean_power_kw
    if is_valid:
        baseline_kw = _estimate_baseline_kw(trace, detail, effective_nodes, mean_power_kw)
    delivery = Delivery(
        start_s=ticks.start * period_s,
        period_s=period_s,
        bid_power_kw=bid.power_kw,
        reserve_kw=bid.reserve_kw,
        signal=signal,
        power_kw=power_kw,
        mean_power_kw=mean_power_kw,
        mean_error_kw=mean_error_kw,
        baseline_kw=baseline_kw,
    )
    return ChunkResult(
        delivery=delivery,
        miss_share=miss_share,
        arrival_window=trace.layout.arrival_window,
        ended_jobs=_count_jobs(trace, ended, ended["start_s"], ended["end_s"]),
        completed_node_s=float(
            ended["count"] * ended["work"] @ workload.node_seconds[ended["type"]]
        ),
        processed_node_s=float(effective_nodes.sum() * period_s),
        detail=detail,
    )


def _estimate_baseline_kw(
    trace: Trace, detail: ChunkDetail, effective_nodes: FloatArray, mean_power_kw: float
) -> float:
    """Estimate the mean metered power of doing a chunk's work with no cap and no standby jobs."""
    workload = trace.workload
    idle_w = workload.idle_power_w
    uncapped_work_kw = (effective_nodes @ (workload.max_power_w - idle_w)).mean() / 1e3
    if trace.recording is None:
        idle_kw = trace.site.require_cluster().servers * idle_w / 1e3
        return trace.site.meter.compute_steady_kw(idle_kw + uncapped_work_kw)
    if not trace.recording.is_applied:
        return mean_power_kw
    # Measured power differs from the model's, so model only the change that the bid caused.
    busy_nodes = detail.running_jobs * workload.nodes
    capped_work_kw = (busy_nodes * (detail.cap_w - idle_w)).sum(axis=1).mean() / 1e3
    change_kw = uncapped_work_kw - capped_work_kw - detail.standby_kw.mean()
    return mean_power_kw + trace.site.meter.pue * change_kw


def count_overdue_jobs(trace: Trace) -> JobCounts:
    """Count the unfinished jobs that would be late even if their remaining work ran uncapped."""
    trace_end_s = trace.layout.duration_s
    period_s = trace.layout.period_s
    jobs = trace.jobs[trace.jobs["end_s"] > trace_end_s + _TICK_TOLERANCE * period_s]
    start_s = np.minimum(jobs["start_s"], trace_end_s)
    end_s = trace_end_s + jobs["remaining_work"] * trace.workload.min_runtime_s[jobs["type"]]
    counts = _count_jobs(trace, jobs, start_s, end_s)
    return replace(counts, counted=counts.late)


def _count_jobs(
    trace: Trace, jobs: StructuredArray, start_s: FloatArray, end_s: FloatArray
) -> JobCounts:
    """Count the jobs in the arrival window by type, given each job's `start_s` and `end_s`."""
    workload = trace.workload
    type_indices = jobs["type"]
    window_start_s, window_end_s = trace.layout.arrival_window
    is_counted = (window_start_s <= jobs["arrival_s"]) & (jobs["arrival_s"] < window_end_s)
    uncapped_run_s = jobs["work"] * workload.min_runtime_s[type_indices]
    deadline_s = uncapped_run_s + workload.compute_allowed_delay_s(jobs)
    is_late = end_s - jobs["arrival_s"] > deadline_s + _DEADLINE_TOLERANCE_S

    def sum_by_type(values: FloatArray | BoolArray) -> FloatArray:
        totals = np.bincount(type_indices, values * is_counted, len(workload.nodes))
        return totals.astype(float)

    job_counts = sum_by_type(is_counted)
    if not isinstance(workload, LoggedWorkload):
        return JobCounts.from_cohort_counts(job_counts, sum_by_type(is_late))
    return JobCounts(
        counted=job_counts,
        late=sum_by_type(is_late),
        killed=0,
        timed=job_counts,
        total_wait_s=sum_by_type(start_s - jobs["arrival_s"]),
        total_run_s=sum_by_type(end_s - start_s),
    )


def count_killed_jobs(trace: Trace) -> int:
    """Return the stored count, or count the jobs that reached a time limit only due to a cap."""
    if trace.evaluation:
        return trace.evaluation.killed_job_count
    jobs = trace.jobs[np.isfinite(trace.jobs["end_s"])]
    limit_s = trace.workload.time_limit_s[jobs["type"]]
    uncapped_run_s = jobs["work"] * trace.workload.min_runtime_s[jobs["type"]]
    return int(np.sum((jobs["end_s"] - jobs["start_s"] >= limit_s) & (uncapped_run_s < limit_s)))
