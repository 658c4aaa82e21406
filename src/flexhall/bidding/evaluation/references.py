"""References that set the limits on a run's lateness and completed work.

Poisson jobs are compared with the site's limits and with the work that arrived. Logged jobs are
compared with the same jobs run uncapped, because a log's bursts make jobs late under any bid.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from flexhall.bidding.bid_check import Impact
from flexhall.bidding.evaluation.constraints import THROUGHPUT, ConstraintResult, measure_backlog
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

_MAX_ADDED_LATE_SHARE = 0.02
_DEFAULT_MAX_LOSS_SHARE = 0.01  # allows for the backlog at the end of a long run
_MIN_LOSS_LIMIT = 1e-4


class JobReference(Protocol):
    """The standard that a run's lateness and completed work must meet."""

    def compute_late_limits(self, site: Site) -> FloatArray:
        """Return the largest late share of each job type."""

    def measure_work(
        self, site: Site, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        """Measure whether the run did enough work."""

    def measure_interval_work(self, site: Site, metrics: MetricsTable) -> ConstraintResult:
        """Measure whether one bid's interval did enough work."""

    def compute_impact(self, metrics: MetricsTable) -> Impact | None:
        """Return the added delay and lost work, or None if the reference has no uncapped run."""


class ArrivalReference:
    """Compare with the site's `max_late_share`, and with the work that arrived."""

    def compute_late_limits(self, site: Site) -> FloatArray:
        return np.array([job_type.max_late_share for job_type in site.job_types])

    def measure_work(
        self, site: Site, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        return measure_backlog(second_half)

    def measure_interval_work(self, site: Site, metrics: MetricsTable) -> ConstraintResult:
        """Allow any work to be deferred, since the late shares cover the deferred jobs."""
        return measure_backlog(metrics, min_work_done_share=0)

    def compute_impact(self, metrics: MetricsTable) -> None:
        return None


@dataclass(frozen=True)
class UncappedReference:
    """Compare with the totals of the same jobs run without a cap."""

    late_share: FloatArray  # share of late jobs, shape (type_count,)
    wait_s: float  # total wait of all jobs
    run_s: float  # total run time of all jobs
    processed_node_s: float  # total work done, in uncapped node-seconds

    @classmethod
    def from_metrics(cls, uncapped: MetricsTable) -> Self:
        return cls(
            late_share=uncapped.late_share,
            wait_s=float(uncapped.total_wait_s.sum()),
            run_s=float(uncapped.total_run_s.sum()),
            processed_node_s=float(uncapped.processed_node_s.sum()),
        )

    def compute_late_limits(self, site: Site) -> FloatArray:
        site_limits = ArrivalReference().compute_late_limits(site)
        relative_limits = np.where(self.late_share > 0, self.late_share + _MAX_ADDED_LATE_SHARE, 0)
        return np.maximum(site_limits, relative_limits).clip(max=1)

    def measure_work(
        self, site: Site, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        return self.measure_throughput(metrics, get_steady_loss_limit(site))

    def measure_interval_work(self, site: Site, metrics: MetricsTable) -> ConstraintResult:
        return self.measure_throughput(metrics, get_interval_loss_limit(site))

    def measure_throughput(self, metrics: MetricsTable, max_loss_share: float) -> ConstraintResult:
        lost_share = self.compute_impact(metrics).lost_share
        limit = max(max_loss_share, _MIN_LOSS_LIMIT)
        return ConstraintResult.from_measurement(THROUGHPUT, lost_share, limit)

    def compute_impact(self, metrics: MetricsTable, run_count: int = 1) -> Impact:
        """Return the added delay and lost work, with node-hours averaged over `run_count` runs."""
        job_count = max(metrics.timed_jobs.sum(), 1)
        lost_node_s = self.processed_node_s - metrics.processed_node_s.sum()
        return Impact(
            added_wait_s=float((metrics.total_wait_s.sum() - self.wait_s) / job_count),
            added_run_s=float((metrics.total_run_s.sum() - self.run_s) / job_count),
            node_hours_lost=float(lost_node_s / 3600 / run_count),
            lost_share=float(lost_node_s / max(self.processed_node_s, 1)),
        )


def get_steady_loss_limit(site: Site) -> float:
    """Return the share of work that a long run may lose against the uncapped run."""
    configured_share = site.require_cluster().max_throughput_loss_share
    return _DEFAULT_MAX_LOSS_SHARE if configured_share is None else configured_share


def get_interval_loss_limit(site: Site) -> float:
    """Return the share of work that an interval may defer: by default, half the spare capacity."""
    cluster = site.require_cluster()
    configured_share = cluster.max_throughput_loss_share
    return (1 - cluster.utilization) / 2 if configured_share is None else configured_share
