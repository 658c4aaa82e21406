"""Fit a site file's cluster and job types to a job log."""

import math
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from flexhall.bidding.site_import.cap_sweep import GpuSpeedCurve
from flexhall.bidding.site_import.cluster_fitting import fit_cluster
from flexhall.bidding.site_import.job_grouping import TypeRules, fit_type_rules
from flexhall.bidding.site_import.options import ImportOptions
from flexhall.bidding.site_import.power_model import (
    build_job_type_power_keys,
    compute_metered_power_w,
    estimate_idle_power_w,
    list_assumed_power_keys,
)
from flexhall.bidding.workload.classification import match_type_rules
from flexhall.bidding.workload.job_log import JobLog
from flexhall.diagnostics import Diagnostic

# Users are assumed to accept this quantile of the logged waits, within these bounds.
GRACE_WAIT_QUANTILE = 0.9
MIN_GRACE_S = 900
MAX_GRACE_S = 86_400
MIN_QOS_THRESHOLD = 0.1
MAX_QOS_THRESHOLD = 1.0

MIN_RUNTIME_S = 0.1
MAX_RUNTIME_CV = 10
LIMIT_USAGE_MARGIN = 1.1

# A partition that has this share of all jobs is omitted from the names of job types.
DOMINANT_PARTITION_SHARE = 0.95
MAX_PARTITION_LABEL_LENGTH = 40


class _JobTypeTimeKeys(TypedDict):
    """The keys of a `[[job_types]]` entry for its run time, deadline and time limit."""

    min_runtime_s: float
    runtime_cv: float
    grace_s: int
    qos_threshold: float
    time_limit_s: NotRequired[int]
    min_speed_share: NotRequired[float]


@dataclass(frozen=True)
class _JobGroup:
    """The logged jobs of one job type."""

    rules: TypeRules
    jobs: pd.DataFrame
    metered_power_w: float | None


def fit_site(
    job_log: JobLog, gpu_curve: GpuSpeedCurve | None, options: ImportOptions
) -> tuple[dict[str, Any], list[str]]:
    """Return the site file's `cluster` and `job_types` tables, and notes.

    Every job type gets the same `gpu_curve`. Values in `options` override fitted and assumed ones.
    """
    groups = _group_jobs_by_type(job_log.table)
    idle_power_w = estimate_idle_power_w(options, [group.metered_power_w for group in groups])
    cluster, notes = fit_cluster(job_log, options, idle_power_w)
    job_types = _fit_job_types(job_log, groups, gpu_curve, options, idle_power_w)
    if gpu_curve is not None:
        message = f"Every job type has the speed curve of {gpu_curve.workload_name or 'the sweep'}."
        notes.append(Diagnostic("shared_speed_curve", message, workload=gpu_curve.workload_name))
    if options.time_limits == "extended":
        message = "No time limit is imported, so the limits of capped jobs must be extended."
        notes.append(Diagnostic("time_limits_extended", message))
    sections = {
        "cluster": _drop_unset_keys(cluster),
        "job_types": [_drop_unset_keys(job_type) for job_type in job_types],
    }
    return sections, notes


def _drop_unset_keys(keys: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if value is not None}


def _group_jobs_by_type(jobs: pd.DataFrame) -> list[_JobGroup]:
    groups = []
    unassigned_jobs = jobs
    for rules in fit_type_rules(jobs):
        is_match = match_type_rules(unassigned_jobs, **rules)
        matching_jobs = unassigned_jobs[is_match]
        groups.append(_JobGroup(rules, matching_jobs, compute_metered_power_w(matching_jobs)))
        unassigned_jobs = unassigned_jobs[~is_match]
    return groups


