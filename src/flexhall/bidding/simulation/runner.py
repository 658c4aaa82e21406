"""`simulate`: run one bid over a signal."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.evaluation.outcome import CompletedRun, Outcome, evaluate_run
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.readers.state import resolve_state
from flexhall.bidding.simulation.chunks import SimulationChunk, validate_seed
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation, create_simulation
from flexhall.bidding.simulation.job_sources import resolve_job_source
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.bidding.simulation.run_layout import RunLayout
from flexhall.bidding.simulation.run_plan import plan_run
from flexhall.bidding.simulation.schedule import UNCAPPED_BID, ChunkCallback, run_schedule
from flexhall.bidding.simulation.trace.directory import validate_trace_directory
from flexhall.bidding.simulation.trace.writer import open_trace_writer
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.site_prices import resolve_bid_pricing
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.tables import TableSource
from flexhall.utils.files import PathLike
from flexhall.utils.parallel import map_parallel, resolve_thread_count
from flexhall.utils.progress import ProgressCallback

_MAX_IDLE_SCORE_TICKS = 1_000_000  # bounds the memory of a long run


def simulate(
    site: Site,
    bid: Bid,
    signal: Signal | TableSource | None = None,
    *,
    hours: float | None = None,
    warmup_hours: float | None = None,
    seed: int = 0,
    state: State | TableSource | None = None,
    jobs: JobLog | TableSource | None = None,
    trace: PathLike | None = None,
    on_step: ChunkCallback | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Outcome:
    """Simulate a bid, and evaluate its cost and feasibility.

    Args:
        site: The cluster, its job types and its market.
        bid: A steady-state bid is held for the whole run, and a curtailment bid for one event. A
            bid from a state or for one block runs for its interval, followed by its `then`.
        signal: A `Signal`, a path or a DataFrame. By default, a synthetic signal like RegD.
        hours: Length of the run, including the warm-up. By default, the whole log or signal, or
            until the deadlines of an interval's jobs have passed. A longer run repeats the signal.
        warmup_hours: Time at the start that is excluded from the results. By default, 1. For an
            interval, the time from `state` to its start, or else the time that fills the cluster.
        seed: Fixes every random draw.
        state: The jobs present at the start, as a `State`, a path or a DataFrame. By default,
            the cluster is empty.
        jobs: A job log to replay, from `read_jobs`, or a path or a DataFrame. By default, days are
            sampled from the site's `job_log`, or jobs arrive as Poisson streams.
        trace: Directory in which to write the trace. Only a simulated trace is replaced.
        on_step: Called with the detailed result of each chunk of a few hours.
        threads: Number of threads. By default, all cores. It does not change the result.
        progress: Called, from any thread, with the current stage and the share that is done.
    """
    validate_seed(seed)
    validate_trace_directory(trace)
    find_policy(bid.policy)  # raises for an unknown policy before any file is read
    pricing = resolve_bid_pricing(site, bid)
    site = pricing.site
    run_signal = resolve_signal(site, signal, seed)
    job_source = resolve_job_source(site, jobs)
    initial_state = resolve_state(site, state)
    product = resolve_product(site.market)
    explicit_state = None if state is None else initial_state
    plan = plan_run(bid, job_source, run_signal, explicit_state, hours, warmup_hours)
    layout = plan.layout
    arrivals, initial_state = job_source.prepare_run(layout.duration_s, initial_state, seed)
    simulation = create_simulation(
        site, job_source.workload, run_signal.period_s, initial_state, layout.arrival_window
    )

    def iterate_schedule(active_bid: Bid) -> Iterator[tuple[Bid, SimulationChunk]]:
        create_chunk = partial(arrivals.create_chunk, run_signal)
        chunks = map_parallel(create_chunk, layout.chunks, resolve_thread_count(threads))
        for ticks, chunk in zip(layout.chunks, chunks, strict=True):
            yield plan.select_bid(active_bid, ticks.start), chunk
            if progress:
                progress("Simulating", ticks.stop / layout.tick_count)

    def simulate_warmup() -> Simulation:
        clone = simulation.clone()
        for ticks in layout.chunks:
            if ticks.start < layout.bid_ticks.start:
                chunk = arrivals.create_chunk(run_signal, ticks)
                clone.run_chunk(plan.select_bid(bid, ticks.start), chunk)
        return clone

    window = plan.build_window(simulate_warmup)

    def run_uncapped() -> MetricsTable:
        metrics = run_schedule(simulation.clone(), iterate_schedule(UNCAPPED_BID))
        return window.select_metrics(metrics, layout.warmup_s)

    reference = job_source.build_reference(run_uncapped)
    with (
        nullcontext() if trace is None else open_trace_writer(trace, site, simulation, layout)
    ) as writer:
        callbacks = [on_step] if on_step else []
        if writer:
            callbacks.append(writer.write_chunk)
        run = CompletedRun(
            site=site,
            workload=job_source.workload,
            contract=simulation.contract,
            metrics=run_schedule(simulation, iterate_schedule(bid), callbacks),
            warmup_s=layout.warmup_s,
            second_half_start_s=layout.second_half_start_s,
            submitted_bids=[bid],
            reference=reference,
            window=window,
        )
        if writer:
            writer.finish_run(
                run, seed, bid, bid_start_s=_find_bid_start_s(bid, run_signal, layout)
            )

    notes = [
        *pricing.notes,
        *plan.collect_notes(bid),
        *product.filter_signal_notes(run_signal.notes),
        *site.notes,
        *product.filter_signal_notes(_describe_repeated_signal(run_signal, layout)),
        *(() if state is None else initial_state.notes),
        *job_source.collect_notes(),
        *_describe_missing_validation(bid),
        *product.describe_run(float(run.metrics.reserve_usd.sum())),
    ]
    idle_score = None
    if bid.reserve_kw:
        ticks = layout.bid_ticks[:_MAX_IDLE_SCORE_TICKS]
        scored_signal = run_signal.values.take(np.arange(ticks.start, ticks.stop), mode="wrap")
        idle_score = simulation.contract.compute_idle_score(scored_signal, run_signal.period_s)
    return evaluate_run(run, notes, idle_score)


def _find_bid_start_s(bid: Bid, signal: Signal, layout: RunLayout) -> float | None:
    """Return the Unix time at which the warm-up ends, if the signal or the bid has dates."""
    if signal.times is not None:
        signal_start_s = (signal.times[0] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return float(signal_start_s) + layout.warmup_s
    return bid.span_s[0] if bid.start else None


def _describe_repeated_signal(signal: Signal, layout: RunLayout) -> list[Diagnostic]:
    if layout.tick_count <= len(signal.values):
        return []
    message = f"The signal has {signal.hours:.4g} h, and was repeated to fill the run."
    return [Diagnostic("signal_repeated", message, signal_hours=signal.hours)]


def _describe_missing_validation(bid: Bid) -> list[Diagnostic]:
    if bid.checked or not bid.method:
        return []
    message = f"This bid from method {bid.method!r} was not validated."
    return [Diagnostic("bid_not_validated", message, method=bid.method)]
