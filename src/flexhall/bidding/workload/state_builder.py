"""Build a `State` from a parsed table of waiting and running jobs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flexhall.bidding.workload.cohorts import build_job_cohorts
from flexhall.bidding.workload.job_types import STARTED_COHORT, LoggedWorkload, Workload
from flexhall.bidding.workload.state import State, drop_start_fields
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.text import format_count

MAX_INDIVIDUAL_JOBS = 200_000
MAX_INFERRED_DONE_SHARE = 0.99  # a job that has exceeded its expected run time is nearly done


def build_state(workload: Workload, jobs: pd.DataFrame, notes: Sequence[str] = ()) -> State:
    """Convert a table of jobs to a state, whose notes are the job counts followed by `notes`.

    `jobs` has one row for each job or group of identical jobs. The columns `type` (an index),
    `is_running`, `age_s`, `run_s` and `count` are complete. The columns `work`, `done_share`,
    `nodes` and `limit_s` are NaN where unknown.
    """
    jobs = jobs[jobs["count"] > 0]
    jobs = jobs.assign(min_runtime_s=workload.min_runtime_s[jobs["type"]])
    if isinstance(workload, LoggedWorkload):
        table = _build_logged_cohort_table(workload, jobs)
    else:
        table = _build_poisson_cohort_table(workload, jobs)
    table = table.assign(arrival_s=-table["age_s"], start_s=-table["run_s"], end_s=np.inf)
    cohorts = np.empty(len(table), STARTED_COHORT)
    for field_name in STARTED_COHORT.names or ():
        cohorts[field_name] = table[field_name]
    is_running = table["is_running"].to_numpy(bool)
    return State(
        waiting=np.sort(drop_start_fields(cohorts[~is_running]), order="arrival_s"),
        running=np.sort(cohorts[is_running], order=["start_s", "remaining_work"]),
        notes=[_describe_job_counts(jobs), *notes],
    )


def _describe_job_counts(jobs: pd.DataFrame) -> Diagnostic:
    is_running = jobs["is_running"].to_numpy(bool)
    running_count = int(jobs["count"][is_running].sum())
    waiting_count = int(jobs["count"][~is_running].sum())
    return Diagnostic(
        "state_job_counts",
        f"The state has {format_count(running_count, 'job')} running and "
        f"{waiting_count:,} waiting.",
        running_count=running_count,
        waiting_count=waiting_count,
    )


def _build_poisson_cohort_table(workload: Workload, jobs: pd.DataFrame) -> pd.DataFrame:
    """Keep each row as one cohort, with its type's time limit and by default its type's size."""
    jobs = jobs.assign(work=jobs["work"].fillna(1), limit_s=workload.time_limit_s[jobs["type"]])
    # Work that exceeds the time limit even uncapped is lost under any bid, so it is excluded.
    max_remaining_work = (jobs["limit_s"] - jobs["run_s"]).clip(lower=0) / jobs["min_runtime_s"]
    return jobs.assign(
        work=jobs["work"].where(jobs["is_running"], jobs["work"].clip(upper=max_remaining_work)),
        remaining_work=_compute_remaining_work(jobs).clip(upper=max_remaining_work),
    )


def _build_logged_cohort_table(workload: Workload, jobs: pd.DataFrame) -> pd.DataFrame:
    """Expand each row to one cohort for each job, with that job's node count and time limit."""
    job_count = int(jobs["count"].sum())
    if job_count > MAX_INDIVIDUAL_JOBS:
        raise InputError(
            f"the state of a site with a job log may have at most {MAX_INDIVIDUAL_JOBS:,} jobs, "
            f"got {job_count:,}; remove the most recently submitted"
        )
    jobs = jobs.loc[jobs.index.repeat(jobs["count"].astype(int))].reset_index(drop=True)
    type_indices = jobs["type"].to_numpy()
    nodes = jobs["nodes"].to_numpy()
    cohorts = build_job_cohorts(
        workload,
        type_indices,
        nodes=np.where(nodes > 0, nodes, workload.nodes[type_indices]),
        sizes=jobs["work"].to_numpy(),
        limit_s=jobs["limit_s"].to_numpy(),
    )
    return jobs.assign(
        count=cohorts["count"],
        limit_s=cohorts["limit_s"],
        remaining_work=_compute_remaining_work(jobs),
    )


def _compute_remaining_work(jobs: pd.DataFrame) -> pd.Series:
    """Return the work that each job has left. Without a `done_share`, it has run uncapped."""
    uncapped_done_share = jobs["run_s"] / jobs["work"] / jobs["min_runtime_s"]
    done_share = jobs["done_share"].fillna(uncapped_done_share.clip(upper=MAX_INFERRED_DONE_SHARE))
    return jobs["work"] * (1 - done_share)
