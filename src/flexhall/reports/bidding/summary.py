"""Terminal summaries of a bid and of a simulation."""

from flexhall.bidding.bid_check import Check
from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.outcome import Outcome
from flexhall.bidding.evaluation.tracking import MAX_MISS_SHARE
from flexhall.config import Site
from flexhall.reports.bidding.formatting import (
    LOGGED_LATENESS_NOTE,
    TRACKING_MISS_LABEL,
    format_bid_period,
    format_impact,
    format_kw,
    format_policy,
    format_run_period,
    format_saving,
    format_saving_condition,
    format_score,
    format_usd,
    format_verdict,
    has_power_limit,
)
from flexhall.reports.terminal import format_hours, format_percent, format_summary, format_table
from flexhall.utils.text import format_count


def format_bid_summary(site: Site, bid: Bid) -> str:
    """Summarize a validated bid."""
    check = bid.check
    assert check is not None
    fields = {
        "Offer": _format_validated_offer(site, bid, check),
        "Policy": format_policy(bid),
        "Search method": str(bid.method),
        "Cost": _format_hourly_cost(check.cost_usd_per_hour, check.baseline_usd_per_hour),
        "Saving": _format_saving_breakdown(check),
        "Holdout validation": _format_holdout_size(check),
        "Binding constraint": check.binds,
    }
    if check.score is not None:
        fields["Performance score"] = format_score(check.score, check.idle_score)
    notes = check.notes
    if check.impact:
        fields["Job impact"] = format_impact(check.impact)
        notes = [LOGGED_LATENESS_NOTE, *notes]
    return format_summary(f"Bid for {site.name}", fields, _format_holdout_table(check), notes)


def format_outcome_summary(site: Site, bid: Bid, outcome: Outcome) -> str:
    """Summarize a simulated or settled run."""
    fields = {
        "Verdict": format_verdict(outcome.verdict, outcome.reasons),
        "Bid": _format_offer(site, bid),
        "Policy": format_policy(bid),
        **_format_money_fields(outcome),
        "Work": _format_completed_work(outcome),
    }
    if outcome.score is not None:
        fields["Performance score"] = format_score(outcome.score, outcome.idle_score)

    rows = {}
    if bid.reserve_kw:
        rows[TRACKING_MISS_LABEL] = _format_shares(outcome.tracking_miss_share, MAX_MISS_SHARE)
    for name in site.type_names:
        rows[f"{name} late"] = _format_shares(outcome.late_share[name], outcome.late_limit[name])
    title = f"{site.name} for {format_run_period(outcome)}"
    return format_summary(title, fields, format_table(["measured", "limit"], rows), outcome.notes)


def _format_money_fields(outcome: Outcome) -> dict[str, str]:
    cost_usd = outcome.cost_usd_per_hour
    baseline_usd = outcome.baseline_usd_per_hour
    if cost_usd is None or baseline_usd is None or outcome.saving_share is None:
        return {"Cost": "unknown, since the trace lacks prices"}
    return {
        "Cost": _format_hourly_cost(cost_usd, baseline_usd),
        "Saving": format_percent(outcome.saving_share) + format_saving_condition(outcome.feasible),
    }


def _format_offer(site: Site, bid: Bid) -> str:
    if bid.reserve_kw:
        return f"P = {format_kw(bid.power_kw)}, R = {format_kw(bid.reserve_kw)}"
    if has_power_limit(site, bid):
        return f"no reserve, and a power limit of P = {format_kw(bid.power_kw)}"
    return "no reserve and no power limit"


def _format_validated_offer(site: Site, bid: Bid, check: Check) -> str:
    if check.event_hours:
        if not has_power_limit(site, bid):
            return "no curtailment and no power limit"
        return (
            f"limit power to {format_kw(bid.power_kw)} for {format_hours(check.event_hours)}, a "
            f"mean curtailment of {check.cut_kw:,.1f} kW below the baseline"
            + (f", {format_bid_period(bid)}" if bid.start else "")
        )
    if check.from_state:
        return f"{_format_offer(site, bid)}, {format_bid_period(bid)}"
    return _format_offer(site, bid)


def _format_hourly_cost(cost_usd: float, baseline_usd: float) -> str:
    return f"{format_usd(cost_usd)} per hour, against a baseline of {format_usd(baseline_usd)}"


def _format_saving_breakdown(check: Check) -> str:
    period = " during the event" if check.event_hours else ""
    revenue_source = "event revenue" if check.event_hours else "reserve"
    return (
        f"{format_saving(check)}{period}: "
        f"{format_percent(check.capping_saving_share)} from capping, "
        f"{format_percent(check.reserve_saving_share)} from {revenue_source}"
    )


def _format_holdout_size(check: Check) -> str:
    if check.event_hours:
        event_count = round(check.simulated_hours / check.event_hours)
        return f"{format_count(event_count, 'event')}, with arrivals that the search did not use"
    runs = " in independent runs from the state" if check.from_state else ""
    return (
        f"{format_hours(check.simulated_hours)} simulated{runs}, with arrivals and "
        f"{format_hours(check.signal_hours)} of signal that the search did not use"
    )


def _format_completed_work(outcome: Outcome) -> str:
    if outcome.impact:
        return format_impact(outcome.impact)
    share = format_percent(outcome.work_done_share)
    period = "the second half" if outcome.interval_hours is None else "the interval"
    return f"{share} of the work that arrived in {period} was completed"


def _format_holdout_table(check: Check) -> list[str]:
    estimates = {f"{name} late": estimate for name, estimate in check.late_share.items()}
    if check.tracking_miss_share:
        estimates = {TRACKING_MISS_LABEL: check.tracking_miss_share, **estimates}
    rows = {
        label: _format_shares(estimate.value, estimate.bound, estimate.limit)
        for label, estimate in estimates.items()
    }
    # For logged jobs, which have an impact, the column mixes two statistics: the tracking bound is
    # the 95th percentile over the runs, and the late bounds are 99% Wilson score bounds.
    bound_title = "bound" if check.impact else "99% bound"
    return format_table(["measured", bound_title, "limit"], rows)


def _format_shares(*shares: float) -> list[str]:
    return [format_percent(share) for share in shares]
