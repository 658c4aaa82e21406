"""The part of a run that is scored: all of it after the warm-up, or the interval of one bid."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flexhall.bidding.evaluation.constraints import ConstraintResult
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.references import JobReference
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

_INTERVAL_POOLING_HOURS = 24  # an interval's bid is validated for a day of such intervals
_JOB_COLUMNS = (
    "killed_jobs",
    "counted_jobs",
    "late_jobs",
    "timed_jobs",
    "total_wait_s",
    "total_run_s",
)


class EvaluationWindow(Protocol):
    """Selects the metrics that a run's cost and constraints are computed from."""

    def select_metrics(self, metrics: MetricsTable, warmup_s: float) -> MetricsTable:
        """Return the scored rows of a whole run's `metrics`."""

    def measure_work(
        self, site: Site, reference: JobReference, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        """Measure whether the scored `metrics` have enough completed work."""

    def compute_min_run_hours(self, workload: Workload, warmup_s: float) -> float:
        """Return the length of the shortest run that can be feasible, including the warm-up."""

    def compute_pooling_hours(self, workload: Workload, warmup_s: float) -> float:
        """Return the shortest scored time to which the limit on a share applies."""

    def get_interval_hours(self, metrics: MetricsTable) -> float | None:
        """Return the length of the scored `metrics` if they are one interval, and else None."""


@dataclass(frozen=True)
class WholeRun:
    """Score every hour after the warm-up."""

    def select_metrics(self, metrics: MetricsTable, warmup_s: float) -> MetricsTable:
        return metrics.drop_warmup(warmup_s)

    def measure_work(
        self, site: Site, reference: JobReference, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        return reference.measure_work(site, metrics, second_half)

    def compute_min_run_hours(self, workload: Workload, warmup_s: float) -> float:
        """Require half of the workload's minimum after the warm-up, however long that is."""
        return max(workload.min_run_hours, workload.min_run_hours / 2 + warmup_s / 3600)

    def compute_pooling_hours(self, workload: Workload, warmup_s: float) -> float:
        return self.compute_min_run_hours(workload, warmup_s) - warmup_s / 3600

    def get_interval_hours(self, metrics: MetricsTable) -> None:
        return None


@dataclass(frozen=True, eq=False)
class SingleInterval:
    """Score the interval after the warm-up, and follow its jobs until the end of the run.

    Attributes:
        end_s: End of the interval on the simulation clock.
        min_run_hours: Length of a run that can show which of the interval's jobs are late.
        unavoidably_late_jobs: Number of jobs that no bid for the interval could keep on time, by
            job type. They are not counted.
    """

    end_s: float
    min_run_hours: float
    unavoidably_late_jobs: FloatArray

    def select_metrics(self, metrics: MetricsTable, warmup_s: float) -> MetricsTable:
        """Return the interval's rows. The last one also has the jobs of the later rows."""
        is_later = metrics.start_s >= self.end_s
        interval = metrics.select_rows((metrics.start_s >= warmup_s) & ~is_later)
        for name in _JOB_COLUMNS:
            getattr(interval, name)[-1] += getattr(metrics, name)[is_later].sum(axis=0)
        # Most logged jobs outlast the run, so count the unfinished ones that are on time too.
        np.maximum(interval.counted_jobs, interval.timed_jobs, out=interval.counted_jobs)
        excluded_jobs = np.minimum(self.unavoidably_late_jobs, interval.late_jobs.sum(axis=0))
        interval.counted_jobs[-1] -= excluded_jobs
        interval.late_jobs[-1] -= excluded_jobs
        return interval

    def measure_work(
        self, site: Site, reference: JobReference, metrics: MetricsTable, second_half: MetricsTable
    ) -> ConstraintResult:
        return reference.measure_interval_work(site, metrics)

    def compute_min_run_hours(self, workload: Workload, warmup_s: float) -> float:
        return self.min_run_hours

    def compute_pooling_hours(self, workload: Workload, warmup_s: float) -> float:
        return _INTERVAL_POOLING_HOURS

    def get_interval_hours(self, metrics: MetricsTable) -> float:
        return round(metrics.total_hours, 9)
