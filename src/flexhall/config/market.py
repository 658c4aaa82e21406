"""The site file's [market] and [market.rules] tables."""

from typing import Annotated

from pydantic import Field

from flexhall.config.section import Section, define_advanced_key, define_advanced_table, define_key
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import format_list

# The CONDOR paper uses this price for energy, reserve and tracking error.
DEFAULT_PRICE_USD_PER_MWH = 100
MAX_PRICE_USD_PER_MWH = 1e6

# `flexhall.program` adds to these. The built-in names are here because their module loads lazily.
PROGRAM_NAMES = ["flat", "pjm", "pjm-2024", "emergency"]

_PositivePrice = Annotated[float, Field(gt=0, le=MAX_PRICE_USD_PER_MWH)]
_HourlyPrices = Annotated[list[_PositivePrice], Field(min_length=24, max_length=24)]


class MarketRules(Section):
    """The [market.rules] table: a program's constants. The defaults are those of `flat`."""

    block_minutes: float = define_key(
        "Duration of a block, the market interval that one bid applies to.",
        default=60,
        ge=5,
        le=1440,
    )
    gate_minutes: float = define_key(
        "Gate closure: how long before the start of its block a bid is due.",
        default=0,
        ge=0,
        le=2880,
    )
    min_reserve_kw: float = define_key(
        "Smallest reserve offer that the market accepts.", default=0, ge=0
    )
    step_kw: float = define_key(
        "Increment of reserve offers; 0 allows any quantity.", default=0, ge=0
    )
    sample_s: float = define_key(
        "Sampling period of the performance score.", default=10, gt=0, le=60
    )
    latency_s: float = define_key(
        "Longest response delay that does not reduce the performance score.",
        default=10,
        ge=0,
        le=60,
    )
    window_minutes: float = define_key(
        "Duration of the window over which one performance score or correlation is computed.",
        default=5,
        ge=1,
        le=60,
    )
    unpaid_score: float = define_key(
        "Performance score below which an interval is not paid.", default=0.25, ge=0, le=1
    )
    least_score: float = define_key(
        "Minimum 100-hour mean performance score that the program requires.", default=0, ge=0, le=1
    )
    mileage_ratio: float = define_key(
        "Mileage ratio: the multiplier of the performance price.", default=1, ge=0, le=100
    )
    slow_mileage_per_hour: float = define_key(
        "Under pjm-2024, the hourly mileage below which a signal counts as RegA, whose mileage "
        "ratio is 1.",
        default=10,
        ge=0,
    )
    event_start_hour: float | None = define_key(
        "Local hour at which a backtest calls a daily curtailment event. Setting it makes each "
        "block an event.",
        default=None,
        ge=0,
        lt=24,
        examples=[14],
    )
    usual_kw: float | None = define_key(
        "Baseline power from which an event's curtailment is measured. Default: the site's mean "
        "uncapped power.",
        default=None,
        gt=0,
        examples=[200],
    )
    demand_minutes: float = define_key(
        "Demand interval: the demand charge applies to the highest mean power over this duration.",
        default=15,
        ge=1,
        le=60,
    )


class Market(Section):
    """The [market] table: the demand-response program, prices and tariff."""

    program: str = define_key(
        "Demand-response program that settles the bids: flat, pjm, pjm-2024 or emergency.",
        default="flat",
        max_length=100,
    )
    energy_usd_per_mwh: _PositivePrice = define_key(
        "Price of metered energy. The default prices apply only if no key or file gives any price. "
        "Otherwise energy must have a price.",
        default=DEFAULT_PRICE_USD_PER_MWH,
    )
    reserve_usd_per_mwh: float = define_key(
        "Payment for one MW of reserve for one hour (PJM's capability price), or under the "
        "emergency program, for one MWh of curtailment. If only other prices are given, nothing "
        "is offered.",
        default=DEFAULT_PRICE_USD_PER_MWH,
        ge=0,
        le=MAX_PRICE_USD_PER_MWH,
    )
    error_usd_per_mwh: float = define_key(
        "Under the flat program, the charge for tracking error: the distance of power from its "
        "target. If only other prices are given, it is 0.",
        default=DEFAULT_PRICE_USD_PER_MWH,
        ge=0,
        le=MAX_PRICE_USD_PER_MWH,
    )
    performance_usd_per_mwh: float | None = define_advanced_key(
        "PJM's regulation performance price. Default: 0.", example=2, ge=0, le=MAX_PRICE_USD_PER_MWH
    )
    retail_usd_per_mwh: _PositivePrice | _HourlyPrices | None = define_advanced_key(
        "Retail energy tariff that the site pays instead of any market energy price: one price, "
        "or 24 hourly prices starting at local midnight.",
        example=90,
    )
    demand_usd_per_kw_month: float | None = define_advanced_key(
        "Demand charge on each calendar month's peak power.", example=12, ge=0, le=1e4
    )
    peak_kw: float | None = define_advanced_key(
        "Upper limit on a bid's power plus its reserve (P + R).", example=250, gt=0
    )
    aggregator_share: float | None = define_advanced_key(
        "Share of program revenue that an aggregator keeps. Setting it means bidding through an "
        "aggregator, which accepts reserve of any quantity.",
        example=0.2,
        ge=0,
        lt=1,
    )
    zone: str | None = define_advanced_key(
        "Pricing zone or node to use from a price file that has several.", example="N.Y.C."
    )
    rules: MarketRules = define_advanced_table(MarketRules)

    @property
    def notes(self) -> list[str]:
        """A warning if any price that affects the cost is left at its default."""
        affects_cost = {
            "energy": not self.retail_usd_per_mwh,
            "reserve": True,
            "error": self.program == "flat",
        }
        assumed_prices = [
            price_name
            for price_name, is_used in affects_cost.items()
            if is_used and f"{price_name}_usd_per_mwh" not in self.model_fields_set
        ]
        if not assumed_prices:
            return []
        labels = ["tracking error" if name == "error" else name for name in assumed_prices]
        message = (
            f"Assumed prices: ${DEFAULT_PRICE_USD_PER_MWH}/MWh for {format_list(labels)}, "
            "as in the CONDOR paper. Set your own under [market]."
        )
        return [Diagnostic("assumed_prices", message, prices=assumed_prices)]


def validate_program_name(name: str) -> None:
    if name not in PROGRAM_NAMES:
        hint = format_spelling_hint(name, PROGRAM_NAMES)
        raise InputError(f"market.program: unknown program {name!r}; {hint}")
