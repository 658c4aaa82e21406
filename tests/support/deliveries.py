"""Factories for market contracts and deliveries whose settlement can be computed by hand."""

import numpy as np

from flexhall.bidding.markets import Delivery, build_contract
from flexhall.bidding.workload.job_types import build_workload
from support.factories import make_site

PERIOD_S = 2

# One hour that alternates between +0.5 and -0.5 every 150 s. Its mileage is 23.
SQUARE_WAVE = np.tile(np.repeat([0.5, -0.5], 75), 12)


def make_contract(**market):
    site = make_site(market=market)
    return build_contract(site, build_workload(site))


def make_delivery(response, signal=SQUARE_WAVE, bid_power_kw=1000, reserve_kw=200):
    """Return the delivery of a site that answers `signal` with `response`, in units of R."""
    power_kw = bid_power_kw - reserve_kw * response
    return Delivery(
        start_s=0,
        period_s=PERIOD_S,
        bid_power_kw=bid_power_kw,
        reserve_kw=reserve_kw,
        signal=signal,
        power_kw=power_kw,
        mean_power_kw=power_kw.mean(),
        mean_error_kw=reserve_kw * np.abs(response - signal).mean(),
        baseline_kw=1200,
    )
