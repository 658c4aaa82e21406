"""A fluid approximation of the cluster under a bid, which supplies the network's bid features.

A bid becomes infeasible abruptly where its power no longer covers the arriving work. The fluid
model locates that boundary for any site, so the network only has to learn the effects of queueing
and of discrete jobs. The definition and the order of the features are part of the model file
format.

Arrays may be NumPy or JAX arrays, and `xp` is their namespace. In shapes, B is the number of bids
and T the padded number of job types. Power is in the unit of the level, and work rates are
relative to the arrival rate.
"""

from typing import NamedTuple

from flexhall.bidding.evaluation.tracking import TRACKING_BAND
from flexhall.bidding.search_space import LEVEL, LOG_WEIGHT_RATIOS, RESERVE, THETA
from flexhall.bidding.surrogate.signal_statistics import WINDOWS_S
from flexhall.bidding.surrogate.site_features import Array, SiteFeatures

BID_FEATURE_COUNT = 23
BID_TYPE_FEATURE_COUNT = 11

_BURST_STD_COUNT = 1.5  # the size of an arrival burst, in standard deviations
_MIN_BACKLOG_S = 3  # keeps the logarithm of a backlog finite
_WINDOWS_S = WINDOWS_S.astype("float32")


class FluidState(NamedTuple):
    """The steady state under each bid. Fields have shape (B, 1) unless stated otherwise."""

    level: Array
    reserve: Array
    target_power: Array  # at each of the signal's quantile means, shape (B, bin_count)
    weight_ratio: Array  # each job type's weight divided by its load share, shape (B, T)
    planned_power: Array  # of a busy node, as a policy with weights estimates it
    cap_fraction: Array  # each type's initial cap, as a fraction of its range, shape (B, T)
    # The next three fields apply at `cap_fraction`, and are divided by their uncapped values.
    relative_speed: Array  # shape (B, T)
    relative_energy: Array  # per unit of work
    relative_node_time: Array  # per unit of work
    capacity: Array  # the work rate that the target power allows


def compute_fluid_state(features: SiteFeatures, points: Array) -> FluidState:
    """Solve the fluid model for `points`, which are rows from `pad_points`."""
    xp = points.__array_namespace__()
    level = points[:, LEVEL : LEVEL + 1]
    reserve = points[:, RESERVE : RESERVE + 1]
    theta = points[:, THETA : THETA + 1]

    # A policy with weights fills as many nodes as the target supplies at the weighted mean power.
    # If that is below the true mean, it must cap them; if it is above, it undershoots the target.
    weight_ratio = xp.exp(points[:, LOG_WEIGHT_RATIOS])
    weight_ratio = weight_ratio / _average_over_types(features, weight_ratio)
    planned_power = _average_over_types(features, weight_ratio * features.max_power)
    min_power = _average_over_types(features, features.min_power)
    forced_cap_fraction = xp.clip(
        (planned_power - min_power) / xp.maximum(1 - min_power, 1e-3), 0, 1
    )
    cap_fraction = xp.where(
        features.uses_weights > 0, forced_cap_fraction, xp.maximum(theta, features.min_cap_fraction)
    )
    speed = features.min_relative_speed + cap_fraction * (1 - features.min_relative_speed)
    capped_power = features.min_power + cap_fraction * (features.max_power - features.min_power)
    energy = _average_over_types(features, capped_power / speed)
    energy = xp.maximum(energy, 0.01)  # a job may draw only idle power at its lowest cap
    node_time = _average_over_types(features, 1 / speed)
    target_power = level - reserve * features.signal_quantile_means
    work_rate = _compute_work_rate(
        features, target_power / xp.maximum(planned_power, 1), energy, node_time
    )
    return FluidState(
        level=level,
        reserve=reserve,
        target_power=target_power,
        weight_ratio=weight_ratio,
        planned_power=planned_power,
        cap_fraction=cap_fraction,
        relative_speed=speed,
        relative_energy=energy,
        relative_node_time=node_time,
        capacity=_average_over_signal(work_rate),
    )


