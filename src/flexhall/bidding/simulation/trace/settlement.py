"""`settle`: evaluate a trace by the same rules as the run that wrote it."""

from dataclasses import replace
from itertools import pairwise

from flexhall.bidding.evaluation.constraints import BACKLOG, LATENESS
from flexhall.bidding.evaluation.outcome import CompletedRun, InvalidData, Outcome, evaluate_run
from flexhall.bidding.evaluation.references import ArrivalReference
from flexhall.bidding.evaluation.verdict import VERDICTS
from flexhall.bidding.evaluation.windows import WholeRun
from flexhall.bidding.markets import MarketContract, build_contract
from flexhall.bidding.markets.default_score import add_default_score
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.prices import PriceSources
from flexhall.bidding.simulation.schedule import (
    ChunkCallback,
    build_metrics_row,
    build_metrics_table,
)
from flexhall.bidding.simulation.trace.prices import TracePrices, resolve_trace_prices
from flexhall.bidding.simulation.trace.reader import Trace, read_trace
from flexhall.bidding.simulation.trace.reconstruction import (
    count_killed_jobs,
    count_overdue_jobs,
    reconstruct_chunks,
)
from flexhall.bidding.timeseries.site_prices import apply_prices
from flexhall.bidding.workload.job_types import LoggedWorkload
from flexhall.diagnostics import Diagnostic
from flexhall.utils.files import PathLike

_MISSING_REFERENCE_REASON = Diagnostic(
    "missing_uncapped_run",
    "late jobs and the backlog of a job log are compared with an uncapped run, which a trace of "
    "format version 1 lacks; simulate the run again",
)


def settle(
    folder: Trace | PathLike,
    *,
    prices: PriceSources | None = None,
    on_step: ChunkCallback | None = None,
) -> Outcome:
    """Evaluate the cost and feasibility of the hours in a trace.

    A trace from `simulate` or `backtest` gives the verdict, late shares and cost of that run. In a
    trace from `follow`, time with a missing or stale signal or meter is neither scored nor paid.

    Args:
        folder: The trace directory.
        prices: For a trace that `follow` recorded: `Prices`, or a list of paths or DataFrames.
            By default, the site's `prices` under `[serve]`, or else those of each bid.
        on_step: Called with the detailed result of each chunk of a few hours.
    """
    trace = folder if isinstance(folder, Trace) else read_trace(folder)
    trace_prices = resolve_trace_prices(trace, prices)
    run = _reconstruct_run(trace, trace_prices, on_step)
    idle_score = None
    if run.scored_metrics.score is not None:
        rows = slice(trace.layout.bid_ticks.start, trace.layout.bid_ticks.stop)
        signal = trace.power["signal"].to_numpy()[rows][trace.is_valid[rows]]
        idle_score = run.contract.compute_idle_score(signal, trace.layout.period_s)
    notes: list[str] = [
        *_describe_recording(trace, run.invalid_data),
        *trace_prices.notes,
        *_describe_bids(trace, run),
    ]
    if trace_prices.usd_per_mwh is None:
        outcome = _remove_money(evaluate_run(run, notes, idle_score))
    else:
        # Set each traced price, to any value, so that the notes do not list it as assumed.
        site = apply_prices(trace_prices.site, dict.fromkeys(trace_prices.usd_per_mwh, 1.0))
        outcome = evaluate_run(run, [*notes, *site.notes], idle_score)
    if _needs_missing_reference(trace, outcome):
        reasons: list[str] = [_MISSING_REFERENCE_REASON]
        return replace(outcome, feasible=None, verdict=VERDICTS[None], reasons=reasons)
    return outcome


