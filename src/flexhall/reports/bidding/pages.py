"""HTML reports of a bid and of a run."""

from typing import Any

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.outcome import Outcome
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.bidding.markets.pricing import resolve_pricing
from flexhall.bidding.strategies.report_data import (
    CostSurface,
    compute_cost_surface,
    rebuild_search_problem,
    replay_holdout,
)
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.reports.bidding.figure_data import FigureDataRecorder
from flexhall.reports.bidding.figures import (
    plot_cost_surface,
    plot_event_power,
    plot_power,
    plot_saving_breakdown,
    plot_slowdowns,
)
from flexhall.reports.bidding.formatting import (
    LOGGED_LATENESS_NOTE,
    TRACKING_MISS_LABEL,
    format_bid_period,
    format_impact,
    format_kw,
    format_market_terms,
    format_policy,
    format_run_period,
    format_saving,
    format_saving_condition,
    format_score,
    format_usd,
    has_power_limit,
)
from flexhall.reports.html import inline_svg, write_html_report
from flexhall.tables import TableSource
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import BID_REPORT, LIVE_RUN_REPORT, SIMULATION_REPORT
from flexhall.utils.outputs import validate_output

_FILTERS = {
    "kw": format_kw,
    "usd": format_usd,
    "impact": format_impact,
    "score": format_score,
    "period": format_bid_period,
    "run_period": format_run_period,
    "saving": format_saving,
    "saving_condition": format_saving_condition,
}
_MISSING_PRICE_CODES = {"missing_reserve_price", "missing_error_price"}
_PRICE_SOURCES = {  # by the code of a run's note
    "price_files": "the prices in the price files",
    "traced_prices": "the prices recorded in the trace",
    "bid_prices": "the prices that the bid was made for",
    "unknown_prices": "unknown prices",
}


def bid_report(
    path: PathLike,
    site: Site,
    bid: Bid,
    signal: Signal | TableSource | None = None,
    state: State | TableSource | None = None,
    *,
    threads: int | None = None,
) -> None:
    """Write the HTML report of a validated bid.

    The validation is run again to draw the figures, so the inputs must be those that made the bid.

    Args:
        path: Output file.
        site: The site that was passed to `flexhall.bid`.
        bid: A bid with a `check`.
        signal: The signal that was passed to `flexhall.bid`, if any.
        state: The cluster state that was passed to `flexhall.bid`, if any.
        threads: Number of simulation threads. By default, one per available CPU core.

    Raises:
        InputError: If `bid` has no `check`, or the inputs do not reproduce it.
    """
    validate_output(path, BID_REPORT)
    recorder = FigureDataRecorder(site)
    problem = rebuild_search_problem(site, bid, signal, state, threads)
    replay_holdout(problem, bid, recorder.record_chunk)
    surface = compute_cost_surface(problem, bid)
    if surface is not None and not _has_feasible_reserve(surface):
        surface = None  # the plot fades infeasible bids, so all of its area would be faded
    check = bid.check
    assert check is not None
    priced_site = problem.site
    write_html_report(
        path,
        BID_REPORT,
        "bid.html",
        _FILTERS,
        **_build_common_context(priced_site, bid, recorder),
        check=check,
        market_terms=format_market_terms(priced_site),
        logged_lateness_note=LOGGED_LATENESS_NOTE,
        is_feasible=True,
        is_live_run=False,
        saving_svg=inline_svg(plot_saving_breakdown(check)),
        surface_svg=None if surface is None else inline_svg(plot_cost_surface(bid, surface)),
    )


def write_run_report(
    path: PathLike,
    site: Site,
    bid: Bid,
    outcome: Outcome,
    recorder: FigureDataRecorder,
    *,
    is_live_run: bool = False,
) -> None:
    """Write a run's HTML report. `is_live_run` is true for the trace of a follower."""
    codes = [note.code for note in outcome.notes if isinstance(note, Diagnostic)]
    price_source = next((_PRICE_SOURCES[code] for code in codes if code in _PRICE_SOURCES), None)
    if price_source is None and _MISSING_PRICE_CODES.intersection(codes):
        site = resolve_pricing(site).site
    write_html_report(
        path,
        LIVE_RUN_REPORT if is_live_run else SIMULATION_REPORT,
        "run.html",
        _FILTERS,
        **_build_common_context(site, bid, recorder),
        outcome=outcome,
        market_terms=format_market_terms(site, price_source),
        is_feasible=outcome.feasible,
        is_live_run=is_live_run,
    )


def _has_feasible_reserve(surface: CostSurface) -> bool:
    return bool((surface.max_constraint_ratio[surface.reserve_kw > 0] <= 1).any())


def _build_common_context(site: Site, bid: Bid, recorder: FigureDataRecorder) -> dict[str, Any]:
    """Return the variables of bid_and_run_base.html that do not depend on the result."""
    return {
        "site": site,
        "bid": bid,
        "policy": format_policy(bid),
        "has_power_limit": has_power_limit(site, bid),
        "tracking_miss_label": TRACKING_MISS_LABEL,
        "max_miss_share": MAX_MISS_SHARE,
        "power_svg": inline_svg(_plot_run_power(site, bid, recorder)),
        "slowdown_svg": inline_svg(plot_slowdowns(site, recorder)),
    }


def _plot_run_power(site: Site, bid: Bid, recorder: FigureDataRecorder) -> str:
    if event := recorder.find_event():
        return plot_event_power(event)
    delivery = recorder.select_median_delivery(bid)
    plotted_bid = Bid(delivery.bid_power_kw, delivery.reserve_kw)
    show_target = bool(plotted_bid.reserve_kw) or has_power_limit(site, plotted_bid)
    return plot_power(delivery, show_target)
