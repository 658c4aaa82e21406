"""Bid for each block of a market in turn. The backtest and the service both run this."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets.calendar import MarketCalendar
from flexhall.bidding.markets.pricing import Pricing, resolve_pricing
from flexhall.bidding.markets.products import resolve_product
from flexhall.bidding.search.scenarios import BidInterval, CommittedBid
from flexhall.bidding.search_space import build_search_space
from flexhall.bidding.simulation.chunks import count_ticks
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.bidding.strategies.price_forecast import PriceForecast, forecast_block_prices
from flexhall.bidding.strategies.provenance import attach_prices_and_notes
from flexhall.bidding.strategies.selector import Horizon, select_strategy
from flexhall.bidding.timeseries.prices import Prices
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.synthetic_signal import synthetic_signal
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_types import Workload
from flexhall.bidding.workload.state import State
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray

_MAX_HISTORY_HOURS = 168
MIN_HISTORY_HOURS = 96  # a shorter history is padded with a synthetic signal
_BLOCK_RANDOM_STREAM = 3


@dataclass(frozen=True)
class DecisionInputs:
    """The data that is available at a block's decision time, shortly before its gate closes.

    Attributes:
        site: The site as seen at the facility meter.
        start_s: Start of the block, in Unix time.
        state: The queue, without the true sizes of its jobs.
        committed_bids: The bids in force from now until the block starts.
        signal_history: The signal's samples up to now. It may be empty.
        prices: The prices published so far.
        price_start_s: Block start in the price series' timestamps. It differs from `start_s` when
            a backtest uses prices from other dates.
        job_log: The log to sample arrivals from. None for Poisson arrivals.
        allows_reserve: False if the bid must offer no reserve, even if reserve has a price.
    """

    site: Site
    start_s: float
    state: State
    committed_bids: tuple[CommittedBid, ...]
    signal_history: FloatArray
    signal_period_s: float
    signal_source: str
    prices: Prices | None
    price_start_s: float
    job_log: JobLog | None
    allows_reserve: bool = True


class BlockBidder:
    """Create a validated bid from the inputs at each decision time, with the site's strategy."""

    def __init__(
        self,
        site: Site,
        workload: Workload,
        calendar: MarketCalendar,
        settings: SearchSettings,
        seed: int = 0,
    ) -> None:
        self._product = resolve_product(site.market)
        self._strategy = select_strategy(self._product, workload, Horizon.ROLLING, settings)
        self._calendar = calendar
        self._workload = workload
        self._settings = settings
        self._seed = seed

    def create_bid(self, inputs: DecisionInputs) -> Bid:
        """Find and validate a bid. Raises `InfeasibleError` if the work does not fit uncapped."""
        block_s = 3600 * self._product.block_hours
        # An hourly tariff follows the calendar, whose zone is UTC if the signal has no dates.
        zoned_site = inputs.site.model_copy(update={"timezone": self._calendar.timezone})
        forecast = forecast_block_prices(
            zoned_site, inputs.prices, inputs.start_s, block_s, inputs.price_start_s
        )
        pricing = resolve_pricing(inputs.site, forecast.block_usd_per_mwh)
        context = self._build_context(inputs, forecast, pricing)
        bid = replace(self._strategy.create_bid(context), method=self._settings.method.name)
        notes = [*pricing.notes, *forecast.notes, *(inputs.prices.notes if inputs.prices else ())]
        return attach_prices_and_notes(bid, context.prices, notes)

    def create_fallback_bid(self, site: Site) -> Bid:
        """Return the bid to use when none is feasible: no reserve, and no cap except `peak_kw`."""
        space = build_search_space(
            site, self._workload, mean_signal=0, policy=self._settings.policy
        )
        return space.uncapped_bid

    def _build_context(
        self, inputs: DecisionInputs, forecast: PriceForecast, pricing: Pricing
    ) -> BidContext:
        rng = np.random.default_rng([self._seed, _BLOCK_RANDOM_STREAM, abs(round(inputs.start_s))])
        return BidContext(
            site=pricing.site,
            signal=self._build_search_signal(inputs, rng),
            seed=int(rng.integers(2**32)),
            prices=forecast.block_usd_per_mwh,
            state=inputs.state,
            job_log=inputs.job_log,
            interval=BidInterval(self._product.block_hours, inputs.committed_bids),
            start_s=inputs.start_s,
            mean_prices=forecast.mean_usd_per_mwh,
            allows_reserve=inputs.allows_reserve and pricing.has_reserve_price,
        )

    def _build_search_signal(self, inputs: DecisionInputs, rng: np.random.Generator) -> Signal:
        """Truncate the signal history, pad it to the minimum length, and rotate it."""
        period_s = inputs.signal_period_s
        history = inputs.signal_history[-count_ticks(_MAX_HISTORY_HOURS, period_s) :]
        padding = _generate_padding_signal(period_s, self._seed)[len(history) :]
        notes: tuple[Diagnostic, ...] = ()
        if len(padding):
            history_hours = len(history) * period_s / 3600
            message = (
                f"There are only {history_hours:.3g} h of past signal, so a synthetic signal like "
                f"PJM's RegD makes up the rest of {MIN_HISTORY_HOURS} h."
            )
            notes = (Diagnostic("signal_history_padded", message, history_hours=history_hours),)
        values = np.append(padding, history)
        # Rotate by a random offset, so that successive blocks have different holdout hours.
        values = np.roll(values, rng.integers(len(values)))
        return Signal(values, period_s, source=inputs.signal_source, notes=notes)


@lru_cache(maxsize=4)
def _generate_padding_signal(period_s: float, seed: int) -> FloatArray:
    signal = synthetic_signal(MIN_HISTORY_HOURS, seed)
    indices = np.arange(0, len(signal.values), period_s / signal.period_s).astype(int)
    return signal.values[indices]
