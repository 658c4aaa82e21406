"""The objective of the rolling-horizon search: a block's expected cost, with penalties.

A rollout simulates the candidate for the block and then the steady bid for a few hours, so the cost
includes the backlog that the block leaves. The constraints limit shares over many blocks, which one
block cannot measure, so each is a penalty that steepens as the expected share nears its limit.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.scenarios import IntervalScenarioSet
from flexhall.bidding.simulation.chunks import count_ticks
from flexhall.utils.arrays import FloatArray

MAX_LOOKAHEAD_HOURS = 4

_BLOCK_ROW = 0
_LOOKAHEAD_ROWS = slice(1, None)
# Target for mean tracking error / R, beyond the response delay's part: a PJM score of about 0.91.
_TARGET_ERROR_SHARE = 0.073
_KILLED_JOB_PENALTY = 100
_WORK_SHORTFALL_PENALTY = 3
_MIN_LATE_LIMIT = 1e-3


@dataclass(frozen=True, eq=False)
class RolloutCost:
    """Score candidates by the mean of rollouts on the training scenarios."""

    problem: SearchProblem  # an interval problem at the block's forecast prices
    steady_bid: Bid  # the bid that runs during the lookahead
    mean_usd_per_kwh: float  # the energy price of later hours, at which completed work is valued

    def simulate_mean_rollout(self, bid: Bid) -> MetricsTable:
        """Return the mean over scenarios: a row for the block, then rows for the lookahead."""
        scenarios = self.problem.training_scenarios
        assert isinstance(scenarios, IntervalScenarioSet)
        rollouts = scenarios.simulate_scenarios(replace(bid, then=self.steady_bid))
        return MetricsTable.average_tables(list(rollouts))

    def compute_net_cost_usd(self, bid: Bid, rollout: MetricsTable) -> float:
        """Return cost plus penalties minus the work's value, which moves work to cheap hours."""
        # Reprice the lookahead's energy at the mean price.
        lookahead_usd = rollout.cost_usd[_LOOKAHEAD_ROWS] - rollout.energy_usd[_LOOKAHEAD_ROWS]
        lookahead_usd += self.mean_usd_per_kwh * rollout.energy_kwh[_LOOKAHEAD_ROWS]
        work_value_usd = self.mean_usd_per_kwh * rollout.baseline_kwh.sum()
        penalty_usd = self.penalty_scale_usd * self._compute_penalty(bid, rollout)
        block_usd = rollout.cost_usd[_BLOCK_ROW]
        return float(block_usd + lookahead_usd.sum() - work_value_usd + penalty_usd)

    @cached_property
    def penalty_scale_usd(self) -> float:
        """About one hour's bill, which keeps the penalties in proportion to any price."""
        prices = self.problem.marginal_prices
        space = self.problem.space
        usd_per_kwh = max(
            self.mean_usd_per_kwh, abs(prices.power) / 1000, abs(prices.reserve) / 1000
        )
        return usd_per_kwh * (space.idle_kw + space.level_scale_kw)

    def _compute_penalty(self, bid: Bid, rollout: MetricsTable) -> float:
        workload = self.problem.workload
        reserve_kw = np.full(len(rollout.hours), self.steady_bid.reserve_kw, dtype=float)
        reserve_kw[_BLOCK_ROW] = bid.reserve_kw
        error_share = rollout.error_kwh / rollout.hours / np.maximum(reserve_kw, 1e-9)
        avoidable_error_share = (error_share - self._delay_error_share).clip(min=0)
        miss_ratios = rollout.missed_hours / rollout.hours / MAX_MISS_SHARE
        tracking_penalty = _compute_constraint_penalty(miss_ratios)
        tracking_penalty += _compute_soft_penalty(avoidable_error_share / _TARGET_ERROR_SHARE)
        late_ratios = rollout.late_share / workload.max_late_share.clip(min=_MIN_LATE_LIMIT)
        penalty = (
            tracking_penalty @ rollout.hours
            + _compute_constraint_penalty(late_ratios).sum() * rollout.hours[_BLOCK_ROW]
            + _KILLED_JOB_PENALTY * rollout.killed_jobs.sum()
        )
        # If deadlines exceed the lookahead, penalize doing less work than the steady bid does.
        if workload.max_deadline_s > 3600 * MAX_LOOKAHEAD_HOURS:
            shortfall_share = 1 - rollout.processed_node_s.sum() / max(
                self._steady_processed_node_s, 1e-9
            )
            penalty += _WORK_SHORTFALL_PENALTY * max(shortfall_share, 0) * rollout.total_hours
        return float(penalty)

    @cached_property
    def _delay_error_share(self) -> float:
        """The mean tracking error, divided by R, that the response delay alone causes."""
        signal = self.problem.signal
        delay_s = self.problem.site.require_cluster().response_delay_s
        delayed_values = np.roll(signal.values, count_ticks(delay_s / 3600, signal.period_s))
        return float(np.abs(signal.values - delayed_values).mean())

    @cached_property
    def _steady_processed_node_s(self) -> float:
        return float(self.simulate_mean_rollout(self.steady_bid).processed_node_s.sum())


def _compute_soft_penalty(ratios: FloatArray) -> FloatArray:
    """Return a share of the penalty scale: 0.2% at 0.6 of a target, and 2% at the target."""
    return 0.02 * np.minimum(ratios, 1.5) ** 5 + 0.5 * np.maximum(ratios - 1.5, 0)


def _compute_constraint_penalty(ratios: FloatArray) -> FloatArray:
    """Return the soft penalty, plus a steep slope from 0.8 of a constraint's limit."""
    return _compute_soft_penalty(ratios) + 0.3 * np.maximum(ratios - 0.8, 0)
