"""Create each block's bid at its decision time, from the simulation's state at that time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from flexhall.bidding.backtest.scenario import BacktestScenario
from flexhall.bidding.bids import Bid
from flexhall.bidding.search.scenarios import CommittedBid
from flexhall.bidding.simulation.chunks import SimulationChunk, build_chunk, count_ticks
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation
from flexhall.bidding.strategies.block_bidder import BlockBidder, DecisionInputs
from flexhall.bidding.strategies.interface import SearchSettings
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.workload.observed_state import build_observed_state
from flexhall.bidding.workload.state import State
from flexhall.errors import InfeasibleError

_JOB_SIZE_RANDOM_STREAM = 4


class BidSchedule:
    """A schedule for `run_schedule` whose bids depend on the simulation that runs it.

    Attributes:
        bids: The bids created so far, one for each chunk. The first is the warm-up's, uncapped.
        last_validated_bid: The latest bid that the strategy returned, with its check.
        infeasible_block_count: The blocks that ran uncapped because no bid was feasible.
        unpriced_block_count: The blocks without an offer because a price was not yet published.
    """

    def __init__(
        self, scenario: BacktestScenario, settings: SearchSettings, allows_reserve: bool = True
    ) -> None:
        self._scenario = scenario
        self._site = scenario.configured_site
        self._allows_reserve = allows_reserve
        self._bidder = BlockBidder(
            self._site, scenario.workload, scenario.timeline.calendar, settings, scenario.seed
        )
        self._fallback_bid = self._bidder.create_fallback_bid(self._site)
        self.bids = [self._fallback_bid]
        self.last_validated_bid: Bid | None = None
        self.infeasible_block_count = 0
        self.unpriced_block_count = 0

    @property
    def block_bids(self) -> list[Bid]:
        return self.bids[1:]  # without the warm-up's

    def iterate_chunks(self, simulation: Simulation) -> Iterator[tuple[Bid, SimulationChunk]]:
        """Yield each chunk with its bid, after creating the bids whose decision times lie in it."""
        layout = self._scenario.layout
        lead_hours = self._scenario.timeline.calendar.decision_lead_s / 3600
        lead_ticks = count_ticks(lead_hours, layout.period_s)
        for chunk_index, ticks in enumerate(layout.chunks):
            chunk = self._scenario.create_chunk(chunk_index)
            while len(self.bids) < len(layout.chunks):
                decision_tick = max(layout.chunks[len(self.bids)].start - lead_ticks, 0)
                if decision_tick >= ticks.stop:
                    break
                self.bids.append(
                    self._create_next_bid(simulation, chunk_index, chunk, decision_tick)
                )
            yield self.bids[chunk_index], chunk

    def _create_next_bid(
        self, simulation: Simulation, chunk_index: int, chunk: SimulationChunk, decision_tick: int
    ) -> Bid:
        """Bid at `decision_tick`, which lies in the chunk that `simulation` is about to run."""
        scenario = self._scenario
        timeline = scenario.timeline
        block = timeline.blocks[len(self.bids) - 1]  # the first bid is the warm-up's
        start_s = float(timeline.times_s[block.start])
        job_log = scenario.job_history.get_available_log(decision_tick * timeline.period_s)
        if not timeline.calendar.accepts_bid(start_s) or (job_log and job_log.too_short_reason):
            return self._fallback_bid
        price_start_s = float(timeline.price_times_s[block.start])
        prices = self._select_published_prices(price_start_s)
        if prices and not all(len(series.ends_s) for series in prices.series.values()):
            # There is nothing to forecast from, and the default prices are assumed.
            self.unpriced_block_count += 1
            return self._fallback_bid
        inputs = DecisionInputs(
            site=self._site,
            start_s=start_s,
            state=self._observe_state(simulation, chunk_index, chunk, decision_tick),
            committed_bids=self._list_committed_bids(chunk_index, decision_tick),
            signal_history=timeline.signal[
                : max(decision_tick - scenario.layout.bid_ticks.start, 0)
            ],
            signal_period_s=timeline.period_s,
            signal_source=scenario.signal.source,
            prices=prices,
            price_start_s=price_start_s,
            job_log=job_log,
            allows_reserve=self._allows_reserve,
        )
        try:
            self.last_validated_bid = self._bidder.create_bid(inputs)
        except InfeasibleError as error:
            self._record_infeasible_block(error)
            return self._fallback_bid
        return replace(self.last_validated_bid, check=None, then=None)

    def _record_infeasible_block(self, error: InfeasibleError) -> None:
        # A failure of the first search means that the site is too small, not just backlogged.
        if self.last_validated_bid is None:
            raise error
        self.infeasible_block_count += 1

    def _observe_state(
        self, simulation: Simulation, chunk_index: int, chunk: SimulationChunk, decision_tick: int
    ) -> State:
        """Simulate a copy up to `decision_tick`, and return its queue without true job sizes."""
        scenario = self._scenario
        period_s = scenario.layout.period_s
        if elapsed_ticks := decision_tick - scenario.layout.chunks[chunk_index].start:
            arrivals = chunk.arrivals[chunk.arrivals["arrival_s"] <= (decision_tick - 1) * period_s]
            elapsed_chunk = build_chunk(scenario.workload, chunk.signal[:elapsed_ticks], arrivals)
            simulation = simulation.clone()
            simulation.run_chunk(self.bids[chunk_index], elapsed_chunk)
        rng = np.random.default_rng([scenario.seed, _JOB_SIZE_RANDOM_STREAM, len(self.bids)])
        jobs = simulation.get_unfinished_jobs()
        return build_observed_state(jobs, scenario.workload, decision_tick * period_s, rng)

    def _list_committed_bids(
        self, chunk_index: int, decision_tick: int
    ) -> tuple[CommittedBid, ...]:
        layout = self._scenario.layout
        stop_ticks = [ticks.stop for ticks in layout.chunks[chunk_index : len(self.bids)]]
        periods = zip(self.bids[chunk_index:], pairwise([decision_tick, *stop_ticks]), strict=True)
        return tuple(
            CommittedBid(bid, (stop - start) * layout.period_s / 3600)
            for bid, (start, stop) in periods
        )

    def _select_published_prices(self, price_start_s: float) -> Prices | None:
        """Return the prices whose intervals had ended by the block's decision time."""
        prices = self._scenario.prices
        if prices is None:
            return None
        decision_s = self._scenario.timeline.calendar.get_decision_time_s(price_start_s)
        published = {
            price_type: series.select_ended_by(decision_s)
            for price_type, series in prices.series.items()
        }
        return replace(prices, series=published)


class ComparisonBidSchedule(BidSchedule):
    """The schedule of a strategy for comparison, whose failure must not abort the backtest."""

    def _record_infeasible_block(self, error: InfeasibleError) -> None:
        self.infeasible_block_count += 1
