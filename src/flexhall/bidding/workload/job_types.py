"""A site's job types as arrays.

Jobs are represented as *cohorts*: jobs of one type and size that arrived together share one record
with a count. The cost of a simulator tick is therefore independent of the number of servers.

A *logged* job, which comes from a log or a scheduler, is a cohort by itself and is never split. Its
count is its node count divided by its type's, so it may be fractional, and it has an individual
time limit.

A job's *size* (the `work` field) is its uncapped run time divided by its type's `min_runtime_s`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from flexhall.config import JobType, Site
from flexhall.utils.arrays import FloatArray, IndexArray, StructuredArray

COHORT = np.dtype(
    [
        ("arrival_s", "f8"),
        ("work", "f8"),  # size of each job
        ("type", "u4"),  # index of the job type
        ("limit_s", "f4"),  # time limit of a logged job; infinite if there is none
        ("count", "f8"),
    ]
)

STARTED_COHORT = np.dtype(
    [
        *COHORT.descr,
        ("start_s", "f8"),
        ("end_s", "f8"),  # infinite while the cohort runs
        ("remaining_work", "f8"),  # remaining part of each job's size
    ]
)

# Expected maximum of 2,920 standard normal variables, the quarter hours of one month.
_MONTHLY_PEAK_Z_SCORE = 3.5


class SizeDistribution(NamedTuple):
    """Discrete distribution of one job type's sizes, in increasing order of size."""

    sizes: FloatArray
    probabilities: FloatArray


class SpeedCurve(NamedTuple):
    """Piecewise linear speed of a job type, in sizes per second, against increasing node power."""

    power_w: FloatArray
    speed: FloatArray


class ArrivalStreams(NamedTuple):
    """Independent Poisson processes, one for each pair of job type and size."""

    type_indices: IndexArray
    sizes: FloatArray
    jobs_per_tick: FloatArray


