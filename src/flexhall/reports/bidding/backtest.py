"""Terminal summary and HTML report of a backtest."""

from flexhall.bidding.backtest.results import Backtest, BlockSettlement, StrategyResult
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.config import Site
from flexhall.reports.bidding.formatting import (
    TRACKING_MISS_LABEL,
    format_impact,
    format_kw,
    format_saving_condition,
    format_score,
    format_usd,
    format_verdict,
)
from flexhall.reports.terminal import format_hours, format_percent, format_summary, format_table
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import BACKTEST_REPORT
from flexhall.utils.text import format_count

_WORST_BLOCK_COUNT = 5
_NET_COST_LABEL = "Net cost"
_SAVING_LABEL = "Saving"
_FEASIBLE_CELLS = {True: "yes", False: "no", None: "no verdict"}


def format_backtest_summary(site: Site, backtest: Backtest) -> str:
    reserve_block_count = sum(block.reserve_kw > 0 for block in backtest.blocks)
    fields = {
        "Verdict": format_verdict(backtest.verdict, backtest.reasons),
        "Saving": (
            f"{format_usd(backtest.saving_usd)} ({format_percent(backtest.saving_share)}) "
            f"against a baseline of {format_usd(backtest.baseline_usd)}"
            f"{format_saving_condition(backtest.feasible)}"
        ),
        "Bids": (
            f"{format_count(len(backtest.blocks), 'block')}, {reserve_block_count:,} with reserve; "
            f"mean power {backtest.mean_power_kw:,.1f} kW, "
            f"mean reserve {backtest.mean_reserve_kw:,.1f} kW"
        ),
    }
    if backtest.score is not None:
        fields["Performance score"] = format_score(backtest.score, backtest.idle_score)
    if backtest.impact:
        fields["Job impact"] = format_impact(backtest.impact)
    strategies = _get_results_by_strategy(backtest)
    table = format_table(list(strategies), _build_comparison_rows(list(strategies.values())))
    title = f"Backtest of {site.name} under {backtest.program}, for {format_hours(backtest.hours)}"
    return format_summary(title, fields, table, backtest.notes)


def backtest_report(path: PathLike, site: Site, backtest: Backtest) -> None:
    """Write the HTML report of a backtest.

    Args:
        path: Output file.
        site: The site that was backtested.
        backtest: Result of `flexhall.backtest`.

    Raises:
        InputError: If the file cannot be written.
    """
    # The terminal summary needs neither Matplotlib nor Jinja.
    from flexhall.reports.bidding.backtest_figure import plot_backtest_blocks
    from flexhall.reports.html import inline_svg, write_html_report

    strategies = _get_results_by_strategy(backtest)
    filters = {
        "kw": format_kw,
        "usd": format_usd,
        "impact": format_impact,
        "block_start": _format_block_start,
        "saving_condition": format_saving_condition,
    }
    write_html_report(
        path,
        BACKTEST_REPORT,
        "backtest.html",
        filters,
        site=site,
        backtest=backtest,
        strategy_names=list(strategies),
        comparison_rows=_build_comparison_rows(list(strategies.values())),
        total_labels=(_NET_COST_LABEL, _SAVING_LABEL),
        worst_blocks=_select_worst_blocks(backtest.blocks),
        max_miss_share=MAX_MISS_SHARE,
        blocks_svg=inline_svg(plot_backtest_blocks(backtest)),
    )


def _get_results_by_strategy(backtest: Backtest) -> dict[str, StrategyResult]:
    return {"these bids": backtest, **backtest.comparisons}


def _build_comparison_rows(results: list[StrategyResult]) -> dict[str, list[str]]:
    """Return cost components and constraints, with one cell per strategy and no empty rows."""
    amounts_usd = {
        "Energy cost": [result.energy_usd for result in results],
        "Tracking error charge": [result.error_usd for result in results],
        "Demand charge": [result.demand_usd for result in results],
        "Unfinished work": [result.unfinished_usd for result in results],
        "Program revenue": [result.reserve_usd for result in results],
        _NET_COST_LABEL: [result.cost_usd for result in results],
    }
    rows = {
        label: [format_usd(amount) for amount in amounts]
        for label, amounts in amounts_usd.items()
        if any(amounts)
    }
    rows |= {
        _SAVING_LABEL: [format_percent(result.saving_share) for result in results],
        "Performance score": [
            "" if result.score is None else f"{result.score:.3f}" for result in results
        ],
        TRACKING_MISS_LABEL: [
            format_percent(result.tracking_miss_share) if result.mean_reserve_kw else ""
            for result in results
        ],
        "Highest late share": [
            format_percent(max(result.late_share.values())) for result in results
        ],
        "Jobs killed": [f"{result.jobs_killed:,}" for result in results],
        "Feasible": [_FEASIBLE_CELLS[result.feasible] for result in results],
    }
    return {label: cells for label, cells in rows.items() if any(cells)}


def _select_worst_blocks(blocks: list[BlockSettlement]) -> dict[str, list[BlockSettlement]]:
    """Return the worst blocks by each criterion that applies, keyed by a table heading."""
    scored_blocks = [block for block in blocks if block.score is not None]
    late_blocks = [block for block in blocks if block.late_jobs]
    rankings = {
        "Lowest saving": sorted(blocks, key=lambda block: block.baseline_usd - block.cost_usd),
        "Lowest score": sorted(scored_blocks, key=lambda block: block.score or 0),
        "Most late jobs": sorted(late_blocks, key=lambda block: -block.late_jobs),
    }
    return {
        heading: ranking[:_WORST_BLOCK_COUNT] for heading, ranking in rankings.items() if ranking
    }


def _format_block_start(block: BlockSettlement) -> str:
    if not block.start:
        return f"{block.time_s / 3600:,.1f} h"
    return block.start[: len("YYYY-MM-DDTHH:MM")].replace("T", " ")
