"""Metered power of a site without demand response."""

from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site


def compute_baseline_kw(site: Site, workload: Workload) -> float:
    """Return the mean metered power with no job capped."""
    return _compute_uncapped_power_kw(site, workload, site.require_cluster().utilization)


def estimate_baseline_peak_kw(site: Site, workload: Workload, window_s: float) -> float:
    """Estimate a month's highest mean metered power over `window_s`, with no job capped."""
    above_mean_kw = (
        workload.estimate_peak_above_mean_kw(window_s) * site.require_linearized_meter().pue
    )
    full_cluster_kw = _compute_uncapped_power_kw(site, workload, utilization=1)
    return min(compute_baseline_kw(site, workload) + above_mean_kw, full_cluster_kw)


def _compute_uncapped_power_kw(site: Site, workload: Workload, utilization: float) -> float:
    cluster = site.require_cluster()
    node_power_w = cluster.idle_power_w + utilization * workload.mean_power_above_idle_w
    return site.require_linearized_meter().compute_steady_kw(cluster.servers * node_power_w / 1e3)
