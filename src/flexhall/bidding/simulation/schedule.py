"""Run a sequence of bids through the simulator, and settle each chunk."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.markets import MarketContract
from flexhall.bidding.simulation.chunks import SimulationChunk
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult, JobCounts
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation

UNCAPPED_BID = Bid(power_kw=9e9, reserve_kw=0, theta=1)

ChunkCallback = Callable[[ChunkResult], None]


def run_schedule(
    simulation: Simulation,
    schedule: Iterable[tuple[Bid, SimulationChunk]],
    detail_callbacks: Sequence[ChunkCallback] = (),
    summary_callbacks: Sequence[ChunkCallback] = (),
) -> MetricsTable:
    """Advance `simulation` through each chunk under its bid.

    Args:
        simulation: Modified in place.
        schedule: Consumed lazily, so a later bid may depend on the simulation's state.
        detail_callbacks: Called with each chunk's result, including its per-tick `detail`.
        summary_callbacks: Called with each result too, but do not cause `detail` to be recorded.

    Returns:
        One row for each chunk. Jobs that are overdue at the end count in the last row.
    """
    rows = []
    for bid, chunk in schedule:
        result = simulation.run_chunk(bid, chunk, detailed=bool(detail_callbacks))
        rows.append(build_metrics_row(chunk, result, simulation.contract))
        for callback in (*detail_callbacks, *summary_callbacks):
            callback(result)
    return build_metrics_table(rows, simulation.count_overdue_jobs())


def build_metrics_row(
    chunk: SimulationChunk, result: ChunkResult, contract: MarketContract
) -> dict[str, Any]:
    """Settle one chunk, and return its row of a `MetricsTable`."""
    delivery = result.delivery
    hours = delivery.hours
    bill = contract.settle_delivery(delivery, chunk.rates)
    return {
        "start_s": delivery.start_s,
        "hours": hours,
        "reserve_hours": hours if delivery.reserve_kw > 0 else 0.0,
        "missed_hours": result.miss_share * hours,
        "energy_kwh": delivery.mean_power_kw * hours,
        "error_kwh": delivery.mean_error_kw * hours,
        "energy_usd": bill.energy_usd,
        "reserve_usd": bill.reserve_usd,
        "error_usd": bill.error_usd,
        "demand_usd": bill.demand_usd,
        "baseline_usd": bill.baseline_usd,
        "baseline_kwh": delivery.baseline_kw * hours,
        "scored_hours": bill.scored_hours,
        "score_hours": bill.score_hours,
        "breach_count": bill.breach_count,
        "arrived_node_s": chunk.arrived_node_s,
        "arrived_variance": chunk.arrived_variance,
        "completed_node_s": result.completed_node_s,
        "processed_node_s": result.processed_node_s,
        "killed_jobs": result.ended_jobs.killed,
        "counted_jobs": result.ended_jobs.counted,
        "late_jobs": result.ended_jobs.late,
        "timed_jobs": result.ended_jobs.timed,
        "total_wait_s": result.ended_jobs.total_wait_s,
        "total_run_s": result.ended_jobs.total_run_s,
    }


def build_metrics_table(rows: Sequence[dict[str, Any]], overdue_jobs: JobCounts) -> MetricsTable:
    """Stack the rows, and add the jobs that are unfinished but already late to the last one."""
    metrics = MetricsTable.from_rows(rows)
    metrics.killed_jobs[-1] += overdue_jobs.killed
    metrics.counted_jobs[-1] += overdue_jobs.counted
    metrics.late_jobs[-1] += overdue_jobs.late
    metrics.timed_jobs[-1] += overdue_jobs.timed
    metrics.total_wait_s[-1] += overdue_jobs.total_wait_s
    metrics.total_run_s[-1] += overdue_jobs.total_run_s
    return metrics