def _compute_work_rate(
    features: SiteFeatures, power: Array, energy: Array, node_time: Array
) -> Array:
    """Return the work rate at `power`, which first fills the nodes and then raises the caps."""
    xp = power.__array_namespace__()
    full_load = 1 / features.utilization  # the power and the work with every node busy, uncapped
    power = xp.clip(power, 0, full_load)
    saturation_power = full_load * energy / node_time
    cap_increase = (power - saturation_power) / xp.maximum(full_load - saturation_power, 1e-3)
    saturated_work_rate = full_load * (1 / node_time + cap_increase * (1 - 1 / node_time))
    return xp.where(power < saturation_power, power / energy, saturated_work_rate)


def estimate_mean_power(features: SiteFeatures, state: FluidState) -> Array:
    """Estimate the mean power, shape (B,). Only standby jobs draw more than the work needs."""
    xp = state.level.__array_namespace__()
    tracked_power = _average_over_signal(xp.clip(state.target_power, 0, 1 / features.utilization))
    runs_standby_jobs = (features.standby_power > 0) & (state.reserve > 0)
    return xp.where(runs_standby_jobs, tracked_power, xp.minimum(state.level, 1))[:, 0]


def compute_bid_features(features: SiteFeatures, state: FluidState) -> Array:
    """Return shape (B, `BID_FEATURE_COUNT`), each column shifted and scaled to about [-2, 2]."""
    xp = state.level.__array_namespace__()
    level = state.level
    reserve = state.reserve
    target = state.target_power
    full_load = 1 / features.utilization
    min_power = _average_over_types(features, features.min_power)
    log_capacity = xp.log(state.capacity + 0.01)
    residual_power = _compute_residual_power(features, state)

    def encode_mean_error(error: Array) -> Array:
        mean_error = _average_over_signal(xp.maximum(error, 0))
        return xp.log(mean_error / (reserve + 0.01) + 0.02) / 2 + 1

    def encode_miss_share(error: Array) -> Array:
        return 2 * _average_over_signal(1 + xp.tanh(6 * (error / (reserve + 0.01) - TRACKING_BAND)))

    columns = [
        # The bid
        2 * xp.astype(reserve > 0, level.dtype) - 1,
        3 * xp.minimum(level, 2.5) - 3,
        4 * reserve - 1.5,
        xp.log(reserve + 0.02) + 1,
        2 * _average_over_types(features, state.cap_fraction) - 1,
        5 * xp.log(state.planned_power),
        # Whether the capacity covers the arriving work
        4 * log_capacity,
        xp.tanh(8 * log_capacity),
        xp.tanh(30 * log_capacity),
        4 * xp.log(state.relative_energy),
        3 * xp.log(state.relative_node_time / full_load),
        xp.log(_compute_site_backlog_s(features, state)) / 2 - 3,
        # Whether the target is reachable
        encode_mean_error(target - full_load * xp.maximum(features.standby_power, 1)),
        encode_mean_error(target - full_load),
        encode_mean_error(min_power - target),
        encode_mean_error(-target),
        xp.tanh((level - state.relative_energy) / (reserve + 0.02)),
        xp.tanh((level - 1) / (reserve + 0.02)),
        encode_miss_share(residual_power - target),
        encode_miss_share(min_power - target),
        encode_miss_share(target - full_load),
        xp.tanh((level - residual_power) / (reserve + 0.02) - 1),
        xp.tanh(5 * (level - xp.maximum(state.relative_energy, 1))),
    ]
    return xp.concat(columns, axis=-1)


