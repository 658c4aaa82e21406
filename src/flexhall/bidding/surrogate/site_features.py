"""The network inputs that stay fixed during a search: the site, the signal and the policy.

The definition and the order of the features are part of the model file format.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flexhall.bidding.search_space import LOG_WEIGHT_RATIOS, MIN_LOAD_SHARE
from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.surrogate.signal_statistics import WINDOWS_S, SignalStatistics
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

Array = Any  # a NumPy or JAX array

POLICIES = "deadline", "aqa", "priority"
SITE_FEATURE_COUNT = 48
TYPE_FEATURE_COUNT = 24

_MIN_PADDED_TYPE_COUNT = 4


class SiteFeatures(NamedTuple):
    """A site, a signal and a policy as float32 arrays.

    Power is per node and above idle, in units of the mean for an uncapped job. The fields from
    `type_features` on have one row for each job type, followed by padding.
    """

    site_features: Array  # the network's input for the site, shape (SITE_FEATURE_COUNT,)
    utilization: Array
    standby_power: Array  # 0 if the site has no standby jobs
    uses_weights: Array  # 1 if the policy uses the bid's weights, and 0 if it uses theta
    signal_quantile_means: Array
    signal_window_mean_p98: Array
    signal_rise_time_s: Array  # approximate time from the signal's mean to an extreme
    load_cv: Array  # coefficient of variation of the work that arrives in each of WINDOWS_S
    type_features: Array  # the network's input for each job type, with TYPE_FEATURE_COUNT columns
    type_mask: Array  # 1 for a job type, and 0 for padding
    load_share: Array
    min_power: Array  # at the lowest cap
    max_power: Array  # when uncapped
    min_relative_speed: Array  # speed at the lowest cap, divided by the uncapped speed
    min_cap_fraction: Array  # lowest cap that the deadline policy plans for, within the cap range
    runtime_s: Array  # when uncapped
    slack_s: Array  # deadline minus `runtime_s`
    relative_width: Array  # nodes of one job, divided by the mean number of busy nodes
    max_late_share: Array


class _WorkloadProfile:
    """The unpadded float64 quantities that the features derive from. See `SiteFeatures`."""

    def __init__(self, site: Site, workload: Workload, period_s: float) -> None:
        cluster = site.require_cluster()
        type_table = build_type_table(workload, period_s)
        min_power_w = type_table["min_power_w"]
        max_power_w = type_table["max_power_w"]
        cap_range_w = np.maximum(max_power_w - min_power_w, 1e-9)

        def normalize_power(power_w: Any) -> Any:
            return (power_w - cluster.idle_power_w) / workload.mean_power_above_idle_w

        self.standby_power = normalize_power(cluster.standby_power_w or cluster.idle_power_w)
        self.min_power = normalize_power(min_power_w)
        self.max_power = normalize_power(max_power_w)
        self.min_cap_fraction = (type_table["timely_power_w"] - min_power_w) / cap_range_w
        self.safe_cap_fraction = (type_table["safe_power_w"] - min_power_w) / cap_range_w
        self.min_relative_speed = workload.min_runtime_s / workload.max_runtime_s
        self.load_share = np.maximum(workload.load_share, MIN_LOAD_SHARE)
        self.load_cv = workload.compute_load_cv(1) * np.sqrt(3600 / WINDOWS_S)
        self.relative_width = workload.nodes / (cluster.servers * cluster.utilization)
        self.slack_s = np.maximum(workload.deadline_s - workload.min_runtime_s, period_s)
        self.capped_slack_s = type_table["slack_s"]  # at `min_cap_fraction`
        # The share of the busy nodes that become free each second.
        self.node_release_rate = float(self.load_share @ (1 / workload.min_runtime_s))

    def compute_load_share_below(self, values: FloatArray) -> FloatArray:
        """Return, for each job type, the load share of the types with a smaller value."""
        is_smaller: Array = values[None, :] < values[:, None]
        return is_smaller @ self.load_share


def build_site_features(
    site: Site, workload: Workload, signal_statistics: SignalStatistics, policy: str
) -> SiteFeatures:
    """Compute the network inputs that do not depend on the bid."""
    profile = _WorkloadProfile(site, workload, signal_statistics.period_s)
    site_features = _compute_site_level_features(site, profile, signal_statistics, policy)
    type_features = _compute_type_features(site, workload, profile, signal_statistics)
    amplitude = np.abs(signal_statistics.quantile_means).max()
    change_per_minute = signal_statistics.mean_abs_changes.over_60_s
    to_float32 = partial(np.asarray, dtype=np.float32)
    return SiteFeatures(
        site_features=to_float32(site_features),
        utilization=to_float32(site.require_cluster().utilization),
        standby_power=to_float32(profile.standby_power),
        uses_weights=to_float32(policy != "deadline"),
        signal_quantile_means=to_float32(signal_statistics.quantile_means),
        signal_window_mean_p98=to_float32(signal_statistics.window_mean_p98),
        signal_rise_time_s=to_float32(60 * amplitude / (change_per_minute + 1e-3)),
        load_cv=to_float32(profile.load_cv),
        type_features=_pad_type_rows(type_features),
        type_mask=_pad_type_rows(np.ones(len(site.job_types))),
        load_share=_pad_type_rows(profile.load_share / profile.load_share.sum()),
        min_power=_pad_type_rows(profile.min_power),
        max_power=_pad_type_rows(profile.max_power),
        min_relative_speed=_pad_type_rows(profile.min_relative_speed, fill_value=1),
        min_cap_fraction=_pad_type_rows(profile.min_cap_fraction),
        runtime_s=_pad_type_rows(workload.min_runtime_s, fill_value=1),
        slack_s=_pad_type_rows(profile.slack_s, fill_value=1),
        relative_width=_pad_type_rows(profile.relative_width, fill_value=1),
        max_late_share=_pad_type_rows(workload.max_late_share, fill_value=1),
    )


def pad_points(points: FloatArray, features: SiteFeatures) -> Array:
    """Convert rows of `SearchSpace` points to float32, with zeros for the padded job types."""
    column_count = LOG_WEIGHT_RATIOS.start + len(features.type_mask)
    padded_points = np.zeros((len(points), column_count), np.float32)
    padded_points[:, : points.shape[1]] = points
    return padded_points


def _pad_type_rows(values: FloatArray, fill_value: float = 0) -> Array:
    """Pad the first axis to a power of two, because JAX compiles once for each shape."""
    type_count = len(values)
    padded_count = max(_MIN_PADDED_TYPE_COUNT, 1 << (type_count - 1).bit_length())
    padded_values = np.full((padded_count, *values.shape[1:]), fill_value, np.float32)
    padded_values[:type_count] = values
    return padded_values


def _compute_site_level_features(
    site: Site, profile: _WorkloadProfile, signal_statistics: SignalStatistics, policy: str
) -> list[float]:
    """Return `SITE_FEATURE_COUNT` features, each shifted and scaled to about [-2, 2]."""
    cluster = site.require_cluster()
    shortest_window_load_cv = profile.load_cv[0]
    return [
        *(policy == name for name in POLICIES),
        5 * cluster.utilization - 4,
        np.log(1.02 - cluster.utilization) + 1.5,
        np.log(cluster.servers / 1000) / 3,
        np.log(len(site.job_types) / 5),
        np.log(shortest_window_load_cv) / 1.5 + 1.5,
        profile.standby_power > 0,
        profile.standby_power,
        np.log(signal_statistics.period_s / 4),
        np.log(signal_statistics.hours / 48),
        np.log1p(cluster.response_delay_s) - 1,
        np.log(200 * profile.node_release_rate) / 2,
        *(2 * signal_statistics.quantile_means),
        *(np.log(signal_statistics.window_mean_std + 0.02) + 1.5),
        *(np.log(np.maximum(signal_statistics.window_mean_p98, 0) + 0.02) + 1),
        *(np.log(np.array(signal_statistics.mean_abs_changes) + 0.01) + 2.5),
        10 * signal_statistics.large_change_share,
        5 * signal_statistics.mean,
        2 * signal_statistics.std - 1,
    ]


def _compute_type_features(
    site: Site, workload: Workload, profile: _WorkloadProfile, signal_statistics: SignalStatistics
) -> FloatArray:
    """Return shape (type_count, `TYPE_FEATURE_COUNT`), shifted and scaled to about [-2, 2]."""
    capped_energy_ratio = profile.min_power / profile.max_power / profile.min_relative_speed
    signal_p98_over_slack = np.interp(
        np.log(profile.slack_s), np.log(WINDOWS_S), signal_statistics.window_mean_p98
    )
    node_wait_s = profile.relative_width / profile.node_release_rate
    columns = [
        # Power and speed
        2 * profile.min_power - 1,
        2 * np.log(profile.max_power),
        np.log(profile.min_relative_speed),
        2 * np.log(capped_energy_ratio + 0.05),
        2 * profile.min_cap_fraction,
        2 * profile.safe_cap_fraction,
        # Load and width
        np.log(profile.load_share * len(site.job_types)),
        np.log(profile.load_share) / 2 + 1,
        np.log(workload.nodes) / 2,
        np.log(profile.relative_width) / 3 + 2,
        np.log(profile.relative_width / profile.load_share) / 3 + 1,
        # Run time and deadline
        np.log(workload.min_runtime_s / 200) / 2,
        np.log(profile.slack_s / 800) / 2,
        np.log(profile.capped_slack_s / profile.slack_s),
        np.log((1 + workload.qos_threshold) * profile.min_relative_speed),
        np.log((1 + workload.qos_threshold) / 5),
        2 * np.array([job_type.runtime_cv for job_type in site.job_types]),
        2 * profile.compute_load_share_below(workload.deadline_s) - 1,
        2 * profile.compute_load_share_below(workload.qos_threshold) - 1,
        4 * signal_p98_over_slack - 2,
        # A wide job waits for enough free nodes, and narrower jobs may take them first.
        np.log(node_wait_s / signal_statistics.period_s) / 3,
        np.log(node_wait_s / profile.slack_s) / 3 + 2,
        2 * profile.compute_load_share_below(profile.relative_width) - 0.5,
        np.log(workload.min_runtime_s * profile.node_release_rate) / 2,
    ]
    return np.transpose(columns)