@dataclass(frozen=True)
class Workload(ABC):
    """Parameters of a site's job types. Each array or list has one entry per type, in file order.

    Attributes that are not listed hold the `[[job_types]]` key of the same name.

    Attributes:
        idle_power_w: Power of one idle node.
        time_limit_s: Infinite for a type without a time limit.
        load_share: Share of the busy node-seconds. The entries sum to 1.
        jobs_per_s: Mean arrival rate that gives the cluster its `utilization`.
        size_distributions: Distribution of job sizes.
        speed_curves: Speed as a function of the power cap.
        min_speed_share: NaN where the site file does not set it.
    """

    idle_power_w: float
    nodes: NDArray[np.int64]
    min_power_w: FloatArray
    max_power_w: FloatArray
    min_runtime_s: FloatArray
    max_runtime_s: FloatArray
    qos_threshold: FloatArray
    max_late_share: FloatArray
    time_limit_s: FloatArray
    load_share: FloatArray
    jobs_per_s: FloatArray
    size_distributions: list[SizeDistribution]
    speed_curves: list[SpeedCurve]
    grace_s: FloatArray
    min_speed_share: FloatArray

    @abstractmethod
    def count_jobs(self, cohorts: StructuredArray) -> FloatArray:
        """Return the number of jobs in each cohort."""

    @abstractmethod
    def compute_cohort_counts(self, nodes: FloatArray, type_indices: IndexArray) -> FloatArray:
        """Return the `count` field for single jobs with these node counts and job types."""

    @abstractmethod
    def estimate_peak_above_mean_kw(self, window_s: float) -> float:
        """Estimate how far a month's peak exceeds the mean, uncapped and with unlimited nodes.

        The peak is the highest mean cluster power over a window of `window_s`.
        """

    @property
    def deadline_s(self) -> FloatArray:
        """Longest sojourn time at which a job of size 1 is not late."""
        return (1 + self.qos_threshold) * self.min_runtime_s

    @property
    def max_deadline_s(self) -> float:
        """Longest deadline or grace period of any type that carries load."""
        return float(np.maximum(self.deadline_s, self.grace_s)[self.load_share > 0].max())

    @property
    def min_run_hours(self) -> float:
        """Shortest run that may be declared feasible. A shorter one can hide a growing backlog."""
        return max(24, 10 * self.max_deadline_s / 3600)

    @property
    def warmup_hours(self) -> float:
        """Time for an empty cluster to reach its steady-state occupancy."""
        return float(max(1, 2 * self.min_runtime_s[self.jobs_per_s > 0].max() / 3600))

    @property
    def mean_power_above_idle_w(self) -> float:
        """Mean power of an uncapped busy node above idle."""
        return float(self.load_share @ (self.max_power_w - self.idle_power_w))

    @property
    def node_seconds(self) -> FloatArray:
        """Node-seconds that one uncapped job of size 1 uses."""
        return self.nodes * self.min_runtime_s

    def compute_allowed_delay_s(self, jobs: StructuredArray) -> FloatArray:
        """Return the time that waiting and capping may add to each cohort's uncapped run time."""
        type_indices = jobs["type"]
        qos_delay_s = jobs["work"] * (self.qos_threshold * self.min_runtime_s)[type_indices]
        return np.maximum(qos_delay_s, self.grace_s[type_indices])

    def compute_relative_speed(self, cap_w: FloatArray) -> FloatArray:
        """Return speed divided by the uncapped speed, for caps of shape (..., type_count)."""
        speeds = [
            np.interp(cap_w[..., type_index], curve.power_w, curve.speed)
            for type_index, curve in enumerate(self.speed_curves)
        ]
        return np.stack(speeds, axis=-1) * self.min_runtime_s

    def compute_load_cv(self, hours: float) -> float:
        """Return the coefficient of variation of the work that arrives in `hours`.

        The arriving work is a compound Poisson variable, in uncapped node-seconds.
        """
        mean_size, mean_squared_size = np.transpose(
            [
                (sizes @ probabilities, sizes**2 @ probabilities)
                for sizes, probabilities in self.size_distributions
            ]
        )
        expected_jobs = self.jobs_per_s * hours * 3600
        variance = expected_jobs @ (self.node_seconds**2 * mean_squared_size)
        return float(np.sqrt(variance) / (expected_jobs @ (self.node_seconds * mean_size)))

    def build_arrival_streams(self, period_s: float) -> ArrivalStreams:
        """Split the arrivals by job type and size, for ticks of `period_s`."""
        sizes, probabilities = zip(*self.size_distributions, strict=True)
        type_indices = np.repeat(np.arange(len(sizes)), [len(type_sizes) for type_sizes in sizes])
        jobs_per_tick = self.jobs_per_s[type_indices] * np.concatenate(probabilities) * period_s
        return ArrivalStreams(type_indices, np.concatenate(sizes), jobs_per_tick)

    def compute_cohorts_per_tick(self, period_s: float) -> float:
        """Return the expected number of streams with at least one arrival in a tick."""
        return float(-np.expm1(-self.build_arrival_streams(period_s).jobs_per_tick).sum())


class PoissonWorkload(Workload):
    """Jobs arrive as Poisson streams, and each has the node count of its job type."""

    def count_jobs(self, cohorts: StructuredArray) -> FloatArray:
        return cohorts["count"]

    def compute_cohort_counts(self, nodes: FloatArray, type_indices: IndexArray) -> FloatArray:
        return np.ones(len(nodes))

    def estimate_peak_above_mean_kw(self, window_s: float) -> float:
        """Treat the power as shot noise, whose variance follows from Campbell's theorem."""
        job_power_kw = self.nodes * (self.max_power_w - self.idle_power_w) / 1e3
        variance = 0.0
        for type_index, (sizes, probabilities) in enumerate(self.size_distributions):
            run_s = sizes * self.min_runtime_s[type_index]
            shorter_s = np.minimum(run_s, window_s)
            longer_s = np.maximum(run_s, window_s)
            # Integral over arrival times of the squared share of the window that the job covers.
            squared_overlap_s = (shorter_s / window_s) ** 2 * (longer_s - shorter_s / 3)
            variance += (
                self.jobs_per_s[type_index]
                * job_power_kw[type_index] ** 2
                * (squared_overlap_s @ probabilities)
            )
        return _MONTHLY_PEAK_Z_SCORE * math.sqrt(variance)


