"""Results of simulating one chunk."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import Delivery
from flexhall.bidding.simulation.cohort_engine.lateness import ArrivalWindow
from flexhall.utils.arrays import FloatArray, StructuredArray


@dataclass(frozen=True)
class ChunkDetail:
    """Output that is recorded only for traces and plots."""

    bid: Bid
    standby_kw: FloatArray  # power of standby jobs above idle, shape (tick_count,)
    running_jobs: FloatArray  # number of running jobs, shape (tick_count, type_count)
    cap_w: FloatArray  # power cap per node, shape (tick_count, type_count)
    ended_cohorts: StructuredArray  # STARTED_COHORT records of the jobs that ended in the chunk
    ended_job_counts: FloatArray  # number of jobs in each of `ended_cohorts`


@dataclass(frozen=True)
class JobCounts:
    """Lateness and delay totals of a set of jobs.

    Attributes:
        counted: Number of jobs that count toward the late share, shape (type_count,).
        late: Number of those jobs that are late, shape (type_count,).
        killed: Number of jobs of any type that reached their time limit.
        timed: Number of jobs whose wait and run time are recorded, shape (type_count,). The engine
            records them only for logged jobs.
        total_wait_s: Sum of the timed jobs' waits, shape (type_count,).
        total_run_s: Sum of the timed jobs' run times, shape (type_count,).
    """

    counted: FloatArray
    late: FloatArray
    killed: float
    timed: FloatArray
    total_wait_s: FloatArray
    total_run_s: FloatArray

    @classmethod
    def from_cohort_counts(cls, counted: FloatArray, late: FloatArray, killed: float = 0) -> Self:
        """Build the counts for Poisson jobs, whose delays are not recorded."""
        zeros = np.zeros(len(late))
        return cls(counted, late, killed, timed=zeros, total_wait_s=zeros, total_run_s=zeros)


@dataclass(frozen=True)
class ChunkResult:
    """Power and job statistics of one chunk. Work is in uncapped node-seconds."""

    delivery: Delivery
    miss_share: float  # share of the ticks outside the tracking band
    arrival_window: ArrivalWindow  # only jobs that arrive in this window are counted
    ended_jobs: JobCounts
    completed_node_s: float  # total size of the jobs that ended
    processed_node_s: float  # work done on finished and unfinished jobs
    detail: ChunkDetail | None  # None unless it was requested
