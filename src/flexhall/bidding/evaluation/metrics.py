"""The totals of a run, from which every reported figure is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from flexhall.utils.arrays import FloatArray

_BACKLOG_TOLERANCE_SHARE = 0.01
_BACKLOG_TOLERANCE_SIGMAS = 3


@dataclass(frozen=True)
class MetricsTable:
    """Totals with one row for each simulated chunk, or for each scenario of a bid interval.

    Work is measured in uncapped node-seconds. Unless stated, each column has shape (row_count,).
    """

    start_s: FloatArray  # start of the row on the simulation clock
    hours: FloatArray
    reserve_hours: FloatArray  # time with reserve on offer
    missed_hours: FloatArray  # time with power outside the tracking band
    energy_kwh: FloatArray  # metered energy
    error_kwh: FloatArray  # integral of the absolute tracking error
    energy_usd: FloatArray
    reserve_usd: FloatArray  # program revenue
    error_usd: FloatArray  # tracking error charge
    demand_usd: FloatArray
    baseline_usd: FloatArray  # cost of the same work with no demand response
    baseline_kwh: FloatArray  # energy of the same work with no demand response
    scored_hours: FloatArray  # time for which the program computed a performance score
    score_hours: FloatArray  # performance score multiplied by `scored_hours`
    breach_count: FloatArray  # 1 where a limit of the program itself was breached
    arrived_node_s: FloatArray  # work of the jobs that arrived
    arrived_variance: FloatArray  # Poisson variance of `arrived_node_s`
    completed_node_s: FloatArray  # work of the jobs that ended
    processed_node_s: FloatArray  # progress made on finished and unfinished jobs
    killed_jobs: FloatArray  # jobs that reached their time limit because of a cap
    counted_jobs: FloatArray  # denominator of the late share; shape (row_count, type_count)
    late_jobs: FloatArray  # jobs that missed their deadline; shape (row_count, type_count)
    timed_jobs: FloatArray  # jobs with a recorded wait and run time; shape (row_count, type_count)
    total_wait_s: FloatArray  # sum over the timed jobs; shape (row_count, type_count)
    total_run_s: FloatArray  # sum over the timed jobs; shape (row_count, type_count)

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        return cls(**{name: np.array([row[name] for row in rows], dtype=float) for name in rows[0]})

    @classmethod
    def average_tables(cls, tables: Sequence[Self]) -> Self:
        """Return the element-wise mean of tables of one shape."""
        columns = zip(*(vars(table).values() for table in tables), strict=True)
        return cls(*(np.mean(column, axis=0) for column in columns))

    def get_row(self, row_index: int) -> dict[str, Any]:
        return {name: column[row_index] for name, column in vars(self).items()}

    def select_rows(self, selection: Any) -> Self:
        """Return the rows that a slice or a boolean mask selects."""
        return type(self)(*(getattr(self, column.name)[selection] for column in fields(self)))

    def drop_warmup(self, warmup_s: float) -> Self:
        """Return the rows from `warmup_s` on. Jobs killed earlier move to the last row."""
        is_after_warmup = self.start_s >= warmup_s
        metrics = self.select_rows(is_after_warmup)
        metrics.killed_jobs[-1] += self.killed_jobs[~is_after_warmup].sum()
        return metrics

    def compute_hourly_mean(self, column: FloatArray) -> float:
        return float(column.sum() / self.hours.sum())

    @property
    def total_hours(self) -> float:
        return float(self.hours.sum())

    @property
    def cost_usd(self) -> FloatArray:
        return self.energy_usd - self.reserve_usd + self.error_usd + self.demand_usd

    @property
    def mean_power_kw(self) -> float:
        return self.compute_hourly_mean(self.energy_kwh)

    @property
    def mean_error_kw(self) -> float:
        return self.compute_hourly_mean(self.error_kwh)

    @property
    def saving_share(self) -> float:
        return compute_saving_share(self.cost_usd.sum(), self.baseline_usd.sum())

    @property
    def score(self) -> float | None:
        """The time-weighted mean performance score, or None if nothing was scored."""
        scored_hours = self.scored_hours.sum()
        return float(self.score_hours.sum() / scored_hours) if scored_hours else None

    @property
    def miss_share(self) -> float:
        """The share of the time with reserve in which power was outside the tracking band."""
        return float(self.missed_hours.sum() / (self.reserve_hours.sum() or 1))

    @property
    def late_share(self) -> FloatArray:
        """The share of late jobs, by job type."""
        return self.late_jobs.sum(axis=0) / np.maximum(self.counted_jobs.sum(axis=0), 1)

    @property
    def work_done_share(self) -> float:
        """Completed work divided by arrived work."""
        arrived_node_s = self.arrived_node_s.sum()
        return float(self.completed_node_s.sum() / arrived_node_s) if arrived_node_s else 1.0

    @property
    def allowed_shortfall_share(self) -> float:
        """How far `work_done_share` may be under 1 before the backlog counts as growing."""
        margin_node_s = _BACKLOG_TOLERANCE_SIGMAS * np.sqrt(self.arrived_variance.sum())
        return float(_BACKLOG_TOLERANCE_SHARE + margin_node_s / max(self.arrived_node_s.sum(), 1))


def compute_saving_share(cost_usd: float, baseline_usd: float) -> float:
    """Return `(baseline - cost) / abs(baseline)`, which allows for a negative baseline."""
    if not baseline_usd:
        return 0.0
    return float(np.sign(baseline_usd) * (1 - cost_usd / baseline_usd))
