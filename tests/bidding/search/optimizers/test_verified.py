from support.diagnostics import find_diagnostic
from support.factories import make_job_type, make_site
from support.search_methods import make_6s_signal

import flexhall
from flexhall.bidding.search.optimizers import verified


def test_verified_search_skips_surrogate_outside_training_range(monkeypatch):
    monkeypatch.delattr(verified, "search_with_surrogate")
    site = make_site(make_job_type(), servers=200_000)

    bid = flexhall.bid(site, make_6s_signal())

    reason = find_diagnostic(bid.check.notes, "surrogate_not_used").details["reason"]
    assert reason.code == "outside_training_range"
    assert reason.details == {"parameter": "servers", "value": 2e5, "lower": 16, "upper": 1e5}
    assert bid.check.saving_share > 0.3
