"""PJM's performance score for a program that has no score of its own."""

from dataclasses import replace

from flexhall.bidding.markets.delivery import Delivery, Pay, Rates
from flexhall.bidding.markets.programs import compute_pjm_pay
from flexhall.bidding.markets.settlement import MarketContract
from flexhall.config import MarketRules


def add_default_score(contract: MarketContract) -> MarketContract:
    """Return a contract with the same payments, which scores every delivery of reserve."""

    def compute_scored_pay(delivery: Delivery, rates: Rates, rules: MarketRules) -> Pay:
        pay = contract.compute_pay(delivery, rates, rules)
        if pay.score is not None:
            return pay
        return pay._replace(score=compute_pjm_pay(delivery, rates, rules).score)

    return replace(contract, compute_pay=compute_scored_pay)
