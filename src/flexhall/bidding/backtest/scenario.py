"""The inputs of a backtest that do not depend on the bids: signal, prices and arrivals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flexhall.bidding.backtest.job_history import BacktestPeriod, JobHistory, build_job_history
from flexhall.bidding.backtest.timeline import Timeline, build_timeline
from flexhall.bidding.markets import MarketContract, Rates, build_contract
from flexhall.bidding.markets.default_score import add_default_score
from flexhall.bidding.markets.pricing import resolve_pricing
from flexhall.bidding.markets.products import Product, resolve_product
from flexhall.bidding.readers.market_timezone import resolve_market_timezone
from flexhall.bidding.readers.prices import PriceSources
from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.simulation.chunks import MAX_RUN_HOURS, SimulationChunk, count_ticks
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation, create_simulation
from flexhall.bidding.simulation.job_sources import JobSource, resolve_job_source
from flexhall.bidding.simulation.run_layout import RunLayout
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.site_prices import build_rates, collect_site_notes
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.tables import TableSource


@dataclass(frozen=True, eq=False)
class BacktestScenario:
    """The inputs of a backtest. Chunk 0 is the warm-up, and each later chunk is one block."""

    site: Site  # with the prices of `resolve_pricing`, for settlement
    configured_site: Site  # with the site file's prices, for bidding
    product: Product
    signal: Signal
    timeline: Timeline
    prices: Prices | None
    job_source: JobSource
    job_history: JobHistory
    seed: int
    notes: list[str]

    @property
    def workload(self) -> Workload:
        return self.job_source.workload

    @cached_property
    def contract(self) -> MarketContract:
        return add_default_score(build_contract(self.site, self.workload))

    @cached_property
    def layout(self) -> RunLayout:
        period_s = self.timeline.period_s
        warmup_ticks = count_ticks(self.job_history.warmup_s / 3600, period_s)
        blocks = [
            range(warmup_ticks + block.start, warmup_ticks + block.stop)
            for block in self.timeline.blocks
        ]
        return RunLayout(
            period_s=period_s,
            chunks=[range(warmup_ticks), *blocks],
            bid_ticks=range(warmup_ticks, blocks[-1].stop),
            second_half_start_tick=blocks[len(blocks) // 2].start,
        )

    def create_simulation(self) -> Simulation:
        simulation = create_simulation(
            self.site, self.workload, self.layout.period_s, State(), self.layout.arrival_window
        )
        simulation.contract = self.contract
        return simulation

    def create_chunk(self, chunk_index: int) -> SimulationChunk:
        ticks = self.layout.chunks[chunk_index]
        chunk = self.job_history.arrivals.create_chunk(self.signal, ticks)
        if chunk_index == 0:  # the warm-up has no signal
            return replace(chunk, signal=np.zeros(len(ticks)))
        block = self.timeline.blocks[chunk_index - 1]
        signal = self.timeline.signal[block.start : block.stop]
        return replace(chunk, signal=signal, rates=self.build_block_rates(block))

    def build_block_rates(self, block: range) -> Rates:
        """Return the prices at each sample of one of the timeline's blocks."""
        samples = slice(block.start, block.stop)
        return build_rates(
            self.contract.rates,
            self.site,
            self.prices,
            self.timeline.price_times_s[samples],
            self.timeline.local_times_s[samples],
        )


def build_scenario(
    site: Site,
    signal_source: Signal | TableSource | None,
    prices: PriceSources | None,
    jobs: JobLog | TableSource | None,
    pair_dates: bool,
    seed: int,
) -> BacktestScenario:
    site, market_prices, zone_notes = resolve_market_timezone(site, prices)
    pricing = resolve_pricing(site, market_prices.series if market_prices else ())
    signal = resolve_signal(site, signal_source, seed)
    if signal.hours > MAX_RUN_HOURS:
        raise InputError(
            f"a backtest may last at most {MAX_RUN_HOURS:,} h, and {signal.source} has "
            f"{signal.hours:,.0f} h; give a shorter signal"
        )
    job_source = resolve_job_source(site, jobs)
    product = resolve_product(site.market)
    timeline = build_timeline(product, site.timezone, signal, market_prices, pair_dates)
    period = BacktestPeriod(
        start_s=timeline.times_s[0],
        duration_s=len(timeline.signal) * signal.period_s,
        decision_lead_s=timeline.calendar.decision_lead_s,
    )
    job_history = build_job_history(job_source, period, seed)
    notes = [*pricing.notes, *zone_notes, *job_history.notes, *timeline.notes, *signal.notes]
    return BacktestScenario(
        site=pricing.site,
        configured_site=site,
        product=product,
        signal=signal,
        timeline=timeline,
        prices=market_prices,
        job_source=job_source,
        job_history=job_history,
        seed=seed,
        notes=collect_site_notes(pricing.site, market_prices, notes),
    )
