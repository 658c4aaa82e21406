"""What `simulate` runs for a bid: the bid throughout, or one interval between two other bids."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.windows import EvaluationWindow, SingleInterval, WholeRun
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.simulation.chunks import MAX_RUN_HOURS, count_ticks
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation
from flexhall.bidding.simulation.job_sources import JobSource
from flexhall.bidding.simulation.run_layout import IntervalLayout, RunLayout
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.state import State
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError

_DEFAULT_WARMUP_HOURS = 1
_MAX_DEFAULT_WARMUP_HOURS = 48


@dataclass(frozen=True)
class RunPlan:
    """Hold a steady bid for the whole run, or a curtailment bid for one event."""

    layout: RunLayout
    ticks_under_bid: range
    has_state: bool

    def select_bid(self, bid: Bid, tick: int) -> Bid:
        """Return the bid in force at `tick`. The time from a state to the bid runs uncapped."""
        if tick in self.ticks_under_bid:
            return bid
        if self.has_state and tick < self.ticks_under_bid.start:
            return UNCAPPED_BID
        return bid.then or UNCAPPED_BID

    def build_window(self, simulate_warmup: Callable[[], Simulation]) -> EvaluationWindow:
        """Return the scored part of the run, calling `simulate_warmup` only if it is needed."""
        return WholeRun()

    def collect_notes(self, bid: Bid) -> list[Diagnostic]:
        return []


@dataclass(frozen=True)
class IntervalPlan(RunPlan):
    """Run a bid for its interval, and continue until the interval's late jobs are known."""

    job_source: JobSource
    min_run_hours: float

    def build_window(self, simulate_warmup: Callable[[], Simulation]) -> SingleInterval:
        return SingleInterval(
            end_s=self.layout.bid_ticks.stop * self.layout.period_s,
            min_run_hours=self.min_run_hours,
            unavoidably_late_jobs=self.job_source.count_excluded_jobs(simulate_warmup),
        )

    def collect_notes(self, bid: Bid) -> list[Diagnostic]:
        if self.has_state or bid.then is None:
            return []
        message = (
            "The bid was made from a cluster state, and this run started from the queue that its "
            "warm-up left. Pass --state to run the bid from that state."
        )
        return [Diagnostic("interval_without_state", message)]


def plan_run(
    bid: Bid,
    job_source: JobSource,
    signal: Signal,
    state: State | None,
    hours: float | None,
    warmup_hours: float | None,
) -> RunPlan:
    """Plan the run that `bid` was validated for. `hours` and `warmup_hours` override its length."""
    product = resolve_product(job_source.site.market)
    interval_hours = product.get_interval_hours(bid)
    lookahead = job_source.compute_lookahead(state or State())
    if interval_hours is None and (hours, warmup_hours) == (1, 0) and not lookahead.min_hours:
        interval_hours = 1  # one hour of logged jobs has the limits of a bid from a state
    if warmup_hours is None:
        warmup_hours = _select_warmup_hours(bid, job_source, state, interval_hours)
        run_hours = hours
        if hours is None and interval_hours is None:
            run_hours = job_source.get_default_hours(signal.hours, warmup_hours)
        bid_hours = math.inf if run_hours is None else run_hours - warmup_hours
        if bid_hours <= 0 or bid_hours < (interval_hours or 0):
            warmup_hours = 0  # the run has no time for the default warm-up

    if interval_hours is None:
        if hours is None:
            hours = job_source.get_default_hours(signal.hours, warmup_hours)
        tick_counts = _count_run_ticks(signal.period_s, hours, warmup_hours)
        layout = RunLayout.split_run(signal.period_s, *tick_counts, product.max_delivery_hours)
        return RunPlan(layout, product.select_ticks_under_bid(layout.bid_ticks), state is not None)

    if hours is None:
        hours = warmup_hours + interval_hours + lookahead.default_hours
    tick_counts = _count_run_ticks(signal.period_s, hours, warmup_hours)
    layout = IntervalLayout.split_interval_run(signal.period_s, *tick_counts, interval_hours)
    min_run_hours = warmup_hours + interval_hours + lookahead.min_hours
    return IntervalPlan(layout, layout.bid_ticks, state is not None, job_source, min_run_hours)


def _select_warmup_hours(
    bid: Bid, job_source: JobSource, state: State | None, interval_hours: float | None
) -> float:
    if state is not None and bid.interval_hours:
        return bid.lead_hours
    if interval_hours:
        return min(job_source.workload.warmup_hours, _MAX_DEFAULT_WARMUP_HOURS)
    return _DEFAULT_WARMUP_HOURS


def _count_run_ticks(period_s: float, hours: float, warmup_hours: float) -> tuple[int, int]:
    """Return the number of ticks in the run and in its warm-up."""
    if not 0 < hours <= MAX_RUN_HOURS:
        raise InputError(f"hours must be in (0, {MAX_RUN_HOURS:,}], got {hours:g}")
    tick_count = count_ticks(hours, period_s)
    if not 0 <= warmup_hours < hours or count_ticks(warmup_hours, period_s) >= tick_count:
        raise InputError(
            f"warmup_hours must be at least 0 and less than the run's {hours:.4g} h, got "
            f"{warmup_hours:g}; decrease warmup_hours or increase hours"
        )
    return tick_count, count_ticks(warmup_hours, period_s)
