"""The products that a program buys: regulation in every block, or curtailment during an event."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.calendar import (
    DailyEventCalendar,
    MarketCalendar,
    UniformCalendar,
)
from flexhall.bidding.markets.settlement import resolve_rules
from flexhall.config import Market, MarketRules
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.datetimes import HOUR_S


@dataclass(frozen=True)
class Product(ABC):
    """What a site sells under a program's `rules`, and when."""

    rules: MarketRules
    follows_signal: ClassVar[bool]  # whether the offer is reserve that tracks a regulation signal

    @property
    def block_hours(self) -> float:
        """The time that one bid covers."""
        return self.rules.block_minutes / 60

    @property
    @abstractmethod
    def max_delivery_hours(self) -> float:
        """How long a simulation holds one bid after the warm-up."""

    @abstractmethod
    def get_interval_hours(self, bid: Bid) -> float | None:
        """Return the only time that a simulation of `bid` scores, or None for the whole run."""

    @abstractmethod
    def select_ticks_under_bid(self, bid_ticks: range) -> range:
        """Return the ticks that run under the bid: `bid_ticks`, and possibly the warm-up."""

    @abstractmethod
    def build_settlement_calendar(self, timezone: str) -> MarketCalendar:
        """Return the blocks that a backtest bids for and settles."""

    def build_offer_calendar(self, timezone: str) -> MarketCalendar:
        """Return the blocks for which the service renews its bid."""
        return self.build_settlement_calendar(timezone)

    @abstractmethod
    def get_scheduled_bid(self, offer: Bid | None) -> Bid | None:
        """Return the bid that takes effect automatically when the block of `offer` starts."""

    @abstractmethod
    def get_delivery_s(self, block_s: float) -> float:
        """Return how long the site delivers an offer for a block of `block_s`."""

    @abstractmethod
    def describe_missing_price(self) -> Diagnostic:
        """Return a note that names the file or key that would price this product."""

    @abstractmethod
    def get_default_run_hours(self, signal_hours: float, min_run_hours: float) -> float:
        """Return the default length of a simulation. A verdict needs `min_run_hours`."""

    @abstractmethod
    def describe_run(self, revenue_usd: float) -> list[Diagnostic]:
        """Return notes on how a simulation held its bid."""

    @abstractmethod
    def filter_signal_notes(self, notes: Sequence[str]) -> Sequence[str]:
        """Return the notes on a regulation signal that apply to this product."""

    @abstractmethod
    def validate_market_prices(self, price_types: Collection[str], source: str) -> None:
        """Raise `InputError` if a market's export holds a price that this product does not earn."""


class RegulationProduct(Product):
    """Reserve that follows the regulation signal, block after block."""

    follows_signal = True

    @property
    def max_delivery_hours(self) -> float:
        return math.inf

    def get_interval_hours(self, bid: Bid) -> float | None:
        return bid.interval_hours

    def select_ticks_under_bid(self, bid_ticks: range) -> range:
        """Include the warm-up, so that the queue reaches its steady state under the bid."""
        return range(bid_ticks.stop)

    def build_settlement_calendar(self, timezone: str) -> MarketCalendar:
        return UniformCalendar(
            timezone, 60 * self.rules.gate_minutes, block_s=60 * self.rules.block_minutes
        )

    def get_scheduled_bid(self, offer: Bid | None) -> Bid | None:
        return offer

    def get_delivery_s(self, block_s: float) -> float:
        return block_s

    def describe_missing_price(self) -> Diagnostic:
        message = (
            "Reserve has no price, so it is not offered and earns nothing. To price it, add a file "
            "of regulation prices (--prices, or prices under [serve]), or set reserve_usd_per_mwh "
            "under [market]."
        )
        return Diagnostic("missing_reserve_price", message)

    def get_default_run_hours(self, signal_hours: float, min_run_hours: float) -> float:
        return signal_hours

    def describe_run(self, revenue_usd: float) -> list[Diagnostic]:
        return []

    def filter_signal_notes(self, notes: Sequence[str]) -> Sequence[str]:
        return notes

    def validate_market_prices(self, price_types: Collection[str], source: str) -> None:
        """Accept every price type."""


@dataclass(frozen=True)
class CurtailmentProduct(Product):
    """A power cap during an event, which the grid may call at any time."""

    event_start_hour: float  # local hour at which a backtest starts each day's event
    follows_signal = False

    @property
    def max_delivery_hours(self) -> float:
        return self.block_hours

    def get_interval_hours(self, bid: Bid) -> None:
        """Return None, since the cost of an event includes the recovery after it."""

    def select_ticks_under_bid(self, bid_ticks: range) -> range:
        return bid_ticks

    def build_settlement_calendar(self, timezone: str) -> MarketCalendar:
        return DailyEventCalendar(
            timezone,
            60 * self.rules.gate_minutes,
            event_start_s=HOUR_S * self.event_start_hour,
            event_duration_s=60 * self.rules.block_minutes,
        )

    def build_offer_calendar(self, timezone: str) -> MarketCalendar:
        return UniformCalendar(timezone, 60 * self.rules.gate_minutes, block_s=HOUR_S)

    def get_scheduled_bid(self, offer: Bid | None) -> None:
        """Return None, since the operator applies the cap when an event is called."""

    def get_delivery_s(self, block_s: float) -> float:
        """Return the length of an event, which may start at any time in the block."""
        return HOUR_S * self.block_hours

    def describe_missing_price(self) -> Diagnostic:
        message = (
            "Curtailment has no price, so it is not offered and earns nothing. To price it, set "
            "reserve_usd_per_mwh under [market]."
        )
        return Diagnostic("missing_reserve_price", message)

    def get_default_run_hours(self, signal_hours: float, min_run_hours: float) -> float:
        return max(signal_hours, min_run_hours)

    def describe_run(self, revenue_usd: float) -> list[Diagnostic]:
        message = (
            "One event followed the warm-up. Late shares are of the jobs that arrived during it. "
            f"It paid ${revenue_usd:,.2f}, which is spread over the run's hours."
        )
        return [Diagnostic("single_event_run", message, revenue_usd=revenue_usd)]

    def filter_signal_notes(self, notes: Sequence[str]) -> Sequence[str]:
        """Return none, since an event follows no signal."""
        return ()

    def validate_market_prices(self, price_types: Collection[str], source: str) -> None:
        if "reserve" in price_types:
            raise InputError(
                f"{source} has the price of regulation, which an event does not earn; "
                "leave that file out, and set reserve_usd_per_mwh under [market]"
            )


def resolve_product(market: Market) -> Product:
    rules = resolve_rules(market)
    if rules.event_start_hour is None:
        return RegulationProduct(rules)
    return CurtailmentProduct(rules, rules.event_start_hour)
