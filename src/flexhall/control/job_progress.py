"""Track how much caps have delayed each running job, so that none reaches its time limit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from flexhall.adapters.protocols import NO_JOB_TYPE
from flexhall.bidding.workload.job_types import Workload
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray

# Caps may delay a job by this share of its slack: its time limit minus its expected run time.
_MAX_DELAY_SLACK_SHARE = 0.8
# A job that has done this multiple of its expected work is of unknown length.
_MAX_OVERRUN_FACTOR = 1.1
# No job is capped within the larger of these two margins before its time limit.
_FINAL_MARGIN_SHARE = 0.1
_MIN_FINAL_MARGIN_S = 30
_NO_LIMIT_S = 1e12  # finite, so that differences between limits are not NaN


class JobProgress:
    """The running jobs, and the *capping delay* of each: the run time that caps have added to it.

    `capping_delays_s` holds the delays that jobs accumulated under an earlier follower, by job id.

    Attributes:
        type_indices: The job type of each running job, or `NO_JOB_TYPE`.
    """

    def __init__(self, workload: Workload, capping_delays_s: Mapping[str, float]) -> None:
        self._workload = workload
        self._time_s = 0.0
        job_ids = pd.Series(list(capping_delays_s), dtype=str)
        self._jobs = pd.DataFrame({"id": job_ids, "type": NO_JOB_TYPE})
        self._capping_delay_s = np.array(list(capping_delays_s.values()), dtype=float)
        self._speed_loss_share = np.zeros(len(capping_delays_s))
        self._ended_jobs: list[pd.DataFrame] = []

    def update_running_jobs(self, running_jobs: pd.DataFrame, time_s: float) -> None:
        """Replace the running jobs, and record those that are absent as ended at `time_s`."""
        previous_rows = pd.Index(self._jobs["id"]).get_indexer(running_jobs["id"])
        has_ended = self._jobs["type"].to_numpy() != NO_JOB_TYPE
        has_ended[previous_rows[previous_rows >= 0]] = False
        if has_ended.any():
            self._ended_jobs.append(self.build_running_job_table()[has_ended].assign(end_s=time_s))
        # A new job has the previous row -1, which selects the appended zero.
        self._capping_delay_s = np.append(self._capping_delay_s, 0)[previous_rows]
        self._speed_loss_share = np.append(self._speed_loss_share, 0)[previous_rows]

        self._jobs = running_jobs
        self.type_indices: IndexArray = running_jobs["type"].to_numpy()
        self._start_s = running_jobs["start_s"].to_numpy(float)
        self._limit_s = running_jobs["limit_s"].to_numpy(float).clip(max=_NO_LIMIT_S)
        self._expected_runtime_s = self._estimate_uncapped_runtime_s()

    def advance_time(self, time_s: float) -> None:
        """Add the delay that the current caps have caused since the previous call."""
        self._capping_delay_s += self._speed_loss_share * max(time_s - self._time_s, 0)
        self._time_s = time_s

    def set_caps(self, type_cap_w: FloatArray, is_capped: BoolArray) -> None:
        """From now on, slow the jobs in the mask `is_capped` to the speed at their type's cap."""
        speed_loss_by_type = 1 - self._workload.compute_relative_speed(type_cap_w)
        self._speed_loss_share = speed_loss_by_type[self.type_indices] * is_capped

    def find_cappable_jobs(self) -> BoolArray:
        """Return a mask of the running jobs that a cap does not put at risk of their time limit."""
        limit_s = self._limit_s
        elapsed_s = self._time_s - self._start_s
        slack_s = limit_s - self._expected_runtime_s
        final_margin_s = np.maximum(_FINAL_MARGIN_SHARE * limit_s, _MIN_FINAL_MARGIN_S)
        return (limit_s == _NO_LIMIT_S) | (
            (elapsed_s - self._capping_delay_s < _MAX_OVERRUN_FACTOR * self._expected_runtime_s)
            & (self._capping_delay_s < _MAX_DELAY_SLACK_SHARE * slack_s)
            & (elapsed_s < limit_s - final_margin_s)
        )

    def build_running_job_table(self) -> pd.DataFrame:
        """Return the running jobs with the added column `capping_delay_s`."""
        return self._jobs.assign(capping_delay_s=self._capping_delay_s)

    def pop_ended_jobs(self) -> list[pd.DataFrame]:
        """Return the jobs that ended since the last call, with `capping_delay_s` and `end_s`."""
        ended_jobs = self._ended_jobs
        self._ended_jobs = []
        return ended_jobs

    def _estimate_uncapped_runtime_s(self) -> FloatArray:
        """Return `min_speed_share` times the time limit, or else the type's longest run time."""
        workload = self._workload
        max_sizes = [distribution.sizes[-1] for distribution in workload.size_distributions]
        max_size_runtime_s = workload.min_runtime_s * max_sizes
        limit_share = workload.min_speed_share[self.type_indices]
        return np.where(
            np.isnan(limit_share),
            max_size_runtime_s[self.type_indices],
            limit_share * self._limit_s,
        )
