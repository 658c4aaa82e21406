"""Simulate one schedule of bids over a backtest's blocks, and compute its charges."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flexhall.bidding.backtest.demand_meter import DemandMeter
from flexhall.bidding.backtest.scenario import BacktestScenario
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.simulation.chunks import SimulationChunk
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation
from flexhall.bidding.simulation.schedule import ChunkCallback, run_schedule
from flexhall.utils.arrays import FloatArray

_BLOCK_ROWS = slice(1, None)  # row 0 of the metrics is the warm-up


@dataclass(frozen=True)
class BlockSimulationResult:
    """The result of simulating a backtest's warm-up and blocks."""

    metrics: MetricsTable  # one row for the warm-up, then one for each block
    peak_kw: float  # the highest demand of any month
    unfinished_usd: float  # cost of the energy that the work left at the end would use uncapped

    @property
    def block_costs_usd(self) -> FloatArray:
        return self.metrics.cost_usd[_BLOCK_ROWS]


def simulate_blocks(
    scenario: BacktestScenario,
    simulation: Simulation,
    schedule: Iterable[tuple[Bid, SimulationChunk]],
    report_progress: Callable[[float], None],
    detail_callbacks: Sequence[ChunkCallback] = (),
) -> BlockSimulationResult:
    """Run `schedule`, and add the demand charge and the charge for unfinished work."""
    layout = scenario.layout
    meter = DemandMeter(scenario.timeline, 60 * scenario.contract.rules.demand_minutes)

    def record_chunk(result: ChunkResult) -> None:
        power_kw = result.delivery.power_kw
        start_tick = round(result.delivery.start_s / layout.period_s)
        first_sample = start_tick - layout.bid_ticks.start
        if first_sample >= 0:
            meter.record_block(range(first_sample, first_sample + len(power_kw)), power_kw)
        report_progress((start_tick + len(power_kw)) / layout.tick_count)

    metrics = run_schedule(simulation, schedule, detail_callbacks, [record_chunk])
    warmup_peak_kw = 0
    month_peaks_kw = [warmup_peak_kw, *map(meter.get_month_peak_kw, scenario.timeline.blocks)]
    demand_usd = scenario.contract.demand_usd_per_kwh * metrics.hours * month_peaks_kw
    return BlockSimulationResult(
        metrics=replace(metrics, demand_usd=demand_usd),
        peak_kw=meter.peak_kw,
        unfinished_usd=_compute_unfinished_usd(scenario, simulation, metrics.hours[_BLOCK_ROWS]),
    )


def _compute_unfinished_usd(
    scenario: BacktestScenario, simulation: Simulation, block_hours: FloatArray
) -> float:
    """Price the remaining work at the mean energy price, floored at 0 so that it earns nothing."""
    prices = [
        np.mean(scenario.build_block_rates(block).energy) for block in scenario.timeline.blocks
    ]
    mean_usd_per_mwh = max(float(np.average(prices, weights=block_hours)), 0)
    unfinished_kwh = simulation.compute_uncapped_kwh(simulation.get_unfinished_jobs())
    return mean_usd_per_mwh / 1000 * unfinished_kwh
