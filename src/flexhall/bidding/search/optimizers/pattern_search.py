"""Pattern search for one block's bid, warm-started from earlier blocks' bids."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.search.optimizers.rollout_cost import RolloutCost
from flexhall.bidding.search.quantization import round_to_nearest_kw
from flexhall.bidding.search_space import LEVEL, RESERVE, THETA
from flexhall.utils.arrays import FloatArray
from flexhall.utils.parallel import map_parallel

_LEVEL_STEP = 0.028
_RESERVE_STEP = 0.06
_THETA_STEP = 0.04
_MIN_MARKET_STEPS = 0.7  # a change of R by fewer multiples of `step_kw` is lost in rounding
_MIN_ITERATIONS = 2
_MAX_ITERATIONS = 6
_MIN_GAIN_TO_CONTINUE = 0.03  # as a share of the penalty scale
_STEP_SHRINK = 0.5
_STEP_GROWTH = 1.6
_HIGH_PRICE_RATIO = 1.3  # low caps are also tried if the energy price / its mean exceeds this
_LOW_CAP_LEVELS = (0.3, 0.6)
_INTERPOLATION_SHARES = (0.3, 0.6)


class ScoredBid(NamedTuple):
    bid: Bid
    net_cost_usd: float
    rollout: MetricsTable


class PatternSearch:
    """Minimize a `RolloutCost` over the bids that the market accepts."""

    def __init__(self, cost: RolloutCost) -> None:
        self._cost = cost
        self._problem = cost.problem
        self._space = cost.problem.space
        self._rng = np.random.default_rng(cost.problem.seed)
        self._scored_bids: dict[tuple[float, ...], ScoredBid] = {}

    def rank_candidates(self, initial_bids: Iterable[Bid]) -> list[ScoredBid]:
        """Search from `initial_bids` and the uncapped bid. Return all candidates, best first."""
        self._problem.initialize_caches()
        points = [self._space.encode_bid(bid) for bid in initial_bids]
        mean_usd_per_mwh = 1000 * self._cost.mean_usd_per_kwh
        if self._problem.contract.rates.energy > _HIGH_PRICE_RATIO * mean_usd_per_mwh:
            policy_parameters = points[0][THETA:]
            points += [np.array([level, 0, *policy_parameters]) for level in _LOW_CAP_LEVELS]
        self._score_bids([*map(self._decode_accepted_bid, points), self._space.uncapped_bid])
        self._refine_best_bid()
        self._try_smaller_reserves()
        return sorted(self._scored_bids.values(), key=lambda scored: scored.net_cost_usd)

    def _refine_best_bid(self) -> None:
        step_size = 1.0
        for iteration in range(_MAX_ITERATIONS):
            # Start from the best bid with reserve even if it costs more, as one step may fix it.
            get_best = self._get_best_with_reserve if iteration == 0 else self._get_best
            center = get_best()
            steps = self._sample_steps(bool(center.bid.reserve_kw), step_size)
            points = self._space.encode_bid(center.bid) + steps
            self._score_bids(map(self._decode_accepted_bid, points))
            gain = (center.net_cost_usd - get_best().net_cost_usd) / self._cost.penalty_scale_usd
            if gain >= _MIN_GAIN_TO_CONTINUE:
                step_size *= _STEP_GROWTH
            elif iteration + 1 >= _MIN_ITERATIONS:
                return
            elif gain == 0:
                step_size *= _STEP_SHRINK

    def _try_smaller_reserves(self) -> None:
        """If the best bid has no reserve, score points between it and the best bid with reserve."""
        best_bid = self._get_best().bid
        reserve_bid = self._get_best_with_reserve().bid
        is_cap_only = not best_bid.reserve_kw and best_bid is not self._space.uncapped_bid
        if is_cap_only and reserve_bid.reserve_kw:
            start = self._space.encode_bid(best_bid)
            direction = self._space.encode_bid(reserve_bid) - start
            points = (start + share * direction for share in _INTERPOLATION_SHARES)
            self._score_bids(map(self._decode_accepted_bid, points))

    def _get_best(self) -> ScoredBid:
        return min(self._scored_bids.values(), key=lambda scored: scored.net_cost_usd)

    def _get_best_with_reserve(self) -> ScoredBid:
        """Return the best bid with reserve, or the best of all if none has any."""
        return min(
            self._scored_bids.values(),
            key=lambda scored: (not scored.bid.reserve_kw, scored.net_cost_usd),
        )

    def _score_bids(self, bids: Iterable[Bid]) -> None:
        def score_bid(bid: Bid) -> ScoredBid:
            rollout = self._cost.simulate_mean_rollout(bid)
            return ScoredBid(bid, self._cost.compute_net_cost_usd(bid, rollout), rollout)

        bids_by_key = {
            (bid.power_kw, bid.reserve_kw, bid.theta, *bid.weights.values()): bid for bid in bids
        }
        new_bids = {key: bid for key, bid in bids_by_key.items() if key not in self._scored_bids}
        scored_bids = map_parallel(score_bid, new_bids.values(), self._problem.thread_count)
        self._scored_bids.update(zip(new_bids, scored_bids, strict=True))

    def _sample_steps(self, with_reserve: bool, step_size: float) -> FloatArray:
        """Return four steps: orthogonal in level and reserve at a random angle, or level only."""
        steps = np.zeros((4, len(self._space.step_scale)))
        angles = self._rng.uniform(0, np.pi) + np.arange(4) * np.pi / 2
        if with_reserve:
            step_kw = self._problem.contract.rules.step_kw
            min_step = _MIN_MARKET_STEPS * step_kw / self._space.reserve_scale_kw
            steps[:, LEVEL] = step_size * _LEVEL_STEP * np.cos(angles)
            steps[:, RESERVE] = max(step_size * _RESERVE_STEP, min_step) * np.sin(angles)
        else:
            steps[:, LEVEL] = step_size * _LEVEL_STEP * np.array([-2, -1, 1, 2])
        steps[:, THETA] = step_size * _THETA_STEP * self._rng.standard_normal(4)
        return steps

    def _decode_accepted_bid(self, point: FloatArray) -> Bid:
        """Return the bid nearest to `point` that the market accepts."""
        contract = self._problem.contract
        bid = self._space.decode_point(point)
        if contract.round_down_offer_kw(bid.reserve_kw) == bid.reserve_kw:
            return bid
        reserve_kw = round_to_nearest_kw(contract, bid.reserve_kw)
        if reserve_kw:
            bid = replace(self._space, fixed_reserve_kw=reserve_kw).decode_point(point)
        return bid if bid.reserve_kw == reserve_kw else replace(bid, reserve_kw=0.0)