def _reconstruct_run(
    trace: Trace, prices: TracePrices, on_chunk: ChunkCallback | None
) -> CompletedRun:
    layout = trace.layout
    charges = trace.evaluation.backtest_charges if trace.evaluation else None
    contract = build_contract(prices.site, trace.workload)
    if charges:
        contract = add_default_score(contract)
    rows = []
    for ticks, (chunk, result) in zip(layout.chunks, reconstruct_chunks(trace), strict=True):
        rates = prices.build_chunk_rates(contract.rates, ticks)
        rows.append(build_metrics_row(replace(chunk, rates=rates), result, contract))
        if on_chunk:
            on_chunk(result)
    metrics = build_metrics_table(rows, count_overdue_jobs(trace))
    metrics.killed_jobs[-1] = count_killed_jobs(trace)
    if trace.evaluation:
        metrics.arrived_node_s[0] = trace.evaluation.first_chunk_arrived_node_s
    if charges:
        metrics = replace(metrics, demand_usd=charges.demand_usd, baseline_usd=charges.baseline_usd)
    bid_starts = [ticks.start for ticks in layout.chunks if ticks.start in layout.bid_ticks]
    return CompletedRun(
        site=trace.site,
        workload=trace.workload,
        contract=contract,
        metrics=metrics,
        warmup_s=layout.warmup_s,
        second_half_start_s=layout.second_half_start_s,
        submitted_bids=[trace.get_bid(tick) for tick in bid_starts],
        reference=trace.evaluation.reference if trace.evaluation else ArrivalReference(),
        window=trace.evaluation.window if trace.evaluation else WholeRun(),
        invalid_data=_measure_invalid_data(trace, contract),
        unfinished_usd=charges.unfinished_usd if charges else 0.0,
    )


def _measure_invalid_data(trace: Trace, contract: MarketContract) -> InvalidData:
    is_invalid = ~trace.is_valid
    has_reserve = trace.power["bid_reserve_kw"] > 0
    has_offer = (has_reserve | (trace.power["bid_power_kw"] < contract.rules.usual_kw)).to_numpy()
    share_of_offers = is_invalid[has_offer].mean() if has_offer.any() else 0
    return InvalidData(
        hours=float(is_invalid.sum() * trace.layout.period_s / 3600),
        share=float(max(is_invalid.mean(), share_of_offers)),
    )


def _remove_money(outcome: Outcome) -> Outcome:
    return replace(
        outcome,
        energy_usd_per_hour=None,
        reserve_usd_per_hour=None,
        error_usd_per_hour=None,
        demand_usd_per_hour=None,
        cost_usd_per_hour=None,
        baseline_usd_per_hour=None,
        saving_share=None,
    )


def _needs_missing_reference(trace: Trace, outcome: Outcome) -> bool:
    """Return whether a version 1 replay violates only limits that its run did not apply."""
    if trace.evaluation or not isinstance(trace.workload, LoggedWorkload):
        return False
    codes = {reason.code for reason in outcome.reasons if isinstance(reason, Diagnostic)}
    return outcome.feasible is False and codes <= {LATENESS, BACKLOG}


def _describe_recording(trace: Trace, invalid_data: InvalidData) -> list[Diagnostic]:
    recording = trace.recording
    if recording is None:
        return []
    power_source = "the meter" if recording.is_metered else "the model, as no meter was read"
    message = (
        f"This trace was recorded live, from {recording.start:%Y-%m-%dT%H:%M:%S}Z. "
        f"Power is from {power_source}."
    )
    if not recording.is_applied:
        message += " It was a dry run, so the cluster did not respond to the bid."
    notes = [Diagnostic("recorded_trace", message, is_metered=recording.is_metered)]
    if invalid_data.hours:
        message = (
            f"For {invalid_data.hours:.3g} h ({1 - trace.is_valid.mean():.1%} of the trace), the "
            "signal or the meter was missing or stale. That time is not scored, and earns no "
            "revenue and no saving."
        )
        if "valid" not in trace.power:
            message += " It was inferred from repeated values, as format version 1 has no flag."
        notes.insert(0, Diagnostic("invalid_time", message, hours=invalid_data.hours))
    return notes


def _describe_bids(trace: Trace, run: CompletedRun) -> list[Diagnostic]:
    if trace.has_single_bid:
        revenue_usd = float(run.metrics.reserve_usd.sum())
        product = resolve_product(trace.site.market)
        return product.describe_run(revenue_usd)
    change_count = sum(before != after for before, after in pairwise(run.submitted_bids))
    if not change_count:
        return []
    period = "the time with reserve" if trace.mean_bid.reserve_kw else "the run"
    message = f"The bid varied. The one shown is its mean over {period}."
    return [Diagnostic("bid_changed", message, change_count=change_count)]
