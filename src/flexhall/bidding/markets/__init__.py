"""Demand-response programs, tariffs and settlement."""

from flexhall.bidding.markets.delivery import Delivery, Pay, Rates
from flexhall.bidding.markets.programs import program
from flexhall.bidding.markets.settlement import Bill, MarketContract, build_contract, resolve_rules

__all__ = [
    "Bill",
    "Delivery",
    "MarketContract",
    "Pay",
    "Rates",
    "build_contract",
    "program",
    "resolve_rules",
]
