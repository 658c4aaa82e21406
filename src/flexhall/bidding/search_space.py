"""Bids as normalized points, for optimizers and for the surrogate network."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

# Indices of the coordinates of a point.
LEVEL = 0
RESERVE = 1
THETA = 2
LOG_WEIGHT_RATIOS = slice(3, None)

MIN_LOAD_SHARE = 1e-3  # so that a job type with no load still has a positive weight

_MIN_LEVEL = 0.01
_MIN_RESERVE = 0.01
_MIN_CLIPPED_RESERVE = 1e-3  # positive, because a reserve of 0 selects a power cap instead
_MAX_LOG_WEIGHT_RATIO = 4
_MIN_WEIGHT = 1e-6


class Bounds(NamedTuple):
    lower: FloatArray
    upper: FloatArray


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The mapping between bids and points, in units that do not depend on the size of the site.

    A point is (level, reserve, theta, one log weight ratio for each job type). The level is the
    mean target power above idle. The level and the reserve are in units of the power that uncapped
    jobs add to idle. A log weight ratio is log(weight / load share).
    """

    uncapped_bid: Bid  # its power cap never binds; decoded bids copy its `policy` and `then`
    type_names: list[str]  # in the order of the log weight ratios
    load_share: FloatArray  # by job type, at least MIN_LOAD_SHARE
    idle_kw: float  # metered power of the idle cluster
    level_scale_kw: float
    reserve_scale_kw: float  # below `level_scale_kw` if cooling power lags behind the jobs' power
    mean_signal: float
    peak_kw: float = math.inf  # upper limit on P + R
    fixed_reserve_kw: float | None = None  # if set, the only nonzero reserve that a bid may have

    @property
    def tuned_parameter(self) -> str | None:
        """The bid parameter that the policy uses: "theta", "weights" or None."""
        return find_policy(self.uncapped_bid.policy).tuned_parameter

    @property
    def step_scale(self) -> FloatArray:
        """Relative step size by coordinate. The policy's parameters matter less than P and R."""
        return self.build_point(level=1, reserve=1, theta=3, log_weight_ratio=3)

    def build_point(
        self, level: float, reserve: float, theta: float, log_weight_ratio: float
    ) -> FloatArray:
        """Return a point in which every job type has the same `log_weight_ratio`."""
        log_weight_ratios = [log_weight_ratio] * len(self.type_names)
        return np.array([level, reserve, theta, *log_weight_ratios], dtype=float)

    def get_bounds(self, with_reserve: bool) -> Bounds:
        """Return the bounds, which are equal for a coordinate that the policy does not use."""
        max_level = self.compute_level(self.uncapped_bid.power_kw)
        if not with_reserve:
            min_reserve = max_reserve = 0.0
        elif self.fixed_reserve_kw:
            min_reserve = max_reserve = self.fixed_reserve_kw / self.reserve_scale_kw
        else:
            min_reserve = _MIN_RESERVE
            max_reserve = max_level
        max_theta = 1 if self.tuned_parameter == "theta" else 0
        max_ratio = _MAX_LOG_WEIGHT_RATIO if self.tuned_parameter == "weights" else 0
        return Bounds(
            lower=self.build_point(_MIN_LEVEL, min_reserve, theta=0, log_weight_ratio=-max_ratio),
            upper=self.build_point(max_level, max_reserve, max_theta, log_weight_ratio=max_ratio),
        )

    def compute_level(self, power_kw: Any) -> Any:
        """Convert metered power, a scalar or an array, to the unit of the level."""
        return (power_kw - self.idle_kw) / self.level_scale_kw

    def clip_to_peak(self, points: FloatArray) -> FloatArray:
        """Return a copy of `points` with the reserve reduced so that P + R <= `peak_kw`."""
        headroom_kw = self.peak_kw - self.idle_kw - self.level_scale_kw * points[..., LEVEL]
        max_reserve = headroom_kw / (self.reserve_scale_kw * (1 + self.mean_signal))
        max_reserve = np.maximum(max_reserve, _MIN_CLIPPED_RESERVE)
        clipped = points.copy()
        clipped[..., RESERVE] = np.minimum(points[..., RESERVE], max_reserve)
        return clipped

    def encode_bid(self, bid: Bid) -> FloatArray:
        """Return the point for `bid`, with the range of its log weight ratios centered on 0."""
        level = self.compute_level(bid.power_kw - bid.reserve_kw * self.mean_signal)
        reserve = bid.reserve_kw / self.reserve_scale_kw
        log_ratios = np.zeros(len(self.type_names))
        if self.tuned_parameter == "weights":
            weights = np.maximum(bid.get_weight_array(self.type_names), _MIN_WEIGHT)
            log_ratios = np.log(weights / self.load_share)
        midrange = (log_ratios.max() + log_ratios.min()) / 2
        return np.array([level, reserve, bid.theta, *(log_ratios - midrange)])

    def decode_point(self, point: FloatArray) -> Bid:
        """Return the bid for `point`, clipped to the bounds.

        The values are rounded here, so that the validated bid is exactly the printed one.
        """
        bounds = self.get_bounds(with_reserve=point[RESERVE] != 0)
        point = self.clip_to_peak(np.clip(np.asarray(point, float), *bounds))
        power_kw, reserve_kw = self._decode_power_kw(float(point[LEVEL]), float(point[RESERVE]))
        bid = replace(
            self.uncapped_bid,
            power_kw=power_kw,
            reserve_kw=reserve_kw,
            theta=round(float(point[THETA]), 3),
        )
        if self.tuned_parameter != "weights":
            return bid
        weights = self.load_share * np.exp(point[LOG_WEIGHT_RATIOS])
        return replace(bid, weights=normalize_weights(self.type_names, weights))

    def _decode_power_kw(self, level: float, reserve: float) -> tuple[float, float]:
        """Return P and R, rounded to about four significant digits of the site's power."""
        decimal_count = max(3 - math.floor(math.log10(self.level_scale_kw * 2)), 0)
        if self.fixed_reserve_kw and reserve:
            reserve_kw = self.fixed_reserve_kw
        else:
            reserve_kw = round(reserve * self.reserve_scale_kw, decimal_count)
        mean_target_kw = self.idle_kw + self.level_scale_kw * level
        power_kw = mean_target_kw + self.reserve_scale_kw * reserve * self.mean_signal
        power_kw = max(round(power_kw, decimal_count), 10**-decimal_count)
        if power_kw + reserve_kw > self.peak_kw:  # after rounding, or with a fixed reserve
            scale = 10**decimal_count
            power_kw = math.floor((self.peak_kw - reserve_kw) * scale) / scale
        return power_kw, min(reserve_kw, power_kw)


