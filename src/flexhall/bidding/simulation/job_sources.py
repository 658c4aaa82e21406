"""The jobs of a run: Poisson streams, days sampled from a log, or a replayed log."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.references import (
    ArrivalReference,
    JobReference,
    UncappedReference,
)
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.simulation.arrivals import ArrivalSource, PoissonArrivals, ReplayedArrivals
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation
from flexhall.bidding.workload.cohorts import build_log_cohorts, resample_days
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_sizes import sample_unknown_job_sizes
from flexhall.bidding.workload.job_types import Workload, build_logged_workload, build_workload
from flexhall.bidding.workload.state import (
    State,
    compute_lookahead_hours,
    count_unavoidably_late_jobs,
)
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.tables import TableSource
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

LOGGED_LOOKAHEAD_HOURS = 2

_RUN_RANDOM_STREAM = 0  # searches use other streams, so a run never repeats their arrivals
_END_MARGIN_HOURS = 0.01  # a replay continues this long after the log's last job ends


class Lookahead(NamedTuple):
    """How long a run continues after a bid's interval, to find the interval's late jobs."""

    default_hours: float
    min_hours: float  # a shorter lookahead gives no verdict


@dataclass(frozen=True)
class JobSource(ABC):
    site: Site

    @property
    @abstractmethod
    def workload(self) -> Workload: ...

    def get_job_log(self) -> JobLog | None:
        return None

    @abstractmethod
    def get_default_hours(self, signal_hours: float, warmup_hours: float) -> float:
        """Return the length of a simulation for which the user gave none."""

    @abstractmethod
    def compute_lookahead(self, state: State) -> Lookahead: ...

    @abstractmethod
    def count_excluded_jobs(self, simulate_warmup: Callable[[], Simulation]) -> FloatArray:
        """Count, by type, the late jobs that an interval after the warm-up is not charged with."""

    @abstractmethod
    def prepare_run(self, run_s: float, state: State, seed: int) -> tuple[ArrivalSource, State]:
        """Return the arrivals of a run, and `state` with a size for every job."""

    @abstractmethod
    def build_reference(self, run_uncapped: Callable[[], MetricsTable]) -> JobReference:
        """Return the reference for job outcomes, calling `run_uncapped` only if it is needed."""

    @abstractmethod
    def collect_notes(self) -> list[str]: ...


class PoissonJobs(JobSource):
    @cached_property
    def workload(self) -> Workload:
        return build_workload(self.site)

    def get_default_hours(self, signal_hours: float, warmup_hours: float) -> float:
        min_run_hours = self.workload.min_run_hours + warmup_hours
        return resolve_product(self.site.market).get_default_run_hours(signal_hours, min_run_hours)

    def compute_lookahead(self, state: State) -> Lookahead:
        hours = compute_lookahead_hours(state, self.workload)
        return Lookahead(default_hours=hours, min_hours=hours)

    def count_excluded_jobs(self, simulate_warmup: Callable[[], Simulation]) -> FloatArray:
        simulation = simulate_warmup()
        unfinished = simulation.get_unfinished_jobs()
        return count_unavoidably_late_jobs(unfinished, self.workload, simulation.time_s)

    def prepare_run(self, run_s: float, state: State, seed: int) -> tuple[ArrivalSource, State]:
        return PoissonArrivals(self.workload, (seed, _RUN_RANDOM_STREAM)), state

    def build_reference(self, run_uncapped: Callable[[], MetricsTable]) -> JobReference:
        return ArrivalReference()

    def collect_notes(self) -> list[str]:
        return []


@dataclass(frozen=True)
class LoggedJobs(JobSource):
    job_log: JobLog

    @cached_property
    def workload(self) -> Workload:
        return build_logged_workload(self.site)

    def get_job_log(self) -> JobLog:
        return self.job_log

    @property
    def log_name(self) -> str:
        return Path(self.job_log.source).name

    def compute_lookahead(self, state: State) -> Lookahead:
        """Require none, since the engine projects the end of each unfinished logged job."""
        return Lookahead(default_hours=LOGGED_LOOKAHEAD_HOURS, min_hours=0)

    def count_excluded_jobs(self, simulate_warmup: Callable[[], Simulation]) -> FloatArray:
        """Exclude none, since unavoidably late jobs are late in the uncapped reference too."""
        return np.zeros(len(self.site.job_types))

    def build_reference(self, run_uncapped: Callable[[], MetricsTable]) -> JobReference:
        return UncappedReference.from_metrics(run_uncapped())


class ResampledJobs(LoggedJobs):
    """Whole days sampled from the site's own log."""

    def get_default_hours(self, signal_hours: float, warmup_hours: float) -> float:
        return max(signal_hours, self.workload.min_run_hours + warmup_hours)

    def prepare_run(self, run_s: float, state: State, seed: int) -> tuple[ArrivalSource, State]:
        rng = np.random.default_rng([seed, _RUN_RANDOM_STREAM])
        cohorts = build_log_cohorts(self.site, self.job_log)
        day_starts_s = self.job_log.day_starts_s - self.job_log.start_s
        arrivals = resample_days(cohorts, day_starts_s, math.ceil(run_s / DAY_S), rng)
        (sized_state,) = sample_unknown_job_sizes(state, self.workload, cohorts, 1, rng)
        return ReplayedArrivals(self.workload, arrivals), sized_state

    def collect_notes(self) -> list[str]:
        message = f"Jobs arrived as whole days sampled from {self.log_name}."
        notes = [Diagnostic("jobs_resampled", message, log=self.log_name), *self.job_log.notes]
        if self.job_log.too_short_reason:
            notes.append(self.job_log.too_short_reason)
        return notes


class ReplayedJobs(LoggedJobs):
    """The jobs of a log, at their logged arrival times."""

    def get_default_hours(self, signal_hours: float, warmup_hours: float) -> float:
        last_end_s = (self.job_log.start_times_s + self.job_log["run_s"]).max()
        return (last_end_s - self.job_log.start_s) / 3600 + warmup_hours + _END_MARGIN_HOURS

    def prepare_run(self, run_s: float, state: State, seed: int) -> tuple[ArrivalSource, State]:
        rng = np.random.default_rng([seed, _RUN_RANDOM_STREAM])
        arrivals = build_log_cohorts(self.site, self.job_log)
        size_log = resolve_job_log(self.site, None) or self.job_log
        size_cohorts = build_log_cohorts(self.site, size_log)
        (sized_state,) = sample_unknown_job_sizes(state, self.workload, size_cohorts, 1, rng)
        return ReplayedArrivals(self.workload, arrivals), sized_state

    def collect_notes(self) -> list[str]:
        message = f"Jobs were replayed from {self.log_name}."
        return [Diagnostic("jobs_replayed", message, log=self.log_name), *self.job_log.notes]


def resolve_job_source(site: Site, jobs: JobLog | TableSource | None) -> JobSource:
    """Replay `jobs` if given, else sample the site's `job_log`, else sample Poisson arrivals."""
    job_log = resolve_job_log(site, jobs)
    if job_log is None:
        return PoissonJobs(site)
    return ResampledJobs(site, job_log) if jobs is None else ReplayedJobs(site, job_log)
