"""Assign the jobs of a log or a queue to a site's job types."""

import numpy as np
import pandas as pd

from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.arrays import IndexArray
from flexhall.utils.spelling import format_spelling_hint

UNCLASSIFIED = -1


def match_type_rules(
    jobs: pd.DataFrame,
    partitions: list[str] | None = None,
    up_to_nodes: float | None = None,
    up_to_limit_s: float | None = None,
) -> pd.Series:
    """Return the mask of the jobs that satisfy a job type's rules. None matches every job."""
    is_match = jobs["nodes"] <= (up_to_nodes or np.inf)
    is_match &= jobs["limit_s"].fillna(np.inf) <= (up_to_limit_s or np.inf)
    if partitions:
        is_match &= jobs["partition"].isin(partitions)
    return is_match


def classify_jobs(site: Site, jobs: pd.DataFrame) -> IndexArray:
    """Return each job's index in `site.job_types`, or `UNCLASSIFIED` if it matches no type.

    If any type has rules, a job has the first type whose rules it satisfies. Otherwise it has, in
    order of precedence, the type named like the job, the type named like its partition, or the only
    type with its node count.

    `jobs` has the columns `partition`, `nodes` and `limit_s`, and optionally `name`.
    """
    has_rules = any(
        job_type.partitions or job_type.up_to_nodes or job_type.up_to_limit_s
        for job_type in site.job_types
    )
    if has_rules:
        return _classify_by_rules(site, jobs)
    if len(site.job_types) == 1:
        type_indices = _classify_by_rules(site, jobs)  # the only type matches any node count
    else:
        type_indices = _classify_by_node_count(site, jobs)
    index_by_name = {name: index for index, name in enumerate(site.type_names)}
    named_indices = jobs["partition"].map(index_by_name)
    if "name" in jobs:
        named_indices = jobs["name"].map(index_by_name).fillna(named_indices)
    return np.where(named_indices.notna(), named_indices, type_indices).astype(np.intp)


def classify_all_jobs(site: Site, jobs: pd.DataFrame, source: str) -> IndexArray:
    """Like `classify_jobs`, but raise `InputError` if a job of `source` matches no type."""
    type_indices = classify_jobs(site, jobs)
    is_unclassified = type_indices == UNCLASSIFIED
    if is_unclassified.any():
        job = jobs.iloc[is_unclassified.argmax()]
        hint = format_spelling_hint(job["partition"], site.type_names)
        raise InputError(
            f"{source}: job {job['id']} (partition {job['partition']!r}, {job['nodes']:g} nodes) "
            "matches no job type; set partitions, up_to_nodes or up_to_limit_s on the job types in "
            f"the site file, or name a type after the partition: {hint}"
        )
    return type_indices


def _classify_by_rules(site: Site, jobs: pd.DataFrame) -> IndexArray:
    type_indices = np.full(len(jobs), UNCLASSIFIED)
    for index, job_type in reversed(list(enumerate(site.job_types))):  # the first match wins
        is_match = match_type_rules(
            jobs, job_type.partitions, job_type.up_to_nodes, job_type.up_to_limit_s
        )
        type_indices[is_match] = index
    return type_indices


def _classify_by_node_count(site: Site, jobs: pd.DataFrame) -> IndexArray:
    type_indices = np.full(len(jobs), UNCLASSIFIED)
    node_counts = [job_type.nodes for job_type in site.job_types]
    for index, node_count in enumerate(node_counts):
        if node_counts.count(node_count) == 1:
            type_indices[jobs["nodes"] == node_count] = index
    return type_indices
