"""Registry of demand-response programs, and the built-in programs' payment functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flexhall.bidding.markets.delivery import Delivery, Pay, Rates
from flexhall.bidding.markets.pjm_scores import compute_composite_scores, compute_precision_scores
from flexhall.config import MarketRules, validate_section
from flexhall.config.market import PROGRAM_NAMES, validate_program_name
from flexhall.utils.arrays import FloatArray

PayFunction = Callable[[Delivery, Rates, MarketRules], Pay]

_CAP_RELATIVE_TOLERANCE = 1e-9


class Program(NamedTuple):
    compute_pay: PayFunction
    default_rules: MarketRules


_PROGRAMS: dict[str, Program] = {}


def program(name: str, **rules: Any) -> Callable[[PayFunction], PayFunction]:
    """Return a decorator that registers a payment function as a demand-response program.

    The function is called as `function(delivery, rates, rules)` and returns a `Pay`. Settlement
    adds the energy cost and the demand charge, and deducts the aggregator's share.

    Args:
        name: Value of `program` in the site file's `[market]` table that selects the program.
        **rules: The program's defaults for keys of `[market.rules]`. A site file overrides them.

    Returns:
        A decorator that returns the function unchanged.

    Raises:
        InputError: If `rules` has an unknown key or an invalid value.
    """

    def register_program(compute_pay: PayFunction) -> PayFunction:
        default_rules = validate_section(MarketRules, rules, f"program {name!r}")
        _PROGRAMS[name] = Program(compute_pay, default_rules)
        if name not in PROGRAM_NAMES:
            PROGRAM_NAMES.append(name)
        return compute_pay

    return register_program


def find_program(name: str) -> Program:
    """Return the registered program called `name`, or raise `InputError`."""
    validate_program_name(name)
    return _PROGRAMS[name]


@program("flat")
def compute_flat_pay(delivery: Delivery, rates: Rates, rules: MarketRules) -> Pay:
    """Pay the reserve price for R, and charge the error price for the mean tracking error.

    These are Eqs. 1-3 of the CONDOR paper (Clark et al. 2024), except that energy is billed at the
    meter and not at P.
    """
    mwh_per_kw = delivery.hours / 1000
    reserve_price = (
        rates.reserve if isinstance(rates.reserve, float | int) else rates.reserve.mean()
    )
    return Pay(
        earned_usd=reserve_price * delivery.reserve_kw * mwh_per_kw,
        charged_usd=rates.error * delivery.mean_error_kw * mwh_per_kw,
    )


@program("pjm", block_minutes=30, gate_minutes=35, min_reserve_kw=100, step_kw=100, least_score=0.4)
def compute_pjm_pay(delivery: Delivery, rates: Rates, rules: MarketRules) -> Pay:
    """Pay PJM's regulation credit under the rules in force since October 2025."""
    if not delivery.reserve_kw:
        return Pay(earned_usd=0.0)
    scores = compute_precision_scores(delivery, rules)
    return _compute_regulation_credit(delivery, rates, rules, scores, rules.mileage_ratio)


@program(
    "pjm-2024",
    gate_minutes=65,
    min_reserve_kw=100,
    step_kw=100,
    least_score=0.75,
    mileage_ratio=5.4,
)
def compute_pjm_2024_pay(delivery: Delivery, rates: Rates, rules: MarketRules) -> Pay:
    """Pay PJM's regulation credit under the rules in force until September 2025."""
    if not delivery.reserve_kw:
        return Pay(earned_usd=0.0)
    mileage = np.abs(np.diff(delivery.signal)).sum()
    is_reg_a = mileage < rules.slow_mileage_per_hour * delivery.hours
    mileage_ratio = 1 if is_reg_a else rules.mileage_ratio
    scores = compute_composite_scores(delivery, rules)
    return _compute_regulation_credit(delivery, rates, rules, scores, mileage_ratio)


def _compute_regulation_credit(
    delivery: Delivery, rates: Rates, rules: MarketRules, scores: FloatArray, mileage_ratio: float
) -> Pay:
    """Pay MW x score x (capability price + mileage ratio x performance price) for each tick."""
    is_paid = scores >= rules.unpaid_score
    usd_per_mwh = scores * is_paid * (rates.reserve + mileage_ratio * rates.performance)
    reserve_mwh = delivery.reserve_kw * delivery.hours / 1000
    return Pay(earned_usd=float(usd_per_mwh.mean() * reserve_mwh), score=float(scores.mean()))


@program("emergency", block_minutes=180, event_start_hour=14)
def compute_emergency_pay(delivery: Delivery, rates: Rates, rules: MarketRules) -> Pay:
    """Pay the reserve price for energy curtailed below the baseline while power is at most P."""
    baseline_kw = rules.usual_kw
    assert baseline_kw is not None, "build_contract sets usual_kw"
    if delivery.bid_power_kw >= baseline_kw:
        return Pay(earned_usd=0.0)
    is_within_cap = delivery.power_kw <= delivery.bid_power_kw * (1 + _CAP_RELATIVE_TOLERANCE)
    curtailed_kw = is_within_cap * (baseline_kw - delivery.power_kw)
    earned_usd = (curtailed_kw * rates.reserve).mean() * delivery.hours / 1000
    return Pay(earned_usd=float(earned_usd), breached=not is_within_cap.all())
