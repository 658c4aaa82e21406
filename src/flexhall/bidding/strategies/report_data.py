"""Data for a bid's report: a replay of its holdout scenarios, and the cost of neighboring bids."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.simulation.schedule import ChunkCallback
from flexhall.bidding.strategies.api import BidRequest, build_strategy_and_context
from flexhall.bidding.strategies.interface import SearchSettings
from flexhall.bidding.strategies.open_block import build_block_interval
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.tables import TableSource
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import HOUR_S
from flexhall.utils.parallel import map_parallel, resolve_thread_count

_GRID_SIZE = 8  # values of P, and values of R
# A bid without reserve has no R to scale the grid by, so it uses this share of the jobs' power.
_DEFAULT_RESERVE_SHARE = 0.3
# The P axis is measured in radii. A radius is the larger of these shares of R and the jobs' power.
_RADIUS_RESERVE_SHARE = 0.4
_MIN_RADIUS_JOB_POWER_SHARE = 0.03
# The axes for a bid with reserve. The offsets include 0 and the factors include 1, so the bid is a
# grid point and the plotted feasibility boundary is exact there.
_POWER_OFFSETS_IN_RADII = np.linspace(-1, 4 / 3, _GRID_SIZE)
_RESERVE_FACTORS = np.linspace(0.2, 1.6, _GRID_SIZE)
# For a bid without reserve, the feasible region may end just above R = 0, so R is finest there.
_QUADRATIC_RESERVE_FACTORS = np.linspace(0, 1, _GRID_SIZE) ** 2


@dataclass(frozen=True)
class CostSurface:
    """The cost and feasibility of a grid of bids that differ from one bid only in P and R."""

    power_kw: FloatArray  # values of P, shape (power_count,)
    reserve_kw: FloatArray  # values of R, shape (reserve_count,)
    cost_usd_per_hour: FloatArray  # shape (reserve_count, power_count)
    max_constraint_ratio: FloatArray  # same shape; a bid is infeasible where this exceeds 1


def rebuild_search_problem(
    site: Site,
    bid: Bid,
    signal: Signal | TableSource | None,
    state: State | TableSource | None,
    threads: int | None = None,
) -> SearchProblem:
    """Build the search problem that `bid` solves, with the seed and prices in `bid.check`.

    Raises:
        InputError: If `bid.check` is None.
    """
    check = bid.check
    if check is None:
        raise InputError("bid.check is None; create the bid with flexhall.bid and check=True")
    settings = SearchSettings(bid.policy, resolve_thread_count(threads))
    interval = None
    if bid.lead_hours:
        start_s, end_s = bid.span_s
        delivery_s = resolve_product(site.market).get_delivery_s(end_s - start_s)
        interval = build_block_interval(HOUR_S * bid.lead_hours, delivery_s)
    request = BidRequest(site, signal, state, check.seed)
    strategy, context = build_strategy_and_context(
        request, settings, check.usd_per_mwh or {}, interval
    )
    problem = strategy.build_problem(context)
    problem.steady_bid = bid.then or bid
    return problem


def replay_holdout(problem: SearchProblem, bid: Bid, on_chunk: ChunkCallback) -> None:
    """Simulate a validated bid on the holdout scenarios, and pass each result to `on_chunk`.

    Raises:
        InputError: If the replay does not reproduce `bid.check.saving_share`.
    """
    assert bid.check is not None
    saving_share = problem.holdout_scenarios.simulate_bid(bid, [on_chunk]).saving_share
    if not np.isclose(saving_share, bid.check.saving_share):
        raise InputError(
            f"saving_share is {saving_share:.6g}, expected {bid.check.saving_share:.6g}; pass the "
            "site, signal and state used for the bid, or bid again with this version of flexhall"
        )


def compute_cost_surface(problem: SearchProblem, bid: Bid) -> CostSurface | None:
    """Evaluate a grid around a validated bid. Return None for a curtailment bid, which has no R."""
    assert bid.check is not None
    if bid.check.event_hours:
        return None
    powers_kw, reserves_kw = _build_grid_axes(
        bid, bid.check.mean_power_kw, problem.space.level_scale_kw
    )

    def evaluate_grid_point(grid_point: tuple[float, float]) -> tuple[float, float]:
        reserve_kw, power_kw = grid_point
        neighbor = replace(bid, power_kw=power_kw, reserve_kw=min(reserve_kw, power_kw))
        evaluation = problem.evaluate_candidate(neighbor)
        metrics = evaluation.metrics
        return metrics.compute_hourly_mean(metrics.cost_usd), evaluation.constraint_ratios.max()

    results = list(
        map_parallel(evaluate_grid_point, product(reserves_kw, powers_kw), problem.thread_count)
    )
    costs, ratios = np.transpose(results).reshape(2, _GRID_SIZE, _GRID_SIZE)
    return CostSurface(powers_kw, reserves_kw, costs, ratios)


def _build_grid_axes(
    bid: Bid, mean_power_kw: float, job_power_kw: float
) -> tuple[FloatArray, FloatArray]:
    """Return the values of P and of R: around the bid if it has reserve, else around mean power."""
    reserve_kw = bid.reserve_kw or _DEFAULT_RESERVE_SHARE * job_power_kw
    radius_kw = max(_RADIUS_RESERVE_SHARE * reserve_kw, _MIN_RADIUS_JOB_POWER_SHARE * job_power_kw)
    if bid.reserve_kw:
        return bid.power_kw + radius_kw * _POWER_OFFSETS_IN_RADII, reserve_kw * _RESERVE_FACTORS
    max_power_kw = max(bid.power_kw, mean_power_kw + radius_kw)
    powers_kw = np.linspace(mean_power_kw - radius_kw, max_power_kw, _GRID_SIZE)
    return powers_kw, reserve_kw * _QUADRATIC_RESERVE_FACTORS
