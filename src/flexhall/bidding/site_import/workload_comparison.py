"""Compare a site's fitted Poisson workload with its job log, by simulating both uncapped."""

from dataclasses import dataclass

import numpy as np

from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.runner import simulate
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

MAX_COMPARED_DAYS = 60
MIN_MEAN_HOURLY_JOBS = 1e-9  # avoids a division by zero
TICK_S = 5
TICKS_PER_MINUTE = 60 // TICK_S
ZERO_SIGNAL = Signal(np.zeros(3600 // TICK_S), period_s=TICK_S)


@dataclass(frozen=True)
class WorkloadProfile:
    """Statistics of an uncapped simulation. The job statistics count only the jobs that ended.

    Attributes:
        busy_share: Share of the servers in use, for each minute.
        hourly_jobs: Number of arrivals, for each hour.
        jobs_per_day: Mean arrival rate, by job type.
        load_share: Share of the node-seconds, by job type.
        mean_run_s: Mean run time, by job type.
        mean_wait_s: Mean wait, by job type.
    """

    busy_share: FloatArray
    hourly_jobs: FloatArray
    jobs_per_day: FloatArray
    load_share: FloatArray
    mean_run_s: FloatArray
    mean_wait_s: FloatArray

    @property
    def burstiness(self) -> float:
        """The index of dispersion (variance over mean) of hourly arrivals: 1 if Poisson."""
        return float(self.hourly_jobs.var() / max(self.hourly_jobs.mean(), MIN_MEAN_HOURLY_JOBS))


def compare_workloads(site: Site) -> dict[str, WorkloadProfile]:
    """Profile the "fitted" workload and the "replayed" log over the log's last 60 days.

    The result is empty if the site has no job log.
    """
    job_log = resolve_job_log(site, None)
    if job_log is None:
        return {}
    day_starts_s = job_log.day_starts_s[-MAX_COMPARED_DAYS:]
    hours = len(day_starts_s) * DAY_S // 3600
    return {
        "fitted": _simulate_profile(site.replace_job_log(None), None, hours),
        "replayed": _simulate_profile(site, job_log.select_since(day_starts_s[0] - 1), hours),
    }


def _simulate_profile(site: Site, job_log: JobLog | None, hours: int) -> WorkloadProfile:
    nodes_per_job = build_workload(site).nodes
    busy_nodes = []
    hourly_jobs = np.zeros(hours)
    job_counts = np.zeros(len(nodes_per_job))
    node_seconds = np.zeros(len(nodes_per_job))
    total_run_s = np.zeros(len(nodes_per_job))
    total_wait_s = np.zeros(len(nodes_per_job))

    def accumulate_chunk(result: ChunkResult) -> None:
        assert result.detail is not None
        busy_nodes.append(result.detail.running_jobs[::TICKS_PER_MINUTE] @ nodes_per_job)
        cohorts = result.detail.ended_cohorts
        cohort_job_counts = result.detail.ended_job_counts
        type_indices = cohorts["type"]
        run_s = cohorts["end_s"] - cohorts["start_s"]
        wait_s = cohorts["start_s"] - cohorts["arrival_s"]
        np.add.at(hourly_jobs, (cohorts["arrival_s"] // 3600).astype(int), cohort_job_counts)
        np.add.at(job_counts, type_indices, cohort_job_counts)
        np.add.at(
            node_seconds, type_indices, cohorts["count"] * nodes_per_job[type_indices] * run_s
        )
        np.add.at(total_run_s, type_indices, cohort_job_counts * run_s)
        np.add.at(total_wait_s, type_indices, cohort_job_counts * wait_s)

    simulate(
        site,
        UNCAPPED_BID,
        ZERO_SIGNAL,
        hours=hours,
        warmup_hours=0,
        jobs=job_log,
        on_step=accumulate_chunk,
    )
    return WorkloadProfile(
        busy_share=np.concatenate(busy_nodes) / site.require_cluster().servers,
        hourly_jobs=hourly_jobs,
        jobs_per_day=24 * job_counts / hours,
        load_share=node_seconds / max(node_seconds.sum(), 1),
        mean_run_s=total_run_s / job_counts.clip(min=1),
        mean_wait_s=total_wait_s / job_counts.clip(min=1),
    )
