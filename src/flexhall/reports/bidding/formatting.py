"""Formats and phrases shared by the bidding summaries and HTML reports."""

import math
from collections.abc import Sequence
from dataclasses import replace

from flexhall.bidding.bid_check import Check, Impact
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.outcome import Outcome
from flexhall.bidding.evaluation.tracking import TRACKING_BAND
from flexhall.bidding.markets import build_contract
from flexhall.bidding.search_space import compute_max_power_kw
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Site
from flexhall.reports.terminal import (
    format_duration,
    format_hours,
    format_percent,
    format_percent_with_interval,
)
from flexhall.utils.text import format_list

TRACKING_MISS_LABEL = f"Tracking error over {TRACKING_BAND} R"
LOGGED_LATENESS_NOTE = (
    "Late shares are compared with their limits as measured, so a bound may exceed its limit. A "
    "limit is raised for a job type that has late jobs even uncapped."
)


def has_power_limit(site: Site, bid: Bid) -> bool:
    """Return whether P is below the metered power of the whole cluster, so that it can bind."""
    return bid.power_kw < compute_max_power_kw(site)


def round_mean_bid(bid: Bid) -> Bid:
    """Round P and R for display, to the decimal place of P's fourth significant digit."""
    decimals = max(0, 3 - math.floor(math.log10(bid.power_kw)))
    return replace(
        bid, power_kw=round(bid.power_kw, decimals), reserve_kw=round(bid.reserve_kw, decimals)
    )


def format_kw(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".") + " kW"


def format_usd(value: float) -> str:
    sign = "-" if value <= -0.005 else ""  # an amount that rounds to zero has no sign
    return f"{sign}${abs(value):,.2f}"


def format_verdict(verdict: str, reasons: Sequence[str]) -> str:
    return f"{verdict}: {'; '.join(reasons)}" if reasons else verdict


def format_saving_condition(feasible: bool | None) -> str:
    """Return the qualifier that follows the saving of a run with this verdict."""
    return {True: "", False: ", if it were feasible", None: ", if it is feasible"}[feasible]


def format_run_period(outcome: Outcome) -> str:
    """State how long a run lasted, and which part of it was scored."""
    hours = format_hours(outcome.hours)
    warmup = format_hours(outcome.warmup_hours)
    if outcome.interval_hours is None:
        return f"{hours}, with {warmup} of warm-up" if outcome.warmup_hours else hours
    warmup_clause = f" after {warmup} of warm-up" if outcome.warmup_hours else ""
    interval = format_hours(outcome.interval_hours)
    return f"one interval of {interval}{warmup_clause}, in a run of {hours}"


def format_policy(bid: Bid) -> str:
    """Name the bid's policy, with the parameter that it uses."""
    if len(set(bid.weights.values())) > 1:
        weights = ", ".join(f"{name} {weight:.3g}" for name, weight in bid.weights.items())
        return f"{bid.policy}, with weights {weights}"
    if bid.theta or bid.policy == "deadline":
        return f"{bid.policy}, theta {bid.theta:g}"
    return bid.policy


def format_bid_period(bid: Bid) -> str:
    """Name the period of a bid from a state. Without a market block, it is the next hour."""
    if bid.start and bid.end:
        return f"for the block from {bid.start} to {bid.end}"
    return "for the next hour"


def format_saving(check: Check) -> str:
    return format_percent_with_interval(check.saving_share, *check.saving_share_interval)


def format_impact(impact: Impact) -> str:
    return (
        "Relative to the same jobs uncapped, the mean wait increases by "
        f"{format_duration(impact.added_wait_s)} and the mean run time by "
        f"{format_duration(impact.added_run_s)}, and {impact.node_hours_lost:z,.1f} node-hours "
        f"({format_percent(impact.lost_share)}) of throughput are lost."
    )


def format_score(score: float, idle_score: float | None) -> str:
    return f"{score:.3f} by PJM's formula (a site that does not respond scores {idle_score:.2f})"


def format_market_terms(site: Site, price_source: str | None = None) -> str:
    """Name the site's program and prices. A `price_source` replaces the site file's prices."""
    market = site.market
    prices = f"at {price_source}" if price_source else _format_site_prices(site)
    text = f"{market.program}, {prices}"
    if market.demand_usd_per_kw_month:
        text += (
            f", plus a demand charge of {format_usd(market.demand_usd_per_kw_month)} per kW-month"
        )
    return text


def _format_site_prices(site: Site) -> str:
    rates = build_contract(site, build_workload(site)).rates
    prices = {"energy": rates.energy, "reserve": rates.reserve, "performance": rates.performance}
    if site.market.program == "flat":
        prices["tracking error"] = rates.error
    phrases = [f"{name} at {format_usd(float(price))}" for name, price in prices.items() if price]
    return f"with {format_list(phrases)} per MWh" if phrases else "with all prices at zero"