def compute_max_power_kw(site: Site) -> float:
    """Return the metered power with every server at its highest power."""
    return float(site.meter.compute_steady_kw(site.max_cluster_power_kw))


def build_search_space(
    site: Site, workload: Workload, mean_signal: float, policy: str
) -> SearchSpace:
    """Build the search space for bids that run `policy` on a signal with mean `mean_signal`."""
    cluster = site.require_cluster()
    tuned_parameter = find_policy(policy).tuned_parameter
    meter = site.require_linearized_meter()
    peak_kw = site.market.peak_kw or math.inf
    load_share = np.maximum(workload.load_share, MIN_LOAD_SHARE)

    nonbinding_cap_kw = math.ceil(1e3 * compute_max_power_kw(site) + 1) / 1e3
    weights = load_share if tuned_parameter == "weights" else np.ones(len(load_share))
    uncapped_bid = Bid(
        power_kw=min(nonbinding_cap_kw, peak_kw),
        reserve_kw=0.0,
        policy=policy,
        theta=1.0 if tuned_parameter == "theta" else 0.0,
        weights=normalize_weights(site.type_names, weights),
    )

    job_power_kw = cluster.servers * cluster.utilization * workload.mean_power_above_idle_w / 1e3
    return SearchSpace(
        uncapped_bid=uncapped_bid,
        type_names=site.type_names,
        load_share=load_share,
        idle_kw=meter.compute_steady_kw(cluster.servers * cluster.idle_power_w / 1e3),
        level_scale_kw=job_power_kw * meter.pue,
        reserve_scale_kw=job_power_kw * meter.reserve_gain,
        mean_signal=mean_signal,
        peak_kw=peak_kw,
    )


def normalize_weights(type_names: list[str], weights: FloatArray) -> dict[str, float]:
    """Return the weights by job type name, scaled to sum to 1."""
    return dict(zip(type_names, (weights / weights.sum()).tolist(), strict=True))