def compute_bid_type_features(features: SiteFeatures, state: FluidState) -> Array:
    """Return shape (B, T, `BID_TYPE_FEATURE_COUNT`): mostly backlogs over the allowed wait."""
    xp = state.level.__array_namespace__()
    weight_ratio = state.weight_ratio
    speed = state.relative_speed
    safe_share = features.load_share + 1e-3  # a nonzero divisor, even for padding
    site_backlog_s = _compute_site_backlog_s(features, state)
    low_work_rate = _compute_low_work_rate(features, state)

    # A job type is served in proportion to its weight ("dedicated"), and also receives the
    # capacity that types with higher weights leave unused ("shared").
    interarrival_s = features.relative_width * features.runtime_s / safe_share
    burst_arrival_rate = 1 + _BURST_STD_COUNT * xp.sqrt(interarrival_s[:, None] / _WINDOWS_S)
    dedicated_rate = weight_ratio[..., None] * low_work_rate[:, None]
    sharing_gain = low_work_rate / (features.load_share @ xp.minimum(dedicated_rate, 1))
    dedicated_backlog_s = _compute_max_backlog_s(burst_arrival_rate - dedicated_rate)
    shared_backlog_s = _compute_max_backlog_s(
        burst_arrival_rate - dedicated_rate * sharing_gain[:, None]
    )
    allowed_wait_s = xp.maximum(
        features.slack_s - features.runtime_s * (1 / speed - 1), 0.05 * features.slack_s
    )

    columns = [
        xp.log(weight_ratio),
        xp.tanh(4 * xp.log(weight_ratio * (state.capacity + 0.01))),
        xp.tanh(xp.log(weight_ratio * features.load_share / features.relative_width + 0.1) / 2),
        xp.log(site_backlog_s / features.slack_s) / 2,
        xp.tanh(xp.log(site_backlog_s * speed / features.slack_s)),
        xp.log(dedicated_backlog_s / allowed_wait_s) / 2,
        xp.log(shared_backlog_s / allowed_wait_s) / 2,
        xp.tanh(xp.log(xp.minimum(shared_backlog_s, site_backlog_s / safe_share) / allowed_wait_s)),
        xp.tanh(xp.log(xp.minimum(dedicated_backlog_s, site_backlog_s) / allowed_wait_s)),
        2 * state.cap_fraction,
        2 * xp.log(speed),
    ]
    return xp.stack(columns, axis=-1)


def _compute_residual_power(features: SiteFeatures, state: FluidState) -> Array:
    """Return the power, at their lowest caps, of the jobs that outlast a drop in the target."""
    xp = state.level.__array_namespace__()
    full_load = 1 / features.utilization
    residual_by_type = (
        features.min_power
        * features.runtime_s
        / (features.runtime_s + features.signal_rise_time_s * state.relative_speed)
    )
    return xp.minimum(
        _average_over_types(features, residual_by_type / state.relative_speed),
        _average_over_types(features, residual_by_type) * full_load,
    )


def _compute_low_work_rate(features: SiteFeatures, state: FluidState) -> Array:
    """Return the work rate in a window with a 98th-percentile signal, shape (B, window_count)."""
    xp = state.level.__array_namespace__()
    mean_rate = xp.maximum(state.capacity, 1)
    curtailed_rate = state.reserve * features.signal_window_mean_p98 / state.relative_energy
    return xp.maximum(mean_rate - curtailed_rate, 0.01)


def _compute_site_backlog_s(features: SiteFeatures, state: FluidState) -> Array:
    """Return the backlog when an arrival burst coincides with a low target, shape (B, 1)."""
    burst_arrival_rate = 1 + _BURST_STD_COUNT * features.load_cv
    shortfall_rate = burst_arrival_rate - _compute_low_work_rate(features, state)
    return _compute_max_backlog_s(shortfall_rate)[:, None]


def _compute_max_backlog_s(shortfall_rate: Array) -> Array:
    """Return the largest backlog, in seconds of arrivals, over the windows on the last axis."""
    return (shortfall_rate.clip(min=0) * _WINDOWS_S).max(axis=-1) + _MIN_BACKLOG_S


def _average_over_types(features: SiteFeatures, values: Array) -> Array:
    return (features.load_share * values).sum(axis=-1, keepdims=True)


def _average_over_signal(values: Array) -> Array:
    return values.mean(axis=-1, keepdims=True)
