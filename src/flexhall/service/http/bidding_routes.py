"""The routes `/bid` and `/simulate`."""

import json
import threading
import time
from typing import Any

from fastapi import FastAPI

from flexhall.bidding.bids import Bid, parse_bid
from flexhall.bidding.evaluation.outcome import Outcome
from flexhall.bidding.readers.prices import resolve_prices
from flexhall.bidding.simulation.runner import simulate
from flexhall.bidding.strategies.api import BidRequest, build_search_settings, create_next_bid
from flexhall.bidding.strategies.price_forecast import compute_mean_prices
from flexhall.bidding.strategies.provenance import prepend_notes
from flexhall.bidding.timeseries.site_prices import apply_floored_prices
from flexhall.config import Site
from flexhall.facility_meter import at_meter
from flexhall.service.application import Service
from flexhall.service.http.errors import limit_concurrency, require_resource
from flexhall.service.http.schemas import BidBody, ScenarioBody, SimulateBody

MAX_CONCURRENT_COMPUTATIONS = 2  # bids and simulations together


def add_bidding_routes(app: FastAPI, service: Service) -> None:
    semaphore = threading.Semaphore(MAX_CONCURRENT_COMPUTATIONS)

    @app.get("/bid")
    async def get_latest_bid() -> Bid:
        """The latest bid that the service made. Its `start` and `end` give its block."""
        bidding_task = require_resource(service.bidding_task, "[cluster]")
        return require_resource(bidding_task.latest_bid, "bid yet")

    @app.post("/bid")
    def create_bid(body: BidBody) -> Bid:
        """Search for a bid at the next open block's prices. It is not put in force."""
        bidding_task = require_resource(service.bidding_task, "[cluster]")
        missing_signal = None if body.signal else bidding_task.describe_missing_signal()
        with limit_concurrency(semaphore):
            bid = create_next_bid(
                BidRequest(
                    **_build_scenario_arguments(service, body), allows_reserve=not missing_signal
                ),
                build_search_settings(body.method, body.policy, threads=None),
                service.site.serve.prices or None,
                time.time() if body.now is None else body.now,
            )
        return prepend_notes(bid, [missing_signal] if missing_signal else [])

    @app.post("/simulate")
    def simulate_bid(body: SimulateBody) -> Outcome:
        """Simulate a bid on the site's cluster."""
        with limit_concurrency(semaphore):
            bid = parse_bid(json.dumps(body.bid), "bid")
            arguments = _build_scenario_arguments(service, body)
            arguments["site"] = _apply_file_prices(arguments["site"], bid)
            return simulate(bid=bid, **arguments, hours=body.hours, warmup_hours=body.warmup_hours)


def _apply_file_prices(site: Site, bid: Bid) -> Site:
    """Return `site` with the means of the service's price files, unless `bid` has its own."""
    if bid.check and bid.check.usd_per_mwh:
        return site
    means = compute_mean_prices(site, resolve_prices(site, site.serve.prices or None))
    return apply_floored_prices(site, means.block_usd_per_mwh)


def _build_scenario_arguments(service: Service, body: ScenarioBody) -> dict[str, Any]:
    """Return the keyword arguments that `bid` and `simulate` share."""
    signal = body.build_signal()
    if signal is None:
        signal = require_resource(service.bidding_task, "[cluster]").load_signal()
    return {
        "site": at_meter(service.site, body.context),
        "signal": signal,
        "state": body.build_state_table(),
        "seed": body.seed,
    }
