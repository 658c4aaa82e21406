"""Constants per job type that policies read from their `types` argument."""

import numpy as np

from flexhall.bidding.simulation.policies.interface import POLICY_JOB_TYPE
from flexhall.bidding.workload.job_types import LoggedWorkload, SpeedCurve, Workload
from flexhall.utils.arrays import FloatArray, StructuredArray

_SLACK_SIZE_QUANTILE = 0.1


def build_type_table(workload: Workload, period_s: float) -> StructuredArray:
    """Build the `types` argument of a policy for an empty cluster.

    The result has one `POLICY_JOB_TYPE` record per job type, with `slack_s` at least `period_s`.
    The caller sets `weight` from the bid.
    """
    safe_speed = _compute_safe_speeds(workload)
    timely_speed = _compute_timely_speeds(workload, safe_speed)
    knee_power_w, gain_per_w = np.transpose([_find_knee(curve) for curve in workload.speed_curves])

    types = np.zeros(len(workload.nodes), POLICY_JOB_TYPE)
    types["nodes"] = workload.nodes
    types["min_power_w"] = workload.min_power_w
    types["max_power_w"] = workload.max_power_w
    types["safe_power_w"] = _invert_speed_curves(workload.speed_curves, safe_speed)
    types["timely_power_w"] = _invert_speed_curves(workload.speed_curves, timely_speed)
    types["knee_power_w"] = np.maximum(knee_power_w, types["timely_power_w"])
    types["slack_s"] = np.maximum(_compute_slack_s(workload, timely_speed), period_s)
    types["hunger"] = _compute_relative_power(workload)
    types["real"] = isinstance(workload, LoggedWorkload)
    types["by_gain"] = np.argsort(-gain_per_w, kind="stable")
    # `lexsort` sorts by its last key first. The other keys break ties, so that the result does not
    # depend on the order of the job types in the site file.
    deadline_keys = (workload.max_power_w, -workload.nodes, workload.deadline_s)
    types["by_deadline"] = np.lexsort(deadline_keys)
    types["by_qos"] = np.lexsort((*deadline_keys, workload.qos_threshold))
    return types


def _compute_safe_speeds(workload: Workload) -> FloatArray:
    """Return the lowest speed at which no job exceeds its time limit.

    A policy does not know job sizes, so this assumes the largest, unless `min_speed_share` is set.
    """
    max_sizes = np.array([distribution.sizes.max() for distribution in workload.size_distributions])
    configured_speed = workload.min_speed_share * (1 / workload.min_runtime_s)
    return np.where(np.isnan(configured_speed), max_sizes / workload.time_limit_s, configured_speed)


def _compute_timely_speeds(workload: Workload, safe_speed: FloatArray) -> FloatArray:
    """Return the lowest safe speed at which capping uses at most half of the allowed delay."""
    timely_runtime_s = (workload.min_runtime_s + workload.deadline_s) / 2
    speed = np.maximum(safe_speed, 1 / timely_runtime_s)
    return np.clip(speed, 1 / workload.max_runtime_s, 1 / workload.min_runtime_s)


def _compute_slack_s(workload: Workload, timely_speed: FloatArray) -> FloatArray:
    """Return the longest wait after which a job that runs at `timely_speed` is on time.

    A policy does not know job sizes, so this assumes a small job, which has little slack.
    """
    small_sizes = np.array(
        [
            sizes[np.cumsum(probabilities) > _SLACK_SIZE_QUANTILE][0]
            for sizes, probabilities in workload.size_distributions
        ]
    )
    return np.maximum(small_sizes * (workload.deadline_s - 1 / timely_speed), workload.grace_s / 2)


def _compute_relative_power(workload: Workload) -> FloatArray:
    """Return mid-range power above idle, divided by its load-weighted mean, minus 1; at most 1."""
    cap_range_w = workload.max_power_w - workload.min_power_w
    above_idle_w = workload.min_power_w + cap_range_w / 2 - workload.idle_power_w
    return np.minimum(above_idle_w / (above_idle_w @ workload.load_share) - 1, 1)


def _invert_speed_curves(curves: list[SpeedCurve], speeds: FloatArray) -> FloatArray:
    """Return the lowest cap at which each curve reaches its entry of `speeds`."""
    caps_w = []
    for curve, speed in zip(curves, speeds, strict=True):
        # Keep only the first point of a flat segment.
        distinct_speeds, first_indices = np.unique(curve.speed, return_index=True)
        caps_w.append(np.interp(speed, distinct_speeds, curve.power_w[first_indices]))
    return np.array(caps_w)


def _find_knee(curve: SpeedCurve) -> tuple[float, float]:
    """Find the point of a speed curve that lies farthest above the chord between its ends.

    Returns:
        The power at that point, and the share of full speed that each watt above it adds.
    """
    power_w, speed = curve
    chord = np.interp(power_w, power_w[[0, -1]], speed[[0, -1]])
    knee_index = int(np.argmax(speed - chord))
    remaining_speed_share = 1 - speed[knee_index] / speed[-1]
    return power_w[knee_index], remaining_speed_share / max(power_w[-1] - power_w[knee_index], 1e-9)
