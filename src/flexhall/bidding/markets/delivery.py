"""Arguments and result of a program's payment function."""

from dataclasses import dataclass
from typing import NamedTuple

from flexhall.utils.arrays import FloatArray


@dataclass(frozen=True)
class Delivery:
    """Metered power under one bid, over one market block or a few hours of a steady bid.

    Attributes:
        start_s: Start time, in seconds from the start of the run.
        period_s: Length of one tick.
        bid_power_kw: The bid's P.
        reserve_kw: The bid's R.
        signal: Regulation signal in [-1, 1], with one entry per tick.
        power_kw: Metered power, with one entry per tick.
        mean_power_kw: Mean of `power_kw`.
        mean_error_kw: Mean absolute difference between `power_kw` and the target. 0 if R is 0.
        baseline_kw: Mean power of the idle servers plus the same work done uncapped.
        hours: Length of the delivery.
        response: Delivered regulation in units of R, with one entry per tick.
    """

    start_s: float
    period_s: float
    bid_power_kw: float
    reserve_kw: float
    signal: FloatArray
    power_kw: FloatArray
    mean_power_kw: float
    mean_error_kw: float
    baseline_kw: float

    @property
    def hours(self) -> float:
        return len(self.signal) * self.period_s / 3600

    @property
    def response(self) -> FloatArray:
        """The signal that `power_kw` would have tracked exactly. Undefined if R is 0."""
        return (self.bid_power_kw - self.power_kw) / self.reserve_kw


class Rates(NamedTuple):
    """Prices in $/MWh. In a backtest, a price from a file is an array with one entry per tick.

    Attributes:
        energy: Price of metered energy.
        reserve: Payment for 1 MW of reserve for an hour, or for 1 MWh curtailed in an event.
        performance: PJM's performance price.
        error: Charge for the absolute tracking error.
    """

    energy: float | FloatArray
    reserve: float | FloatArray
    performance: float | FloatArray
    error: float


class Pay(NamedTuple):
    """A program's payment for one delivery.

    Settlement adds the energy cost and the demand charge, and deducts the aggregator's share.

    Attributes:
        earned_usd: Program revenue.
        charged_usd: Charge for tracking error, or any other penalty.
        score: Performance score from 0 to 1, or `None` if the program has no score.
        breached: Whether the delivery violated a constraint of the program. A violation makes the
            bid infeasible.
    """

    earned_usd: float
    charged_usd: float = 0.0
    score: float | None = None
    breached: bool = False
