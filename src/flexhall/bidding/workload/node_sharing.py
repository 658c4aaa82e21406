"""Count a job that uses only some of a node's cores as a fraction of that node."""

from typing import TypeAlias

import numpy as np
import pandas as pd

CoresPerNode: TypeAlias = float | dict[str, float]  # for all partitions, or by partition

# Unlike the maximum, this quantile is not affected by one large node or one overlap of two jobs.
CORE_COUNT_QUANTILE = 0.9

# Schedulers round timestamps, so consecutive jobs on a node can appear to overlap by this much.
TIMESTAMP_TOLERANCE_S = 2


def compute_fractional_nodes(jobs: pd.DataFrame, cores_per_node: CoresPerNode) -> pd.Series:
    """Return the smaller of each job's `nodes` and its `cores` divided by the cores of a node.

    Either column of `jobs` may be NaN. A `partition` that is missing from `cores_per_node` is
    assumed to have the largest nodes.
    """
    node_cores: float | pd.Series
    if isinstance(cores_per_node, dict):
        max_cores = max(cores_per_node.values())
        node_cores = jobs["partition"].map(cores_per_node).astype(float).fillna(max_cores)
    else:
        node_cores = cores_per_node
    return np.fmin(jobs["nodes"], (jobs["cores"] / node_cores).where(jobs["cores"] > 0))


def infer_cores_per_node(jobs: pd.DataFrame) -> CoresPerNode | None:
    """Estimate the cores of a node from the cores that jobs occupy on one, singly or together.

    The estimate is a quantile of the occupied cores, weighted by core-seconds. It is one number if
    all partitions agree, a dictionary by partition if not, and None if no job has a core count.
    """
    jobs = jobs[jobs["cores"] > 0]
    occupied_cores = np.fmax(jobs["cores"] / jobs["nodes"], _compute_host_core_usage(jobs))
    core_seconds = jobs["cores"] * jobs["run_s"]
    cores_by_partition = {}
    for partition, partition_cores in occupied_cores.groupby(jobs["partition"]):
        core_count = np.quantile(
            partition_cores,
            CORE_COUNT_QUANTILE,
            weights=core_seconds[partition_cores.index],
            method="inverted_cdf",
        )
        cores_by_partition[partition] = float(np.ceil(core_count))
    if len(set(cores_by_partition.values())) > 1:
        return cores_by_partition
    return next(iter(cores_by_partition.values()), None)


def _compute_host_core_usage(jobs: pd.DataFrame) -> pd.Series:
    """Return the cores in use on each job's host when it is busy, or NaN for a multi-node job."""
    hosts = jobs.get("hosts", pd.Series("", jobs.index, str))
    has_host = ~hosts.isin(["", "None assigned"])
    single_node_jobs = jobs[
        (jobs["nodes"] == 1) & (jobs["run_s"] > TIMESTAMP_TOLERANCE_S) & has_host
    ]
    host_indices, _ = pd.factorize(hosts[single_node_jobs.index])
    start_s = (single_node_jobs["submit_s"] + single_node_jobs["wait_s"].fillna(0)).to_numpy()
    end_s = start_s + single_node_jobs["run_s"] - TIMESTAMP_TOLERANCE_S

    # Sweep over the start and end events, by host and then by time.
    event_times_s = np.concatenate([start_s, end_s])
    core_changes = np.concatenate([single_node_jobs["cores"], -single_node_jobs["cores"]])
    order = np.lexsort([event_times_s, np.tile(host_indices, 2)])
    cores_after_event = np.empty(len(order))
    cores_after_event[order] = core_changes[order].cumsum()

    cores_after_start = pd.Series(cores_after_event[: len(single_node_jobs)])
    cores_by_host = cores_after_start.groupby(host_indices).quantile(CORE_COUNT_QUANTILE, "higher")
    return pd.Series(cores_by_host[host_indices].to_numpy(), single_node_jobs.index).reindex(
        jobs.index
    )
