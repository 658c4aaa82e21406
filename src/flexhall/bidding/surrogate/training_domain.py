"""The policies and the ranges of sites and signals that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from flexhall.bidding.surrogate.signal_statistics import SignalStatistics
from flexhall.bidding.workload.job_types import Workload
from flexhall.config import Site
from flexhall.diagnostics import Diagnostic

ParameterRanges = dict[str, tuple[float, float]]  # (minimum, maximum) by parameter name

# Site keys that affect the simulator but are not inputs of the network.
_UNSUPPORTED_SITE_KEYS = "job_log", "speed_points", "grace_s", "min_speed_share"
_SUFFICIENT_SIGNAL_HOURS = 45


@dataclass(frozen=True)
class TrainingDomain:
    """The inputs that a model was trained on.

    Attributes:
        policies: The policies in the training samples.
        ranges: The minimum and maximum of each site and signal parameter in the training samples,
            by a description of the parameter.
        predicts_all_constraints: False for a model from the `paper` preset, which predicts only
            the CONDOR paper's three costs.
    """

    policies: list[str]
    ranges: ParameterRanges
    predicts_all_constraints: bool


def compute_parameter_ranges(
    site: Site, workload: Workload, signal_statistics: SignalStatistics
) -> ParameterRanges:
    """Return the range of each parameter over the job types of one site."""
    cluster = site.require_cluster()
    job_types = site.job_types
    min_above_idle_w = workload.min_power_w - cluster.idle_power_w
    max_above_idle_w = workload.max_power_w - cluster.idle_power_w
    standby_above_idle_w = (cluster.standby_power_w or cluster.idle_power_w) - cluster.idle_power_w
    min_power_ratio = min_above_idle_w / max_above_idle_w
    max_slowdown = workload.max_runtime_s / workload.min_runtime_s
    signal_hours = min(signal_statistics.hours, _SUFFICIENT_SIGNAL_HOURS)

    # The keys are stored in model files and must not change. A constant in a list widens the range
    # to that value, because the values in between are no harder to predict than the sampled ones.
    values_by_name: dict[str, list[float]] = {
        "the number of job types": [len(job_types)],
        "servers": [cluster.servers],
        "utilization": [cluster.utilization],
        "response_delay_s": [cluster.response_delay_s],
        "nodes over servers": [0, *(job_type.nodes / cluster.servers for job_type in job_types)],
        "min_runtime_s": [job_type.min_runtime_s for job_type in job_types],
        "max_runtime_s over min_runtime_s": [1, *max_slowdown],
        "the lowest cap over max_power_w, above idle": [1, *np.minimum(min_power_ratio, 1)],
        "a job's energy at the lowest cap over uncapped": [1, *(min_power_ratio * max_slowdown)],
        "a type's power over the mean, above idle": list(
            max_above_idle_w / workload.mean_power_above_idle_w
        ),
        "standby power over the mean job's, above idle": [
            0,
            standby_above_idle_w / workload.mean_power_above_idle_w,
        ],
        "qos_threshold": [job_type.qos_threshold for job_type in job_types],
        "the deadline in seconds": [
            (1 + job_type.qos_threshold) * job_type.min_runtime_s for job_type in job_types
        ],
        "runtime_cv": [job_type.runtime_cv for job_type in job_types],
        "the signal's period in seconds": [signal_statistics.period_s],
        "the hours of signal to search on": [signal_hours, _SUFFICIENT_SIGNAL_HOURS],
        "the signal's standard deviation": [signal_statistics.std],
    }
    return {name: (min(values), max(values)) for name, values in values_by_name.items()}


def merge_parameter_ranges(site_ranges: Sequence[ParameterRanges]) -> ParameterRanges:
    """Return ranges that contain all `site_ranges`, rounded outward to two significant digits."""
    merged = {}
    for name in site_ranges[0]:
        minima, maxima = zip(*(ranges[name] for ranges in site_ranges), strict=True)
        merged[name] = (
            _round_to_two_digits(min(minima), ROUND_FLOOR),
            _round_to_two_digits(max(maxima), ROUND_CEILING),
        )
    return merged


def find_out_of_range_parameter(
    site_ranges: ParameterRanges, training_ranges: ParameterRanges
) -> Diagnostic | None:
    """Describe the first parameter in `site_ranges` that is outside its training range."""
    for name, (site_min, site_max) in site_ranges.items():
        lower, upper = training_ranges[name]
        if site_min < lower or site_max > upper:
            value = site_min if site_min < lower else site_max
            return Diagnostic(
                "outside_training_range",
                f"{name} is {value:,.6g}, outside the training range of "
                f"{lower:,.6g} to {upper:,.6g}",
                parameter=name,
                value=value,
                lower=lower,
                upper=upper,
            )
    return None


def diagnose_unsupported_site(site: Site) -> Diagnostic | None:
    """Describe the first key set in `site` that no model can support."""
    for table in site.cluster, *site.job_types:
        for key in _UNSUPPORTED_SITE_KEYS:
            if getattr(table, key, None):
                return Diagnostic(
                    "unsupported_site_key",
                    f"the site sets {key}, which is not an input of the model",
                    key=key,
                )
    return None


def _round_to_two_digits(value: float, rounding: str) -> float:
    return float(Context(prec=2, rounding=rounding).create_decimal(str(value)))
