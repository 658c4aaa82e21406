"""Linearize a site's cooling model into the facility meter that bids are made at.

This is the only module that joins demand response and cooling.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flexhall.bidding.markets.baseline import compute_baseline_kw
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Meter, Site
from flexhall.errors import InputError

if TYPE_CHECKING:
    from flexhall.cooling.analysis.power_response import PowerResponse

MAX_COOLING_TO_IT_RATIO = 3  # a PUE of 4, the maximum of `meter.pue`
MAX_EXTRAPOLATION_SHARE = 0.2  # of the IT load, beyond either end of its logged range


def at_meter(site: Site, context: Mapping[str, Any] | None = None) -> Site:
    """Convert a site's cooling model to a constant overhead and a PUE.

    The model is linearized in the IT load at the cluster's baseline power, the current setpoints
    and `context`. One linearization serves a whole simulation or backtest.

    Args:
        site: The site. It is returned unchanged unless it sets `it_load` under `[meter]`.
        context: Values of the cooling context, such as `{"wet_bulb_c": 12}`. Omitted values
            default to the latest recorded.

    Returns:
        A copy of `site` whose `[meter]` has `overhead_kw` and `pue` in place of `it_load`.

    Raises:
        InputError: If `context` is passed without `meter.it_load`, if the IT load is far outside
            its logged range, or if the IT load and the cooling power appear to differ in unit.
    """
    load_column = site.meter.it_load
    if load_column is None:
        if context:
            raise InputError("context requires the cooling model; set it_load under [meter]")
        return site
    response = _linearize_cooling_power(site, load_column, context or {})
    _validate_operating_point(response, load_column, site.meter.log_unit)
    return site.model_copy(update={"meter": _build_linear_meter(site, response, load_column)})


def _linearize_cooling_power(
    site: Site, load_column: str, context: Mapping[str, Any]
) -> "PowerResponse":
    from flexhall.cooling.campaign import Campaign

    cluster_only_site = site.model_copy(update={"meter": Meter()})
    cluster_kw = compute_baseline_kw(cluster_only_site, build_workload(site))
    baseline_it_load = (cluster_kw + site.meter.other_it_kw) / site.meter.kw_per_log_unit
    with Campaign(site) as campaign:
        return campaign.linearize_power(load_column, {load_column: baseline_it_load, **context})


def _validate_operating_point(response: "PowerResponse", load_column: str, log_unit: str) -> None:
    it_load = response.context[load_column]
    min_logged, max_logged = response.logged_range
    lower_limit = (1 - MAX_EXTRAPOLATION_SHARE) * min_logged
    upper_limit = (1 + MAX_EXTRAPOLATION_SHARE) * max_logged
    if not lower_limit <= it_load <= upper_limit:
        raise InputError(
            f"the site's IT load of {it_load:,.6g} {log_unit} is outside the logged range of "
            f"{load_column}, {min_logged:,.6g} to {max_logged:,.6g}; "
            "set other_it_kw or log_unit under [meter]"
        )
    if response.power > MAX_COOLING_TO_IT_RATIO * it_load:
        raise InputError(
            f"the predicted cooling power of {response.power:,.6g} is more than "
            f"{MAX_COOLING_TO_IT_RATIO} times the IT load of {it_load:,.6g}; "
            f"{load_column} and the cooling power must be logged in the same unit"
        )


def _build_linear_meter(site: Site, response: "PowerResponse", load_column: str) -> Meter:
    """Build the meter whose cooling power passes through the operating point of `response`."""
    meter = site.meter
    kw_per_unit = meter.kw_per_log_unit
    cluster_kw = response.context[load_column] * kw_per_unit - meter.other_it_kw
    cooling_kw = response.power * kw_per_unit

    # Clip the slope, so that cooling power never decreases with load and is not negative at idle.
    above_idle_kw = max(cluster_kw - site.require_cluster().total_idle_power_kw, 1e-9)
    max_slope = min(cooling_kw / above_idle_kw, MAX_COOLING_TO_IT_RATIO)
    slope = round(min(max(response.slope, 0), max_slope), 4)

    overhead_kw = meter.overhead_kw + meter.other_it_kw + cooling_kw - slope * cluster_kw
    return Meter(overhead_kw=round(overhead_kw, 3), pue=1 + slope, lag_s=meter.lag_s)
