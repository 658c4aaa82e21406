"""The service's bidding loop: a validated bid before each gate closes, and a file for each bid."""

import datetime as dt
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from flexhall.adapters.command import run_command
from flexhall.bidding.bids import Bid, load_bid
from flexhall.bidding.markets.calendar import MarketCalendar
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.readers.market_timezone import resolve_market_timezone
from flexhall.bidding.readers.prices import resolve_prices
from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.readers.state import read_state
from flexhall.bidding.search.scenarios import CommittedBid
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.strategies.api import BidRequest, build_search_settings, create_next_bid
from flexhall.bidding.strategies.block_bidder import MIN_HISTORY_HOURS, BlockBidder, DecisionInputs
from flexhall.bidding.strategies.methods import DEFAULT_METHOD
from flexhall.bidding.strategies.provenance import attach_state_time, prepend_notes
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import build_workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import FlexhallError, InfeasibleError
from flexhall.facility_meter import at_meter
from flexhall.utils.datetimes import format_local_time
from flexhall.utils.output_kinds import BID_FILE
from flexhall.utils.outputs import validate_output
from flexhall.utils.temporary_directories import open_temporary_directory

logger = logging.getLogger(__name__)

CURRENT_BID_FILE_NAME = "current.json"
_RETRY_DELAY_S = 30
_STATE_COMMAND_TIMEOUT_S = 60
_MAX_RESTORED_BIDS = 600
# With less past signal, synthetic padding is the larger part of a block's validation.
MIN_REAL_SIGNAL_HOURS = MIN_HISTORY_HOURS / 2


@dataclass(frozen=True)
class _BidFailure:
    block_start_s: float
    message: str


