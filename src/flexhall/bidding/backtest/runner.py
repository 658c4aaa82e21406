"""`backtest`: run the site's bidding strategy, and those it is compared with, on past data."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from flexhall.bidding.backtest.accounting import StrategyRun
from flexhall.bidding.backtest.bid_schedule import BidSchedule, ComparisonBidSchedule
from flexhall.bidding.backtest.block_simulation import BlockSimulationResult, simulate_blocks
from flexhall.bidding.backtest.results import Backtest
from flexhall.bidding.backtest.scenario import BacktestScenario, build_scenario
from flexhall.bidding.bids import Bid
from flexhall.bidding.readers.prices import PriceSources
from flexhall.bidding.search.quantization import RESERVE_BELOW_MINIMUM
from flexhall.bidding.simulation.chunks import validate_seed
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.schedule import UNCAPPED_BID, ChunkCallback
from flexhall.bidding.simulation.trace.directory import validate_trace_directory
from flexhall.bidding.simulation.trace.writer import SimulationTraceWriter, open_trace_writer
from flexhall.bidding.strategies.interface import SearchSettings
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_log import JobLog
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.tables import TableSource
from flexhall.utils.files import PathLike
from flexhall.utils.parallel import resolve_thread_count
from flexhall.utils.progress import ProgressCallback, ignore_progress
from flexhall.utils.text import format_count

NO_RESPONSE = "no response"
CAPPING_ONLY = "capping alone"
AQA = "aqa"


def backtest(
    site: Site,
    signal: Signal | TableSource | None = None,
    *,
    prices: PriceSources | None = None,
    jobs: JobLog | TableSource | None = None,
    pair_dates: bool = False,
    policy: str = "deadline",
    compare: bool = True,
    seed: int = 0,
    trace: PathLike | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Backtest:
    """Compute what the site would have earned, bidding for each block as `serve` does.

    Args:
        site: The cluster, its job types and its market.
        signal: The regulation signal to run on, as a `Signal`, a path or a DataFrame. By default,
            a week of synthetic signal like RegD.
        prices: `Prices`, or a list of paths or DataFrames. By default, the site file's prices.
        jobs: A job log to replay, from `read_jobs`, or a path or a DataFrame.
        pair_dates: Pair the signal's days with days of prices from other dates.
        policy: The runtime policy.
        compare: Also run capping alone and the "aqa" policy. No response is always run.
        seed: Fixes every random draw.
        trace: Directory in which to write the trace.
        threads: Number of threads. By default, all cores. It does not change the result.
        progress: Called, from any thread, with the current stage and the share that is done.

    Raises:
        InfeasibleError: If no bid is feasible, even with no power limit.
    """
    validate_seed(seed)
    validate_trace_directory(trace)
    scenario = build_scenario(site, signal, prices, jobs, pair_dates, seed)
    settings = SearchSettings(policy, resolve_thread_count(threads))

    def create_reporter(stage: str) -> Callable[[float], None]:
        return partial(progress or ignore_progress, stage)

    schedule = BidSchedule(scenario, settings)
    baseline = _simulate_baseline(scenario, create_reporter("Running uncapped"))
    main_run = _run_strategy(scenario, schedule, baseline, create_reporter("Bidding"), trace)
    comparisons = {NO_RESPONSE: StrategyRun(scenario, baseline, baseline, bids=[])}
    if compare:
        for name, other_schedule in _build_comparison_schedules(scenario, settings).items():
            report_progress = create_reporter(f"Comparing with {name}")
            comparisons[name] = _run_strategy(scenario, other_schedule, baseline, report_progress)

    result = main_run.summarize_run()
    timeline = scenario.timeline
    idle_score = None
    if result.score is not None:
        idle_score = scenario.contract.compute_idle_score(timeline.signal, timeline.period_s)
    return Backtest(
        **vars(result),
        program=scenario.site.market.program,
        hours=len(timeline.signal) * timeline.period_s / 3600,
        warmup_hours=scenario.layout.warmup_s / 3600,
        baseline_usd=main_run.baseline_usd,
        idle_score=idle_score,
        comparisons={name: run.summarize_run() for name, run in comparisons.items()},
        notes=[
            *_describe_infeasible_blocks(schedule),
            *_select_minimum_reserve_notes(schedule.last_validated_bid),
            *scenario.notes,
            *_describe_unpriced_blocks(schedule),
        ],
        blocks=main_run.list_block_settlements(),
    )


def _build_comparison_schedules(
    scenario: BacktestScenario, settings: SearchSettings
) -> dict[str, BidSchedule]:
    schedules: dict[str, BidSchedule] = {}
    if scenario.product.follows_signal:
        schedules[CAPPING_ONLY] = ComparisonBidSchedule(scenario, settings, allows_reserve=False)
    if settings.policy != AQA:
        schedules[AQA] = ComparisonBidSchedule(scenario, replace(settings, policy=AQA))
    return schedules


def _simulate_baseline(
    scenario: BacktestScenario, report_progress: Callable[[float], None]
) -> BlockSimulationResult:
    chunks = map(scenario.create_chunk, range(len(scenario.layout.chunks)))
    schedule = ((UNCAPPED_BID, chunk) for chunk in chunks)
    return simulate_blocks(scenario, scenario.create_simulation(), schedule, report_progress)


def _run_strategy(
    scenario: BacktestScenario,
    schedule: BidSchedule,
    baseline: BlockSimulationResult,
    report_progress: Callable[[float], None],
    trace_directory: PathLike | None = None,
) -> StrategyRun:
    simulation = scenario.create_simulation()
    with (
        nullcontext()
        if trace_directory is None
        else open_trace_writer(trace_directory, scenario.site, simulation, scenario.layout)
    ) as writer:
        callbacks = [_create_trace_callback(scenario, writer)] if writer else []
        chunks = schedule.iterate_chunks(simulation)
        result = simulate_blocks(scenario, simulation, chunks, report_progress, callbacks)
        run = StrategyRun(scenario, result, baseline, schedule.block_bids)
        if writer:
            timeline = scenario.timeline
            writer.finish_run(
                run.completed_run,
                scenario.seed,
                backtest_charges=run.charges,
                bid_start_s=float(timeline.times_s[0]) if timeline.has_dates else None,
            )
    return run


def _create_trace_callback(
    scenario: BacktestScenario, writer: SimulationTraceWriter
) -> ChunkCallback:
    """Return a callback that writes each chunk in turn, with the prices that vary over time."""
    blocks = scenario.timeline.blocks
    first_rates = scenario.build_block_rates(blocks[0])._asdict()
    varying_types = [price_type for price_type, price in first_rates.items() if np.ndim(price)]
    chunk_rates = chain([scenario.contract.rates], map(scenario.build_block_rates, blocks))

    def write_chunk(result: ChunkResult) -> None:
        rates = next(chunk_rates)._asdict()
        tick_count = len(result.delivery.signal)
        prices = {
            price_type: np.full(tick_count, rates[price_type], float)
            for price_type in varying_types
        }
        writer.write_chunk(result, prices)

    return write_chunk


def _describe_infeasible_blocks(schedule: BidSchedule) -> list[str]:
    block_count = schedule.infeasible_block_count
    if not block_count:
        return []
    message = f"{format_count(block_count, 'block')} had no feasible bid, and ran uncapped."
    return [Diagnostic("infeasible_blocks", message, block_count=block_count)]


def _describe_unpriced_blocks(schedule: BidSchedule) -> list[str]:
    block_count = schedule.unpriced_block_count
    if not block_count:
        return []
    message = (
        f"{format_count(block_count, 'block')} ran uncapped with no offer, because no price was "
        "published by the decision time. To bid from the start, include the previous day's prices."
    )
    return [Diagnostic("blocks_before_first_price", message, block_count=block_count)]


def _select_minimum_reserve_notes(bid: Bid | None) -> list[str]:
    notes = bid.check.notes if bid and bid.check else []
    return [
        note
        for note in notes
        if isinstance(note, Diagnostic) and note.code == RESERVE_BELOW_MINIMUM
    ]
