"""Remove invalid and duplicate jobs from a parsed log, and reject implausible logs."""

from collections import Counter

import numpy as np
import pandas as pd

from flexhall.bidding.readers.job_headers import SACCT_COMMAND
from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.errors import InputError
from flexhall.utils.datetimes import DAY_S

MAX_RUN_S = 365 * DAY_S
MAX_DUPLICATE_ROWS = 3  # an ID that more rows share belongs to a job array

# A job has run far past its time limit if it exceeds this multiple of the limit plus this margin.
MAX_RUN_TO_LIMIT_RATIO = 1.5
LIMIT_MARGIN_S = 60

# Submit times are dates alone if they are days apart, each has many jobs, and the waits are long.
MIN_DATE_STEP_S = DAY_S - 3600  # the day on which daylight saving time begins is shorter
MAX_JOBS_PER_SUBMIT_TIME = 20
MAX_DAILY_BATCH_WAIT_S = 7200


def clean_jobs(jobs: pd.DataFrame, skip_counts: Counter[SkipReason]) -> pd.DataFrame:
    """Sort one file's jobs by submit time, and drop duplicates and the jobs that never ran."""
    jobs = jobs.assign(
        cores=jobs.get("cores", np.nan), limit_s=jobs["limit_s"].where(jobs["limit_s"] > 0)
    )
    has_allocation = jobs["nodes"].fillna(jobs["cores"]) > 0
    has_run = (
        jobs["run_s"].between(0, MAX_RUN_S, "right") & has_allocation & jobs["submit_s"].notna()
    )
    skip_counts[SkipReason.NEVER_RAN] += int((~has_run).sum())
    jobs = jobs[has_run].sort_values(["submit_s", "run_s"], kind="stable")
    return _drop_duplicate_jobs(jobs, skip_counts)


def _drop_duplicate_jobs(jobs: pd.DataFrame, skip_counts: Counter[SkipReason]) -> pd.DataFrame:
    same_id_jobs = jobs[jobs.duplicated("id", keep=False)]
    rows_per_id = same_id_jobs.groupby("id", dropna=False)["run_s"].transform("size")
    is_duplicate = same_id_jobs.duplicated(["id", "submit_s", "wait_s"], keep="last")
    is_duplicate &= rows_per_id <= MAX_DUPLICATE_ROWS
    skip_counts[SkipReason.DUPLICATE] += int(is_duplicate.sum())
    return jobs[~is_duplicate.reindex(jobs.index, fill_value=False)]


def merge_jobs(job_tables: list[pd.DataFrame], skip_counts: Counter[SkipReason]) -> pd.DataFrame:
    """Concatenate the jobs of several files, keeping one copy of each job where they overlap.

    A file may have no job IDs, so jobs are matched by submit time, wait and partition. The copy
    with the longest run time is kept, because it comes from the latest export.
    """
    if len(job_tables) == 1:
        return job_tables[0].reset_index(drop=True)
    key_columns = ["submit_s", "wait_s", "partition"]
    # The rank distinguishes the jobs of one file that have the same key.
    ranked_tables = [
        jobs.assign(rank=jobs.groupby(key_columns, dropna=False).cumcount()) for jobs in job_tables
    ]
    jobs = pd.concat(ranked_tables)
    jobs = jobs.sort_values(["submit_s", "run_s"], kind="stable", ignore_index=True)
    is_duplicate = jobs.duplicated([*key_columns, "rank"], keep="last")
    skip_counts[SkipReason.DUPLICATE] += int(is_duplicate.sum())
    return jobs[~is_duplicate].drop(columns="rank")


def validate_jobs(jobs: pd.DataFrame, source: str) -> None:
    """Raise `InputError` if there is no job, or if the times suggest a misread unit or column."""
    if jobs.empty:
        raise InputError(
            f"{source} contains no job that ran. Export a longer period with\n  {SACCT_COMMAND}"
        )
    hint = "write durations in seconds, or like 1-02:30:00"
    if jobs["run_s"].median() < 1:
        raise InputError(f"{source}: most jobs ran for under a second; {hint}")
    is_past_limit = jobs["run_s"] > MAX_RUN_TO_LIMIT_RATIO * jobs["limit_s"] + LIMIT_MARGIN_S
    if is_past_limit.mean() > 0.5:
        raise InputError(f"{source}: most jobs ran far past their time limit; {hint}")
    if _has_date_only_submit_times(jobs):
        raise InputError(
            f"{source}: submit times have no time of day; put the date and the time in one column"
        )


def _has_date_only_submit_times(jobs: pd.DataFrame) -> bool:
    submit_times_s = jobs["submit_s"].drop_duplicates()
    is_daily = submit_times_s.diff().min() >= MIN_DATE_STEP_S
    has_many_jobs_per_time = len(jobs) > MAX_JOBS_PER_SUBMIT_TIME * len(submit_times_s)
    # Short waits show that the jobs really were submitted in daily batches.
    has_short_waits = jobs["wait_s"].median() < MAX_DAILY_BATCH_WAIT_S
    return is_daily and has_many_jobs_per_time and not has_short_waits