class BiddingTask:
    """Bid for each block, and save each bid to a file from which a restart restores it.

    Attributes:
        latest_bid: The last bid that was published.
        current_bid: The bid in force.
    """

    def __init__(
        self, site: Site, publish: Callable[[Bid], None], clock: Callable[[], float] = time.time
    ) -> None:
        self._configured_site = site
        self._publish = publish
        self._clock = clock
        self._product = resolve_product(site.market)
        self._settings = build_search_settings(DEFAULT_METHOD.name, policy=None, threads=None)
        self.bid_directory = Path(site.serve.bids or "bids")
        validate_output(self.bid_directory / CURRENT_BID_FILE_NAME, BID_FILE)
        self._bids_by_start_s = self._load_unexpired_bids()
        offers = [bid for bid in self._bids_by_start_s.values() if bid.checked]
        self.latest_bid = offers[-1] if offers else None
        self.current_bid: Bid | None = None
        self._last_finalized_start_s: float | None = None
        self._next_attempt_s = 0.0
        self._last_failure: _BidFailure | None = None
        self._signal_by_mtime_ns: dict[int, Signal] = {}  # at most one entry

    # These are computed on first use, so that the service can start before its price files exist.

    @cached_property
    def _site(self) -> Site:
        site = self._configured_site
        return resolve_market_timezone(site, site.serve.prices or None).site

    @cached_property
    def _calendar(self) -> MarketCalendar:
        return self._product.build_offer_calendar(self._site.timezone)

    @cached_property
    def _bidder(self) -> BlockBidder:
        return BlockBidder(self._site, build_workload(self._site), self._calendar, self._settings)

    def load_signal(self) -> Signal:
        """Return the past signal, which is read again only when its file changes."""
        path = self._configured_site.serve.signal
        modified_ns = Path(path).stat().st_mtime_ns if path and Path(path).exists() else 0
        signal = self._signal_by_mtime_ns.get(modified_ns)
        if signal is None:
            signal = resolve_signal(self._configured_site, path, seed=0)
            self._signal_by_mtime_ns = {modified_ns: signal}
        return signal

    def describe_missing_signal(self) -> Diagnostic | None:
        """Return why the service's bids offer no reserve, if no signal file is configured."""
        if self._configured_site.serve.signal or not self._product.follows_signal:
            return None
        message = (
            "No reserve is offered, because there is no real regulation signal to validate it on. "
            "Set signal under [serve] to a file of your grid's past signal."
        )
        return Diagnostic("missing_signal", message)

    def get_signal_problem(self) -> Diagnostic | None:
        """Return why the last loaded signal allows no reserve in a bid, or None if it does."""
        signal = next(iter(self._signal_by_mtime_ns.values()), None)
        return None if signal is None else self._describe_signal_problem(signal)

    def submit_due_bid(self) -> None:
        """Bid shortly before the next gate closes, or at once if there is no bid yet."""
        now_s = self._clock()
        start_s = self._calendar.get_open_block_start_s(now_s)
        gate_s = self._calendar.get_gate_closure_s(start_s)
        is_near_gate = now_s >= self._calendar.get_decision_time_s(start_s)
        is_due = self.latest_bid is None or (
            is_near_gate and start_s != self._last_finalized_start_s
        )
        if not is_due or now_s < self._next_attempt_s:
            return
        try:
            bid = self._create_bid(now_s, start_s)
        except FlexhallError as error:
            self._next_attempt_s = now_s + _RETRY_DELAY_S
            self._last_failure = _BidFailure(start_s, str(error))
            if isinstance(error, InfeasibleError) and self._clock() <= gate_s:
                self._schedule_fallback_bid(start_s, now_s)
            raise
        if self._clock() > gate_s:
            self._last_failure = _BidFailure(start_s, "the search ended after gate closure")
            return
        if is_near_gate:
            self._last_finalized_start_s = start_s
        self._store_bid(bid, now_s)
        self._publish_bid(bid)

    def get_missed_bid_reason(self) -> Diagnostic | None:
        """Return why the last search failed, if its block has no offer and has not yet ended."""
        failure = self._last_failure
        if failure is None or self._has_validated_bid(failure.block_start_s):
            return None
        if self._calendar.get_block_end_s(failure.block_start_s) < self._clock():
            return None
        start = self._convert_to_local(failure.block_start_s)
        message = f"There is no bid for the block at {start:%H:%M}: {failure.message}"
        return Diagnostic("missed_bid", message, start_s=failure.block_start_s)

    def activate_current_bid(self) -> None:
        """Set `current_bid` to the current block's bid, and save it for `follow` to read."""
        bid = self._product.get_scheduled_bid(self._find_covering_bid(self._clock()))
        if bid is not None and bid is not self.current_bid:
            bid.save(self.bid_directory / CURRENT_BID_FILE_NAME)
        self.current_bid = bid

    def _publish_bid(self, bid: Bid) -> None:
        self.latest_bid = bid
        self._publish(bid)

    def _has_validated_bid(self, start_s: float) -> bool:
        """Return whether the block has a validated bid, as opposed to the fallback or no bid."""
        return start_s in self._bids_by_start_s and self._bids_by_start_s[start_s].check is not None

    def _schedule_fallback_bid(self, start_s: float, now_s: float) -> None:
        """Schedule the fallback bid for the block, and publish it if it replaces an offer."""
        had_offer = self._has_validated_bid(start_s)
        fallback_bid = self._bidder.create_fallback_bid(at_meter(self._site))
        fallback_bid = self._copy_with_block_times(fallback_bid, start_s)
        self._store_bid(fallback_bid, now_s)
        if had_offer:
            self._publish_bid(fallback_bid)

    def _create_bid(self, now_s: float, start_s: float) -> Bid:
        site = at_meter(self._site)
        price_files = site.serve.prices or None
        signal = self.load_signal()
        signal_problem = self._describe_signal_problem(signal)
        if site.serve.state_command:
            inputs = DecisionInputs(
                site=site,
                start_s=start_s,
                state=self._query_cluster_state(site.serve.state_command),
                committed_bids=self._list_committed_bids(now_s, start_s),
                signal_history=signal.values if site.serve.signal else np.zeros(0),
                signal_period_s=signal.period_s,
                signal_source=signal.source,
                prices=resolve_prices(site, price_files),
                price_start_s=start_s,
                job_log=resolve_job_log(site, None),
                allows_reserve=signal_problem is None,
            )
            state_time = format_local_time(math.floor(now_s), site.timezone)
            bid = attach_state_time(self._bidder.create_bid(inputs), state_time)
        else:  # without the cluster's state, use a steady-state bid at the block's prices
            request = BidRequest(site, signal, allows_reserve=signal_problem is None)
            bid = create_next_bid(request, self._settings, price_files, now_s)
        bid = prepend_notes(bid, [signal_problem] if signal_problem else [])
        return self._copy_with_block_times(bid, start_s)

    def _describe_signal_problem(self, signal: Signal) -> Diagnostic | None:
        if missing_signal := self.describe_missing_signal():
            return missing_signal
        # Only the search from a state pads a short signal, so only it needs a minimum length.
        is_padded = self._configured_site.serve.state_command and self._product.follows_signal
        if not is_padded or signal.hours >= MIN_REAL_SIGNAL_HOURS:
            return None
        message = (
            f"No reserve is offered, because {signal.source} has only {signal.hours:.3g} h of "
            f"signal to validate it on. Set signal under [serve] to a file of at least "
            f"{MIN_REAL_SIGNAL_HOURS:g} h."
        )
        return Diagnostic("short_signal", message, signal_hours=signal.hours)

    def _copy_with_block_times(self, bid: Bid, start_s: float) -> Bid:
        end_s = self._calendar.get_block_end_s(start_s)
        return replace(
            bid,
            start=self._convert_to_local(start_s).isoformat(),
            end=self._convert_to_local(end_s).isoformat(),
        )

    def _query_cluster_state(self, state_command: list[str]) -> State:
        output = run_command(state_command, _STATE_COMMAND_TIMEOUT_S)
        with open_temporary_directory() as directory:
            path = Path(directory, "queue")
            path.write_text(output, encoding="utf-8")
            return read_state(path, self._site)

    def _list_committed_bids(self, now_s: float, start_s: float) -> tuple[CommittedBid, ...]:
        committed_bids = []
        time_s = now_s
        while time_s < start_s:
            end_s = self._calendar.get_block_end_s(time_s)
            bid = self._product.get_scheduled_bid(self._find_covering_bid(time_s)) or UNCAPPED_BID
            committed_bids.append(CommittedBid(bid, (end_s - time_s) / 3600))
            time_s = end_s
        return tuple(committed_bids)

    def _find_covering_bid(self, time_s: float) -> Bid | None:
        for bid in self._bids_by_start_s.values():
            start_s, end_s = bid.span_s
            if start_s <= time_s < end_s:
                return bid
        return None

    def _store_bid(self, bid: Bid, now_s: float) -> None:
        start_s, _ = bid.span_s
        start = dt.datetime.fromtimestamp(start_s, dt.UTC)
        bid.save(self.bid_directory / f"{start:%Y%m%dT%H%MZ}.json")
        unexpired = {
            key: stored
            for key, stored in self._bids_by_start_s.items()
            if _get_end_s(stored) > now_s
        }
        # Replace the dictionary instead of mutating it, since another thread reads it.
        self._bids_by_start_s = unexpired | {start_s: bid}

    def _load_unexpired_bids(self) -> dict[float, Bid]:
        bids = {}
        for path in sorted(self.bid_directory.glob("2*Z.json"))[-_MAX_RESTORED_BIDS:]:
            try:
                bid = load_bid(path)
            except FlexhallError as error:
                logger.warning("Ignoring a stored bid: %s", error)
                continue
            start_s, end_s = bid.span_s
            if end_s > self._clock():
                bids[start_s] = bid
        return bids

    def _convert_to_local(self, time_s: float) -> dt.datetime:
        return dt.datetime.fromtimestamp(time_s, ZoneInfo(self._site.timezone))


def _get_end_s(bid: Bid) -> float:
    _, end_s = bid.span_s
    return end_s
