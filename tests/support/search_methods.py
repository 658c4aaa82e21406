"""Inputs and assertions shared by the tests of the surrogate and of the search methods."""

from functools import cache
from pathlib import Path

import flexhall
from flexhall import Signal, synthetic_signal
from flexhall.bidding.search.problem import SearchProblem

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
PAPER_SAVING_SHARE = 0.13  # of the bids printed in the CONDOR paper


@cache
def make_6s_signal(seed=0):
    """Return the synthetic signal at a third of its sampling rate, which simulates faster."""
    return Signal(synthetic_signal(seed=seed).values[::3], period_s=6)


def make_search_problem(site, policy="deadline"):
    return SearchProblem(site, make_6s_signal(), policy, seed=0)


def assert_validated_bid_generalizes(method):
    """Assert that the method's bid for W6 is feasible and saves money on a new signal."""
    site = flexhall.load_site("W6")
    bid = flexhall.bid(site, make_6s_signal(), method=method)
    assert (bid.method, bid.policy, bid.checked) == (method, "aqa", True)

    outcome = flexhall.simulate(site, bid, make_6s_signal(seed=4), seed=4)
    assert outcome.feasible
    assert outcome.saving_share > PAPER_SAVING_SHARE
