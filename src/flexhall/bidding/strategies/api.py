"""`bid`: find one bid from a user's inputs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.pricing import resolve_pricing
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.readers.market_timezone import resolve_market_timezone
from flexhall.bidding.readers.prices import PriceSources, resolve_prices
from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.readers.state import resolve_state
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.simulation.chunks import validate_seed
from flexhall.bidding.strategies.interface import BidContext, BiddingStrategy, SearchSettings
from flexhall.bidding.strategies.methods import get_search_method
from flexhall.bidding.strategies.open_block import find_open_block
from flexhall.bidding.strategies.price_forecast import (
    PriceForecast,
    compute_mean_prices,
    forecast_block_prices,
)
from flexhall.bidding.strategies.provenance import attach_prices_and_notes
from flexhall.bidding.strategies.selector import Horizon, select_strategy
from flexhall.bidding.surrogate.model import Model, resolve_model
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.site_prices import MIN_ENERGY_USD_PER_MWH
from flexhall.bidding.workload.job_types import build_workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import TableSource
from flexhall.utils.datetimes import HOUR_S, TimeLike, parse_timestamp_s
from flexhall.utils.files import PathLike
from flexhall.utils.parallel import resolve_thread_count
from flexhall.utils.progress import ProgressCallback


@dataclass(frozen=True)
class BidRequest:
    """The inputs of a single bid, other than its prices and the time that it covers."""

    site: Site
    signal: Signal | TableSource | None
    state: State | TableSource | None = None
    seed: int = 0
    allows_reserve: bool = True


def bid(
    site: Site,
    signal: Signal | TableSource | None = None,
    *,
    prices: PriceSources | None = None,
    method: str = "verified",
    policy: str | None = None,
    model: Model | PathLike | None = None,
    check: bool = True,
    seed: int = 0,
    state: State | TableSource | None = None,
    now: TimeLike | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Bid:
    """Find the bid that saves most, and validate it on data that the search did not use.

    Args:
        site: The cluster, its job types and its market.
        signal: Past regulation signal, as a `Signal`, a path or a DataFrame. By default, a
            synthetic signal like RegD.
        prices: `Prices`, or a list of paths or DataFrames. By default, the site file's prices.
            If any price is given, energy must have one, and reserve without one is not offered.
        method: "verified", "condor", "aqa" or "anneal".
        policy: The runtime policy. By default, "deadline" for "verified" and "aqa" for the others.
        model: The surrogate, as a `Model`, a path or "bundled", which is the default.
        check: False skips the validation, and returns the search result, which may be infeasible.
        seed: Fixes every random draw.
        state: The jobs present now, as a `State`, a path or a DataFrame. With a state, the bid is
            for the first block whose gate is open, or for the coming hour if the program has no
            gate. Without one, it can be held indefinitely.
        now: The time of `state`, as a datetime or in ISO 8601, by default in the site's time zone.
            It selects the block and its prices. By default, the current time.
        threads: Number of threads. By default, all cores. It does not change the result.
        progress: Called, from any thread, with the current stage and the share that is done.

    Returns:
        The bid, with the result of its validation in `check`.

    Raises:
        InfeasibleError: If no bid is feasible, even with no power limit.
    """
    if now is not None and state is None:
        raise InputError(f"now is the time of a state, got now={now!r} and no state; pass both")
    settings = replace(
        build_search_settings(method, policy, threads),
        model=resolve_model(model),
        validate=check,
        progress=progress,
    )
    request = BidRequest(site, signal, state, seed)
    if state is None:
        market_prices = resolve_prices(site, prices)
        forecast = compute_mean_prices(site, market_prices)
        return _create_priced_bid(request, settings, market_prices, forecast)
    if now is not None:
        return create_next_bid(request, settings, prices, now)
    result = create_next_bid(request, settings, prices, time.time())
    start_s, _ = result.span_s
    gate_lead_s = 60 * resolve_product(site.market).rules.gate_minutes
    if result.start and time.time() >= start_s - gate_lead_s:
        # The gate closed during the search, so bid for the following block.
        return create_next_bid(request, settings, prices, time.time())
    return result


def build_search_settings(method: str, policy: str | None, threads: int | None) -> SearchSettings:
    search_method = get_search_method(method)
    return SearchSettings(
        policy or search_method.default_policy, resolve_thread_count(threads), search_method
    )


def create_next_bid(
    request: BidRequest, settings: SearchSettings, price_sources: PriceSources | None, now: TimeLike
) -> Bid:
    """Bid at the prices of the first open block.

    The bid is a steady-state bid if the request has no state. A bid from a state under a program
    with no gate starts at `now` instead, and has the prices of the time that it covers.
    """
    site, prices, zone_notes = resolve_market_timezone(request.site, price_sources)
    request = replace(request, site=site)
    product = resolve_product(site.market)
    block = find_open_block(site, parse_timestamp_s(now, site.timezone))
    if request.state is not None and not product.rules.gate_minutes:
        duration_s = product.get_delivery_s(HOUR_S)
        forecast = forecast_block_prices(site, prices, block.now_s, duration_s, block.now_s)
        return _create_priced_bid(request, settings, prices, forecast)
    forecast = forecast_block_prices(site, prices, block.start_s, block.delivery_s, block.start_s)
    forecast.notes.extend(zone_notes)
    if request.state is None:
        return _create_priced_bid(request, settings, prices, forecast)
    result = _create_priced_bid(request, settings, prices, forecast, block.build_interval())
    return block.attach_times(result)


def _create_priced_bid(
    request: BidRequest,
    settings: SearchSettings,
    prices: Prices | None,
    forecast: PriceForecast,
    interval: BidInterval | None = None,
) -> Bid:
    usd_per_mwh = dict(forecast.block_usd_per_mwh)
    notes = [*resolve_pricing(request.site, usd_per_mwh).notes, *forecast.notes]
    if usd_per_mwh.get("energy", MIN_ENERGY_USD_PER_MWH) < MIN_ENERGY_USD_PER_MWH:
        notes.append(_describe_energy_price_floor(usd_per_mwh["energy"]))
        usd_per_mwh["energy"] = MIN_ENERGY_USD_PER_MWH
    strategy, context = build_strategy_and_context(request, settings, usd_per_mwh, interval)
    result = replace(strategy.create_bid(context), method=settings.method.name)
    return attach_prices_and_notes(result, usd_per_mwh, [*notes, *(prices.notes if prices else ())])


def build_strategy_and_context(
    request: BidRequest,
    settings: SearchSettings,
    usd_per_mwh: Mapping[str, float],
    interval: BidInterval | None,
) -> tuple[BiddingStrategy, BidContext]:
    """Read the inputs of a single bid into a context, and select the strategy for it."""
    validate_seed(request.seed)
    pricing = resolve_pricing(request.site, usd_per_mwh)
    site = pricing.site
    horizon = Horizon.STEADY if request.state is None else Horizon.SINGLE_INTERVAL
    product = resolve_product(site.market)
    strategy = select_strategy(product, build_workload(site), horizon, settings)
    context = BidContext(
        site=site,
        signal=resolve_signal(site, request.signal, request.seed),
        seed=request.seed,
        prices=usd_per_mwh,
        state=None if request.state is None else resolve_state(site, request.state),
        job_log=resolve_job_log(site, None),
        interval=interval,
        allows_reserve=request.allows_reserve and pricing.has_reserve_price,
    )
    return strategy, context


def _describe_energy_price_floor(usd_per_mwh: float) -> Diagnostic:
    return Diagnostic(
        "energy_price_floor",
        f"The energy price is ${usd_per_mwh:,.2f}/MWh; the bid uses the minimum of "
        f"${MIN_ENERGY_USD_PER_MWH:g}/MWh.",
        usd_per_mwh=usd_per_mwh,
    )
