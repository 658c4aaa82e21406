"""A grid of candidate bids for a site with a job log.

With a few large jobs the constraints are step functions, which a local search cannot follow.
The grid's range comes from the jobs' uncapped power and the part of it that capping can shed.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import MarketContract
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.workload.job_types import Workload
from flexhall.utils.arrays import FloatArray

_PEAK_LEVEL_COUNT = 8  # number of values of P + R
_PEAK_POWER_QUANTILES = (0.2, 0.6)  # the range of P + R, before capping lowers its bottom
_RESERVE_SHED_SHARES = (0.9, 0.6, 0.3, 0.1)  # 2 R divided by the power that capping can shed
_CEILING_SHED_SHARES = (0.5, 0.9)  # mean power minus P, divided by the power that capping can shed
_MIN_RESERVE_TO_PEAK_RATIO = 0.002
_MIN_USABLE_CAP_RANGE_SHARE = 0.1
_TICK_STRIDE = 10
_MAX_CAPPED_ENERGY_RATIO = 0.99


@dataclass(frozen=True)
class PowerProfile:
    """Metered power above idle, at sampled ticks of an uncapped run."""

    uncapped_kw: FloatArray  # with no cap
    safe_cap_kw: FloatArray  # at the lowest caps that keep every job within its time limit
    lowest_cap_kw: FloatArray  # at the lowest caps that the hardware allows
    with_standby_kw: FloatArray  # with no cap, and standby jobs on every free node

    @property
    def is_cappable(self) -> bool:
        """Whether time limits leave a useful part of the cap range."""
        safe_range_kw = (self.uncapped_kw - self.safe_cap_kw).sum()
        full_range_kw = (self.uncapped_kw - self.lowest_cap_kw).sum()
        return bool(safe_range_kw >= _MIN_USABLE_CAP_RANGE_SHARE * full_range_kw)


def measure_power_profile(problem: SearchProblem) -> PowerProfile:
    cluster = problem.site.require_cluster()
    uncapped_bid = problem.space.uncapped_bid
    types = build_type_table(problem.workload, problem.signal.period_s)
    busy_node_samples = []

    def record_busy_nodes(result: ChunkResult) -> None:
        assert result.detail is not None
        if result.detail.bid is uncapped_bid:  # skip the chunks that follow an interval
            busy_node_samples.append(result.detail.running_jobs[::_TICK_STRIDE] * types["nodes"])

    problem.training_scenarios.simulate_bid(uncapped_bid, [record_busy_nodes])
    busy_nodes = np.concatenate(busy_node_samples)
    meter_kw_per_w = problem.site.meter.pue / 1e3
    caps_w = np.array([types["max_power_w"], types["safe_power_w"], types["min_power_w"]]).T
    job_powers_kw = (busy_nodes @ (caps_w - cluster.idle_power_w)).T * meter_kw_per_w
    uncapped_kw, safe_cap_kw, lowest_cap_kw = job_powers_kw
    standby_w = (cluster.standby_power_w or cluster.idle_power_w) - cluster.idle_power_w
    standby_kw = (cluster.servers - busy_nodes.sum(axis=1)) * standby_w * meter_kw_per_w
    return PowerProfile(uncapped_kw, safe_cap_kw, lowest_cap_kw, uncapped_kw + standby_kw)


def build_candidate_grid(problem: SearchProblem, profile: PowerProfile) -> list[Bid]:
    """Return bids with reserve and, if capping saves energy, bids with only a ceiling."""
    space = problem.space
    retained_share = profile.safe_cap_kw.sum() / max(profile.with_standby_kw.sum(), 1e-9)
    sheddable_share = (1 - retained_share) * space.reserve_scale_kw / space.level_scale_kw
    low_kw, high_kw = np.quantile(profile.with_standby_kw, _PEAK_POWER_QUANTILES)
    lowest_peak_kw = max((1 - sheddable_share) * low_kw, high_kw / 4)
    peaks_kw = np.linspace(lowest_peak_kw, high_kw, _PEAK_LEVEL_COUNT)
    min_reserve_kw = _MIN_RESERVE_TO_PEAK_RATIO * space.uncapped_bid.power_kw

    def build_bid(peak_kw: float, reserve_kw: float) -> Bid:
        power_kw = space.idle_kw + peak_kw - reserve_kw
        bid = replace(space.uncapped_bid, power_kw=power_kw, reserve_kw=reserve_kw, theta=0)
        return space.decode_point(space.encode_bid(bid))

    bids = []
    for peak_kw, shed_share in product(peaks_kw, _RESERVE_SHED_SHARES):
        reserve_kw = shed_share * sheddable_share * peak_kw / 2
        if reserve_kw > min_reserve_kw:
            bids.append(build_bid(peak_kw, reserve_kw))
    mean_kw = profile.uncapped_kw.mean()
    if _can_save_energy(problem.workload) and mean_kw > min_reserve_kw:
        sheddable_kw = (profile.uncapped_kw - profile.safe_cap_kw).mean()
        bids += [
            build_bid(mean_kw - shed_share * sheddable_kw, 0) for shed_share in _CEILING_SHED_SHARES
        ]
    return bids


def quantize_grid(contract: MarketContract, bids: list[Bid]) -> list[Bid]:
    """Return the distinct bids that the market accepts, with R rounded down and P + R unchanged."""
    distinct_bids = {}
    for bid in bids:
        reserve_kw = contract.round_down_offer_kw(bid.reserve_kw)
        if reserve_kw or not bid.reserve_kw:
            power_kw = round(bid.power_kw + bid.reserve_kw - reserve_kw, 9)
            distinct_bids[power_kw, reserve_kw] = replace(
                bid, power_kw=power_kw, reserve_kw=reserve_kw
            )
    return list(distinct_bids.values())


def _can_save_energy(workload: Workload) -> bool:
    """Return whether some job type takes at least 1% less energy at some cap than uncapped."""
    for power_w, speed in workload.speed_curves:
        energy_j = (power_w - workload.idle_power_w) / speed
        uncapped_energy_j = energy_j[-1]
        if energy_j.min() < _MAX_CAPPED_ENERGY_RATIO * uncapped_energy_j:
            return True
    return False
