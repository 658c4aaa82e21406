from unittest.mock import Mock

from flexhall.bidding.strategies import steady_bid_cache
from flexhall.bidding.strategies.steady_bid_cache import SteadyBidCache


def test_lifetime_grows_with_cache_age_from_12_hours_to_a_week(monkeypatch):
    search = Mock()
    monkeypatch.setattr(steady_bid_cache, "_search_steady_bids", search)
    cache = SteadyBidCache()
    problem = Mock()
    search_hours = []

    for hour in range(600):
        search.reset_mock()
        cache.get_or_search(problem, now_s=3600 * hour)
        if search.called:
            search_hours.append(hour)

    assert search_hours == [0, 12, 24, 48, 96, 192, 360, 528]
