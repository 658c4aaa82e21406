"""Evaluate a backtest's runs against the run with no demand response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from flexhall.bidding.backtest.block_simulation import BlockSimulationResult
from flexhall.bidding.backtest.results import BlockSettlement, StrategyResult
from flexhall.bidding.backtest.scenario import BacktestScenario
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import compute_saving_share
from flexhall.bidding.evaluation.outcome import CompletedRun, evaluate_run
from flexhall.bidding.evaluation.references import JobReference
from flexhall.bidding.simulation.trace.metadata import BacktestCharges


@dataclass(frozen=True)
class StrategyRun:
    """A strategy's simulated blocks and their bids, with the baseline of no demand response."""

    scenario: BacktestScenario
    result: BlockSimulationResult
    baseline: BlockSimulationResult
    bids: Sequence[Bid]  # one for each block; empty for the baseline itself

    @cached_property
    def completed_run(self) -> CompletedRun:
        scenario = self.scenario
        return CompletedRun(
            site=scenario.site,
            workload=scenario.workload,
            contract=scenario.contract,
            metrics=replace(self.result.metrics, baseline_usd=self.charges.baseline_usd),
            warmup_s=scenario.layout.warmup_s,
            second_half_start_s=scenario.layout.second_half_start_s,
            submitted_bids=self.bids,
            reference=self._build_reference(),
            unfinished_usd=self.result.unfinished_usd,
        )

    @cached_property
    def charges(self) -> BacktestCharges:
        """The charges that a trace must store. The last baseline cost includes unfinished work."""
        baseline_usd = self.baseline.metrics.cost_usd
        baseline_usd[-1] += self.baseline.unfinished_usd
        return BacktestCharges(
            self.result.metrics.demand_usd, baseline_usd, self.result.unfinished_usd
        )

    @property
    def baseline_usd(self) -> float:
        return float(self.baseline.block_costs_usd.sum() + self.baseline.unfinished_usd)

    def summarize_run(self) -> StrategyResult:
        run = self.completed_run
        outcome = evaluate_run(run)
        metrics = run.scored_metrics
        reserve_kwh = sum(
            bid.reserve_kw * hours for bid, hours in zip(self.bids, metrics.hours, strict=False)
        )
        return StrategyResult(
            feasible=outcome.feasible,
            verdict=outcome.verdict,
            reasons=outcome.reasons,
            energy_usd=float(metrics.energy_usd.sum()),
            reserve_usd=float(metrics.reserve_usd.sum()),
            error_usd=float(metrics.error_usd.sum()),
            demand_usd=float(metrics.demand_usd.sum()),
            unfinished_usd=run.unfinished_usd,
            cost_usd=run.cost_usd,
            saving_usd=self.baseline_usd - run.cost_usd,
            saving_share=compute_saving_share(run.cost_usd, self.baseline_usd),
            mean_power_kw=outcome.mean_power_kw,
            mean_reserve_kw=float(reserve_kwh / metrics.total_hours),
            peak_kw=self.result.peak_kw,
            tracking_miss_share=outcome.tracking_miss_share,
            score=outcome.score,
            late_share=outcome.late_share,
            late_limit=outcome.late_limit,
            jobs_counted=outcome.jobs_counted,
            jobs_killed=outcome.jobs_killed,
            impact=outcome.impact,
        )

    def list_block_settlements(self) -> list[BlockSettlement]:
        baseline_costs_usd = self.baseline.block_costs_usd.tolist()
        return [self._settle_block(index, usd) for index, usd in enumerate(baseline_costs_usd)]

    def _settle_block(self, block_index: int, baseline_usd: float) -> BlockSettlement:
        timeline = self.scenario.timeline
        block = timeline.blocks[block_index]
        bid = self.bids[block_index]
        rates = self.scenario.build_block_rates(block)
        metrics = self.completed_run.scored_metrics.select_rows([block_index])
        start_s = round(timeline.times_s[block.start])
        start = pd.Timestamp(start_s, unit="s", tz=self.scenario.site.timezone)
        return BlockSettlement(
            start=start.isoformat() if timeline.has_dates else None,
            time_s=metrics.start_s.item(),
            hours=metrics.total_hours,
            power_kw=float(bid.power_kw),
            reserve_kw=float(bid.reserve_kw),
            theta=float(bid.theta),
            mean_power_kw=metrics.mean_power_kw,
            energy_usd_per_mwh=float(np.mean(rates.energy)),
            reserve_usd_per_mwh=float(np.mean(rates.reserve)),
            energy_usd=metrics.energy_usd.item(),
            reserve_usd=metrics.reserve_usd.item(),
            error_usd=metrics.error_usd.item(),
            demand_usd=metrics.demand_usd.item(),
            cost_usd=metrics.cost_usd.item(),
            baseline_usd=baseline_usd,
            score=metrics.score,
            tracking_miss_share=metrics.compute_hourly_mean(metrics.missed_hours),
            late_jobs=int(metrics.late_jobs.sum()),
        )

    def _build_reference(self) -> JobReference:
        warmup_s = self.scenario.layout.warmup_s
        return self.scenario.job_source.build_reference(
            lambda: self.baseline.metrics.drop_warmup(warmup_s)
        )
