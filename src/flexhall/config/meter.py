"""The site file's [meter] table."""

from typing import Any, Literal, Self

from pydantic import model_validator

from flexhall.config.section import Section, define_key
from flexhall.diagnostics import Diagnostic
from flexhall.utils.datetimes import DAY_S

_REGULATION_TIMESCALE_S = 120  # time scale of a regulation signal's variation


class Meter(Section):
    """The [meter] table: the loads that share the facility meter with the cluster.

    Metered power is `cluster + overhead_kw + (pue - 1) * lagged_cluster`, where `lagged_cluster`
    follows the cluster's power as a first-order lag with time constant `lag_s`.
    """

    overhead_kw: float = define_key(
        "Constant load on the same meter as the cluster.", default=0, ge=-1e7, le=1e7
    )
    pue: float = define_key(
        "Power usage effectiveness: cooling adds pue - 1 watts for each watt of cluster power.",
        default=1,
        ge=1,
        le=4,
    )
    lag_s: float = define_key(
        "Time constant of cooling power, which completes 63% of its response to a step in cluster "
        "power in this time.",
        default=300,
        ge=0,
        le=DAY_S,
    )
    it_load: str | None = define_key(
        "Column of cooling.context that holds the IT load. Setting it takes cooling power from "
        "the [cooling] model instead of from pue.",
        default=None,
        examples=["it_load_kw"],
    )
    other_it_kw: float = define_key(
        "IT load other than the cluster that is included in the it_load column and on the meter.",
        default=0,
        ge=0,
    )
    log_unit: Literal["W", "kW", "MW"] = define_key(
        'Unit of the it_load column and of cooling power in the cooling log: "W", "kW" or "MW".',
        default="kW",
    )

    @property
    def kw_per_log_unit(self) -> float:
        return {"W": 1e-3, "kW": 1.0, "MW": 1e3}[self.log_unit]

    @model_validator(mode="after")
    def _validate_cooling_source(self) -> Self:
        if self.it_load and self.pue != 1:
            raise ValueError(
                f"pue = {self.pue:g} and it_load = {self.it_load!r} both define cooling power; "
                "remove one"
            )
        if self.other_it_kw and not self.it_load:
            raise ValueError(
                f"other_it_kw = {self.other_it_kw:g} requires it_load; set it_load, or specify "
                "that load as overhead_kw"
            )
        return self

    def compute_steady_kw(self, cluster_kw: Any) -> Any:
        """Return the steady-state metered power for a cluster power, as a scalar or an array."""
        return self.overhead_kw + self.pue * cluster_kw

    @property
    def reserve_gain(self) -> float:
        """Approximate gain from cluster power to metered power, for variations of a few minutes."""
        return 1 + (self.pue - 1) / (1 + self.lag_s / _REGULATION_TIMESCALE_S)

    @property
    def notes(self) -> list[str]:
        """A note on what the reported power includes, if that is more than the cluster."""
        if self.pue == 1 and not self.overhead_kw:
            return []
        message = f"Power is at the meter: the cluster, plus {self.overhead_kw:,.4g} kW"
        if self.pue != 1:
            message += (
                f", plus cooling of {self.pue - 1:.3g} W per cluster watt with a time constant of "
                f"{self.lag_s:g} s"
            )
        details = {"overhead_kw": self.overhead_kw, "pue": self.pue, "lag_s": self.lag_s}
        return [Diagnostic("power_at_meter", f"{message}.", **details)]
