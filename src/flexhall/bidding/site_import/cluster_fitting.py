"""Fit a site file's `[cluster]` table to a job log."""

import math
from typing import Any

import numpy as np

from flexhall.bidding.site_import.options import ImportOptions
from flexhall.bidding.workload.job_log import JobLog, validate_jobs_fit_cluster
from flexhall.bidding.workload.node_sharing import TIMESTAMP_TOLERANCE_S
from flexhall.diagnostics import Diagnostic

# A note is added if the nodes in use exceed the servers at more than this share of job starts.
MAX_OVERSUBSCRIBED_SHARE = 0.02
OVERSUBSCRIPTION_RATIO = 1.001
NODE_SUM_TOLERANCE = 1e-6  # rounding error in a sum of fractional node counts

# The log's period ends at this quantile of the end times, to exclude jobs that outlast the export.
PERIOD_END_QUANTILE = 0.99
MIN_UTILIZATION = 1e-4

# A cluster that exceeds both thresholds is saturated, so deferring work reduces its throughput.
SATURATED_QUEUED_TIME_SHARE = 0.9
SATURATED_UTILIZATION = 0.75
DEFAULT_THROUGHPUT_LOSS_SHARE = 0.02
QUEUE_SAMPLE_COUNT = 2000
MIN_QUEUED_NODES = 1e-3


def fit_cluster(
    job_log: JobLog, options: ImportOptions, idle_power_w: float
) -> tuple[dict[str, Any], list[str]]:
    """Return the keys of `[cluster]`, with None for those to omit, and notes."""
    assumed_keys = []
    notes: list[str] = []
    busy_nodes, _ = job_log.compute_node_usage(
        np.sort(job_log.start_times_s) + TIMESTAMP_TOLERANCE_S
    )
    server_count = options.servers or job_log.header_node_count
    if not server_count:
        server_count = _infer_server_count(job_log, busy_nodes.max())
        assumed_keys.append("servers")
    validate_jobs_fit_cluster(job_log.table, server_count, job_log.source)
    if np.mean(busy_nodes > OVERSUBSCRIPTION_RATIO * server_count) > MAX_OVERSUBSCRIBED_SHARE:
        notes.append(_describe_oversubscription(float(busy_nodes.max()), server_count))

    utilization = _compute_utilization(job_log, server_count)
    loss_share = options.max_throughput_loss_share
    if loss_share is None and utilization > SATURATED_UTILIZATION:
        queued_share = _compute_queued_time_share(job_log)
        if queued_share > SATURATED_QUEUED_TIME_SHARE:
            loss_share = DEFAULT_THROUGHPUT_LOSS_SHARE
            assumed_keys.append("max_throughput_loss_share")
            notes.append(_describe_saturation(queued_share))

    if job_log.cores_per_node != options.cores_per_node:
        assumed_keys.append("cores_per_node")
    if options.idle_power_w is None:
        assumed_keys.append("idle_power_w")
    keys = {
        "servers": server_count,
        "idle_power_w": idle_power_w,
        "utilization": float(f"{utilization:.3g}"),
        "cores_per_node": job_log.cores_per_node,
        "max_throughput_loss_share": loss_share,
        "assumed": assumed_keys or None,
    }
    return keys, notes


def _infer_server_count(job_log: JobLog, peak_busy_nodes: float) -> int:
    peak_nodes = max(peak_busy_nodes, job_log["nodes"].max())
    return max(job_log.host_count, math.ceil(peak_nodes - NODE_SUM_TOLERANCE))


def _compute_utilization(job_log: JobLog, server_count: int) -> float:
    """Return the share of the cluster's node-seconds that jobs used in the log's period."""
    start_s = job_log.start_times_s
    end_s = start_s + job_log["run_s"]
    period_start_s = job_log.day_starts_s[0]
    period_end_s = np.quantile(end_s, PERIOD_END_QUANTILE, method="higher")
    run_s = end_s.clip(period_start_s, period_end_s) - start_s.clip(period_start_s, period_end_s)
    utilization = job_log["nodes"] @ run_s / server_count / max(period_end_s - period_start_s, 1)
    return float(np.clip(utilization, MIN_UTILIZATION, 1))


def _compute_queued_time_share(job_log: JobLog) -> float:
    """Return the share of the log's period in which any job was waiting."""
    times_s = np.linspace(job_log.day_starts_s[0], job_log["submit_s"][-1], QUEUE_SAMPLE_COUNT)
    _, queued_nodes = job_log.compute_node_usage(times_s)
    return float(np.mean(queued_nodes > MIN_QUEUED_NODES))


def _describe_oversubscription(peak_nodes: float, server_count: int) -> Diagnostic:
    return Diagnostic(
        "log_exceeds_servers",
        f"The log's jobs held up to {peak_nodes:,.0f} nodes at once, and the cluster has "
        f"{server_count:,}. Check --servers, and if jobs share nodes, export NCPUS too.",
        peak_nodes=peak_nodes,
        server_count=server_count,
    )


def _describe_saturation(queued_share: float) -> Diagnostic:
    return Diagnostic(
        "saturated_queue",
        f"Jobs were waiting {queued_share:.0%} of the time, so capping reduces throughput. Set the "
        "acceptable loss with --max-throughput-loss-share.",
        queued_share=queued_share,
    )
