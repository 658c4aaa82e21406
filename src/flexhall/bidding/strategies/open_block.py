"""The first block on the market calendar that still accepts a bid."""

import math
from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.search.scenarios import BidInterval, CommittedBid
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.strategies.provenance import attach_state_time, prepend_notes
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.utils.datetimes import HOUR_S, format_local_time


@dataclass(frozen=True)
class OpenBlock:
    """The first block whose gate is open at `now_s`. Times are Unix seconds."""

    now_s: float
    gate_closure_s: float
    start_s: float
    end_s: float
    delivery_s: float  # the block's length, or that of an event which starts in the block
    timezone: str

    def build_interval(self) -> BidInterval:
        return build_block_interval(self.start_s - self.now_s, self.delivery_s)

    def attach_times(self, bid: Bid) -> Bid:
        """Return a bid from a state with the block's times, and with a note that states them."""
        now, gate_closure, start, end = (
            format_local_time(time_s, self.timezone)
            for time_s in (self.now_s, self.gate_closure_s, self.start_s, self.end_s)
        )
        lead_minutes = (self.start_s - self.now_s) / 60
        message = (
            f"This is the first block that is open at {now} (--now). Its gate closes at "
            f"{gate_closure}. The {lead_minutes:,.0f} minutes before the block were simulated "
            "uncapped."
        )
        note = Diagnostic("first_open_block", message, now=now, gate_closure=gate_closure)
        bid = prepend_notes(attach_state_time(bid, now), [note])
        return replace(bid, start=start, end=end)


def build_block_interval(lead_s: float, delivery_s: float) -> BidInterval:
    """Return an interval of `delivery_s` that follows an uncapped run of `lead_s`."""
    return BidInterval(delivery_s / HOUR_S, (CommittedBid(UNCAPPED_BID, lead_s / HOUR_S),))


def find_open_block(site: Site, now_s: float) -> OpenBlock:
    """Return the first open block, with `now_s` rounded down to the second that a bid reports."""
    now_s = math.floor(now_s)
    product = resolve_product(site.market)
    calendar = product.build_offer_calendar(site.timezone)
    start_s = calendar.get_open_block_start_s(now_s)
    end_s = calendar.get_block_end_s(start_s)
    return OpenBlock(
        now_s=now_s,
        gate_closure_s=calendar.get_gate_closure_s(start_s),
        start_s=start_s,
        end_s=end_s,
        delivery_s=product.get_delivery_s(end_s - start_s),
        timezone=site.timezone,
    )