class LoggedWorkload(Workload):
    """Jobs come from a log or a scheduler. Each is one cohort with its own nodes and limit."""

    def count_jobs(self, cohorts: StructuredArray) -> FloatArray:
        return np.ones(len(cohorts))

    def compute_cohort_counts(self, nodes: FloatArray, type_indices: IndexArray) -> FloatArray:
        return nodes / self.nodes[type_indices]

    def estimate_peak_above_mean_kw(self, window_s: float) -> float:
        """Return infinity: a production queue fills every node at some time in a month."""
        return math.inf


def build_workload(site: Site) -> Workload:
    """Return the site's workload, which is a `LoggedWorkload` if it has a `job_log`."""
    if site.require_cluster().job_log is None:
        return _build_workload(PoissonWorkload, site)
    return build_logged_workload(site)


def build_logged_workload(site: Site) -> LoggedWorkload:
    """Return the workload for jobs from a log or a scheduler, even if the site has no `job_log`."""
    return _build_workload(LoggedWorkload, site)


_WorkloadT = TypeVar("_WorkloadT", bound=Workload)


def _build_workload(workload_type: type[_WorkloadT], site: Site) -> _WorkloadT:
    def collect_values(key: str, default: float = np.nan) -> FloatArray:
        values = [getattr(job_type, key) for job_type in site.job_types]
        return np.array([default if value is None else value for value in values], dtype=float)

    cluster = site.require_cluster()
    nodes = collect_values("nodes").astype(np.int64)
    load_share = _fill_and_normalize_load_shares(collect_values("load_share"))
    max_power_w = collect_values("max_power_w")
    min_power_w = np.minimum(collect_values("min_power_w"), max_power_w)
    min_runtime_s = collect_values("min_runtime_s")
    capped_runtime_s = np.maximum(collect_values("max_runtime_s"), min_runtime_s)
    size_distributions = [_discretize_job_sizes(job_type) for job_type in site.job_types]
    mean_size = np.array([sizes @ probabilities for sizes, probabilities in size_distributions])
    busy_nodes = cluster.utilization * cluster.servers * load_share
    return workload_type(
        idle_power_w=cluster.idle_power_w,
        nodes=nodes,
        min_power_w=min_power_w,
        max_power_w=max_power_w,
        min_runtime_s=min_runtime_s,
        max_runtime_s=np.where(min_power_w < max_power_w, capped_runtime_s, min_runtime_s),
        qos_threshold=collect_values("qos_threshold"),
        max_late_share=collect_values("max_late_share"),
        time_limit_s=collect_values("time_limit_s", default=np.inf),
        load_share=load_share,
        jobs_per_s=busy_nodes / (nodes * min_runtime_s * mean_size),
        size_distributions=size_distributions,
        speed_curves=[_build_speed_curve(job_type) for job_type in site.job_types],
        grace_s=collect_values("grace_s", default=0),
        min_speed_share=collect_values("min_speed_share"),
    )


def _fill_and_normalize_load_shares(configured_shares: FloatArray) -> FloatArray:
    """Divide the unassigned load equally among the NaN entries, and normalize."""
    is_unset = np.isnan(configured_shares)
    default_share = (1 - np.nansum(configured_shares)) / max(is_unset.sum(), 1)
    shares = np.where(is_unset, default_share, configured_shares)
    return shares / shares.sum()


def _build_speed_curve(job_type: JobType) -> SpeedCurve:
    power_w, relative_speed = np.transpose(job_type.speed_curve)
    return SpeedCurve(power_w, relative_speed / job_type.min_runtime_s)


def _discretize_job_sizes(job_type: JobType) -> SizeDistribution:
    """Approximate a lognormal of mean 1 by about 20 sizes, so that arrivals still form cohorts."""
    if job_type.runtime_cv == 0:
        return SizeDistribution(sizes=np.ones(1), probabilities=np.ones(1))
    sigma = np.sqrt(np.log1p(job_type.runtime_cv**2))
    # The second moment is concentrated around z = 2 sigma, so the grid extends past that point.
    z_scores = np.arange(-4, 4 + 2 * sigma, 0.5)
    probabilities = np.exp(-(z_scores**2) / 2)
    probabilities /= probabilities.sum()
    sizes = np.exp(sigma * z_scores)
    sizes /= sizes @ probabilities
    # A job that would exceed its time limit even uncapped is truncated to the limit.
    max_size = (job_type.time_limit_s or np.inf) / job_type.min_runtime_s
    return SizeDistribution(np.minimum(sizes, max_size), probabilities)
