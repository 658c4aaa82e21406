"""Settlement of deliveries under a site's program, tariff and aggregator."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.bidding.markets.baseline import compute_baseline_kw, estimate_baseline_peak_kw
from flexhall.bidding.markets.delivery import Delivery, Rates
from flexhall.bidding.markets.programs import PayFunction, find_program
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Market, MarketRules, Site
from flexhall.utils.arrays import FloatArray

HOURS_PER_MONTH = 730

# A probe delivery is synthetic and has 1 MW of reserve, so that its bill is per MW.
_PROBE_POWER_KW = 2000
_PROBE_RESERVE_KW = 1000
_PROBE_ERROR_MW = 0.1  # finite-difference step for the marginal price of tracking error


@dataclass(frozen=True)
class Bill:
    """Settlement of one delivery. Every field can be summed over deliveries."""

    energy_usd: float
    reserve_usd: float  # program revenue, net of the aggregator's share
    error_usd: float  # the program's charge for tracking error
    demand_usd: float  # the delivery's part of the monthly demand charge
    baseline_usd: float  # cost of the same work without demand response
    scored_hours: float  # length of the delivery if the program scored it, and otherwise 0
    score_hours: float  # performance score multiplied by `scored_hours`
    breach_count: float  # 1 if the delivery violated a constraint of the program, and otherwise 0


class MarginalPrices(NamedTuple):
    """Partial derivatives of the hourly bill, in $/MWh."""

    power: float  # cost of additional mean power
    reserve: float  # net revenue from additional reserve
    error: float  # cost of additional mean tracking error


@dataclass(frozen=True)
class MarketContract:
    """The terms under which one site's deliveries are settled."""

    compute_pay: PayFunction
    rules: MarketRules  # the program's rules with the site's overrides; `usual_kw` is always set
    rates: Rates  # constant prices from the site file
    revenue_share: float  # share of the program revenue that the site keeps
    demand_usd_per_kwh: float  # monthly demand charge per kW, divided by the hours of a month
    baseline_peak_kw: float  # estimated monthly peak without demand response

    def settle_delivery(self, delivery: Delivery, rates: Rates | None = None) -> Bill:
        """Compute the bill for `delivery`, at `rates` or by default at the contract's rates."""
        rates = rates or self.rates
        hours = delivery.hours
        mwh_per_kw = hours / 1000
        pay = self.compute_pay(delivery, rates, self.rules)
        if isinstance(rates.energy, float | int):
            mean_energy_price = rates.energy
            energy_usd = rates.energy * delivery.mean_power_kw * mwh_per_kw
        else:
            mean_energy_price = rates.energy.mean()
            energy_usd = (rates.energy * delivery.power_kw).mean() * mwh_per_kw
        demand_usd_per_kw = self.demand_usd_per_kwh * hours
        baseline_energy_usd = mean_energy_price * delivery.baseline_kw * mwh_per_kw
        return Bill(
            energy_usd=energy_usd,
            reserve_usd=pay.earned_usd * self.revenue_share,
            error_usd=pay.charged_usd,
            demand_usd=demand_usd_per_kw * self._estimate_monthly_peak_kw(delivery),
            baseline_usd=baseline_energy_usd + demand_usd_per_kw * self.baseline_peak_kw,
            scored_hours=0 if pay.score is None else hours,
            score_hours=(pay.score or 0) * hours,
            breach_count=pay.breached,
        )

    def round_down_offer_kw(self, reserve_kw: float) -> float:
        """Round `reserve_kw` down to the market's step. Return 0 if that is below its minimum."""
        if step_kw := self.rules.step_kw:
            reserve_kw = round(math.floor(reserve_kw / step_kw + 1e-9) * step_kw, 9)
        return reserve_kw if reserve_kw >= self.rules.min_reserve_kw else 0.0

    def compute_idle_score(self, signal: FloatArray, period_s: float) -> float | None:
        """Return the score of a site that offers reserve and does not respond to `signal`."""
        delivery = _build_probe_delivery(signal, period_s, response=np.zeros_like(signal))
        return self.compute_pay(delivery, self.rates, self.rules).score

    def compute_marginal_prices(self, signal: FloatArray, period_s: float) -> MarginalPrices:
        """Linearize the bill by finite differences, for the program-independent surrogate model.

        Two synthetic deliveries are settled: one that tracks `signal` exactly, and one with a
        constant tracking error.
        """
        exact_bill = self.settle_delivery(_build_probe_delivery(signal, period_s, signal))
        offset_bill = self.settle_delivery(
            _build_probe_delivery(signal, period_s, signal + _PROBE_ERROR_MW)
        )
        hours = len(signal) * period_s / 3600
        demand_usd_per_mwh = 1000 * self.demand_usd_per_kwh
        added_charge_usd = offset_bill.error_usd - exact_bill.error_usd
        error_cost_usd = added_charge_usd + exact_bill.reserve_usd - offset_bill.reserve_usd
        return MarginalPrices(
            power=float(np.mean(self.rates.energy)) + demand_usd_per_mwh,
            reserve=(exact_bill.reserve_usd - exact_bill.error_usd) / hours - demand_usd_per_mwh,
            error=error_cost_usd / _PROBE_ERROR_MW / hours,
        )

    def _estimate_monthly_peak_kw(self, delivery: Delivery) -> float:
        """Return P + R for a bid with reserve, and otherwise the baseline peak capped at P."""
        if delivery.reserve_kw:
            return delivery.bid_power_kw + delivery.reserve_kw
        return min(delivery.bid_power_kw, self.baseline_peak_kw)


def resolve_rules(market: Market) -> MarketRules:
    """Return the program's default rules, overridden by an aggregator and then by the site file."""
    overrides = {} if market.aggregator_share is None else {"min_reserve_kw": 0, "step_kw": 0}
    overrides |= market.rules.model_dump(exclude_unset=True)
    return find_program(market.program).default_rules.model_copy(update=overrides)


def build_contract(site: Site, workload: Workload) -> MarketContract:
    market = site.market
    rules = resolve_rules(market)
    event_baseline_kw = rules.usual_kw or compute_baseline_kw(site, workload)
    return MarketContract(
        compute_pay=find_program(market.program).compute_pay,
        rules=rules.model_copy(update={"usual_kw": event_baseline_kw}),
        rates=Rates(
            energy=float(np.mean(market.retail_usd_per_mwh or market.energy_usd_per_mwh)),
            reserve=market.reserve_usd_per_mwh,
            performance=market.performance_usd_per_mwh or 0,
            error=market.error_usd_per_mwh,
        ),
        revenue_share=1 - (market.aggregator_share or 0),
        demand_usd_per_kwh=(market.demand_usd_per_kw_month or 0) / HOURS_PER_MONTH,
        baseline_peak_kw=estimate_baseline_peak_kw(site, workload, 60 * rules.demand_minutes),
    )


def _build_probe_delivery(signal: FloatArray, period_s: float, response: FloatArray) -> Delivery:
    power_kw = _PROBE_POWER_KW - _PROBE_RESERVE_KW * response
    return Delivery(
        start_s=0,
        period_s=period_s,
        bid_power_kw=_PROBE_POWER_KW,
        reserve_kw=_PROBE_RESERVE_KW,
        signal=signal,
        power_kw=power_kw,
        mean_power_kw=power_kw.mean(),
        mean_error_kw=_PROBE_RESERVE_KW * np.abs(response - signal).mean(),
        baseline_kw=_PROBE_POWER_KW,
    )