def _fit_job_types(
    job_log: JobLog,
    groups: list[_JobGroup],
    gpu_curve: GpuSpeedCurve | None,
    options: ImportOptions,
    idle_power_w: float,
) -> list[dict[str, Any]]:
    overall_power_w = compute_metered_power_w(job_log.table)
    total_node_seconds = job_log["nodes"] @ job_log["run_s"]
    job_types: list[dict[str, Any]] = []
    for group in groups:
        jobs = group.jobs
        name = _format_type_name(jobs, job_log.table)
        if any(job_type["name"] == name for job_type in job_types):
            name = f"{name}_{len(job_types) + 1}"
        load_share = jobs["nodes"] @ jobs["run_s"] / total_node_seconds
        time_keys = _fit_time_keys(jobs, options)
        power_keys = build_job_type_power_keys(
            options=options,
            gpu_curve=gpu_curve,
            idle_power_w=idle_power_w,
            metered_power_w=group.metered_power_w or overall_power_w,
            min_runtime_s=time_keys["min_runtime_s"],
        )
        assumed_keys = list_assumed_power_keys(options, gpu_curve, group.metered_power_w)
        if jobs["wait_s"].isna().all():
            assumed_keys += ["grace_s", "qos_threshold"]
        job_types.append(
            {
                "name": name,
                "nodes": max(round(np.average(jobs["nodes"], weights=jobs["run_s"])), 1),
                "load_share": float(f"{load_share:.4g}"),
                **time_keys,
                **power_keys,
                **group.rules,
                "assumed": assumed_keys or None,
            }
        )
    return job_types


def _fit_time_keys(jobs: pd.DataFrame, options: ImportOptions) -> _JobTypeTimeKeys:
    run_s = jobs["run_s"]
    has_limit = np.isfinite(jobs["limit_s"]) & (options.time_limits == "fixed")
    time_limit_s = math.inf
    if has_limit.any():
        max_unlimited_run_s = run_s[~has_limit].to_numpy().max(initial=0)
        time_limit_s = max(jobs["limit_s"][has_limit].max(), max_unlimited_run_s)
    min_runtime_s = max(round(min(run_s.mean(), time_limit_s), 1), MIN_RUNTIME_S)

    waits_s = jobs["wait_s"].dropna()
    accepted_wait_s = waits_s.quantile(GRACE_WAIT_QUANTILE) if len(waits_s) else 0
    grace_s = round(float(np.clip(accepted_wait_s, MIN_GRACE_S, MAX_GRACE_S)))
    qos_threshold = float(np.clip(grace_s / min_runtime_s, MIN_QOS_THRESHOLD, MAX_QOS_THRESHOLD))
    keys = _JobTypeTimeKeys(
        min_runtime_s=min_runtime_s,
        runtime_cv=round(min(run_s.std(ddof=0) / run_s.mean(), MAX_RUNTIME_CV), 2),
        grace_s=grace_s,
        qos_threshold=round(qos_threshold, 2),
    )
    if has_limit.any():
        keys["time_limit_s"] = math.ceil(time_limit_s)
        keys["min_speed_share"] = _fit_min_speed_share(jobs[has_limit])
    return keys


def _fit_min_speed_share(limited_jobs: pd.DataFrame) -> float:
    """Return the lowest speed at which jobs that ended within their time limit would still do so.

    The result is multiplied by `LIMIT_USAGE_MARGIN + 1 / job_count`, because a future job may come
    closer to its limit than any logged job, and is then rounded up to a whole percent.
    """
    completed_jobs = limited_jobs[limited_jobs["run_s"] < limited_jobs["limit_s"]]
    if completed_jobs.empty:
        return 1
    max_limit_usage = (completed_jobs["run_s"] / completed_jobs["limit_s"]).max()
    margin = LIMIT_USAGE_MARGIN + 1 / len(completed_jobs)
    return min(math.ceil(100 * max_limit_usage * margin) / 100, 1)


def _format_type_name(jobs: pd.DataFrame, all_jobs: pd.DataFrame) -> str:
    """Name a job type for its partition, node counts and time limit, as in `gpu_2-8n_12h`."""
    labels = []
    partitions = jobs["partition"].unique()
    if len(partitions) == 1 and partitions[0]:
        partition_share = (all_jobs["partition"] == partitions[0]).mean()
        if partition_share < DOMINANT_PARTITION_SHARE:
            labels.append(partitions[0][:MAX_PARTITION_LABEL_LENGTH])

    min_nodes = math.ceil(jobs["nodes"].min())
    max_nodes = math.ceil(jobs["nodes"].max())
    labels.append(f"{min_nodes}n" if min_nodes == max_nodes else f"{min_nodes}-{max_nodes}n")

    limit_hours = jobs["limit_s"].max() / 3600
    if np.isfinite(limit_hours):
        labels.append(f"{limit_hours:.0f}h" if limit_hours >= 1 else f"{60 * limit_hours:.0f}m")
    return "_".join(labels)
