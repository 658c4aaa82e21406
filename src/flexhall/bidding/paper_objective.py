"""The objective and the initial bid of the CONDOR paper (Clark et al. 2024, section 2.1).

The constants are fitted to the authors' logs. Arrays may be NumPy or JAX arrays.
"""

from typing import Any

from flexhall.bidding.bids import Bid
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site

# The parameters of the QoS penalty, Eq. 4.
PENALTY_WEIGHT_USD = 0.8  # beta
PENALTY_SHARPNESS = 60  # rho
MAX_LATE_SHARE = 0.1  # delta

ITERATION_COUNT = 150  # of Algorithm 1

# Energy, reserve and tracking error are each priced at $0.10 per kWh, over three hours.
USD_PER_KW = 0.3


def compute_softplus_penalty(constraint_ratio: Any) -> Any:
    """Return one term of Eq. 4, without beta, for a share of `constraint_ratio` times its limit."""
    xp = constraint_ratio.__array_namespace__()
    return xp.logaddexp(0, PENALTY_SHARPNESS * MAX_LATE_SHARE * (constraint_ratio - 1))


def compute_cost_usd(power_kw: Any, reserve_kw: Any, error_kw: Any, late_share: Any) -> Any:
    """Return the total cost of Eq. 1: power (Eq. 2), tracking error (Eq. 3) and QoS (Eq. 4).

    `error_kw` is the mean absolute tracking error. The last axis of `late_share` is the job type.
    """
    penalty = compute_softplus_penalty(late_share / MAX_LATE_SHARE).sum(axis=-1)
    return USD_PER_KW * (power_kw - reserve_kw + error_kw) + PENALTY_WEIGHT_USD * penalty


def compute_units_kw(site: Site, workload: Workload) -> tuple[float, float]:
    """Return the metered power and reserve that the CONDOR paper scales to P = 1 and R = 1."""
    cluster = site.require_cluster()
    above_idle_w = workload.max_power_w.mean() - cluster.idle_power_w
    mean_node_power_w = cluster.idle_power_w + cluster.utilization * above_idle_w
    it_power_kw = cluster.servers * mean_node_power_w / 1e3
    it_reserve_kw = cluster.servers * above_idle_w / 2e3
    power_unit_kw = site.meter.compute_steady_kw(it_power_kw)
    reserve_unit_kw = site.meter.reserve_gain * it_reserve_kw
    return float(power_unit_kw), float(reserve_unit_kw)


def build_initial_bid(site: Site, workload: Workload) -> Bid:
    """Return the initial bid of Algorithm 1: P = 1, R = 0.6 and equal weights."""
    power_unit_kw, reserve_unit_kw = compute_units_kw(site, workload)
    reserve_kw = min(0.6 * reserve_unit_kw, power_unit_kw)
    return Bid(power_kw=power_unit_kw, reserve_kw=reserve_kw, theta=0.2)
