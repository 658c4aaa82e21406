"""Decide whether a measured fall in power may be claimed as a saving."""

from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice import Estimate
from flexhall.cooling.analysis.baseline import Baseline, HourlyMeans
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import FloatArray

# Violations are tolerated up to the baseline's share of hours, clipped to this range.
_TOLERATED_VIOLATION_SHARES = (0.01, 0.05)
_MAX_UNMONITORED_SHARE = 0.05


@dataclass(frozen=True)
class LimitCompliance:
    """Shares of hours in which a limit was violated or unmonitored.

    Attributes:
        violation_share: Hours under advice with a violation.
        baseline_violation_share: Baseline hours with a violation.
        unmonitored_share: Hours of the estimate in which no valid reading shows that every limit
            was either satisfied or violated.
    """

    violation_share: float
    baseline_violation_share: float
    unmonitored_share: float


@dataclass(frozen=True)
class SavingEvidence:
    """Everything that the verdict depends on.

    Attributes:
        has_moved_setpoint: Whether a setpoint differs from the operator's by more than chance.
        unchanged_share: The saving in the hours at the operator's setpoints, if that is at least
            half of the saving in the other hours, or else None.
    """

    saving_share: Estimate
    baseline: Baseline
    compliance: LimitCompliance
    has_moved_setpoint: bool
    unchanged_share: float | None


def assess_limit_compliance(
    cooling: CoolingConfig,
    readings: CleanedReadings,
    *,
    baseline_hours: HourlyMeans,
    estimated_hours: HourlyMeans,
    advised_times_s: FloatArray,
) -> LimitCompliance:
    """Measure how well the limits were kept.

    Args:
        estimated_hours: The hours that the saving covers.
        advised_times_s: The time of every row under advice. A violation counts even in an hour
            that the saving excludes.
    """
    ceilings = [bound.ceiling for bound in list_limit_bounds(cooling)]
    row_hours = readings.times_s // 3600
    is_violated = readings.worst_levels > ceilings
    violation_hours = row_hours[is_violated.any(axis=1)]
    # An adjusted level over the ceiling means that a failed sensor may hide a violation.
    is_observed = is_violated | (readings.adjusted_levels <= ceilings)
    is_monitored = np.ones(len(estimated_hours.times_s), bool)
    for is_bound_observed in is_observed.T:
        is_monitored &= np.isin(estimated_hours.times_s // 3600, row_hours[is_bound_observed])

    def compute_violation_share(times_s: FloatArray) -> float:
        return float(np.isin(np.unique(times_s // 3600), violation_hours).mean())

    return LimitCompliance(
        violation_share=compute_violation_share(advised_times_s),
        baseline_violation_share=compute_violation_share(baseline_hours.times_s),
        unmonitored_share=float((~is_monitored).mean()),
    )


def describe_violations(compliance: LimitCompliance) -> list[Diagnostic]:
    """Compare the periods' shares of hours with a violation, if there was any under advice."""
    if not compliance.violation_share:
        return []
    return [
        Diagnostic(
            "violations_under_advice",
            f"A limit was violated in {compliance.violation_share:.1%} of the hours under advice, "
            f"against {compliance.baseline_violation_share:.1%} of the baseline's.",
            advised_share=compliance.violation_share,
            baseline_share=compliance.baseline_violation_share,
        )
    ]


def determine_verdict(evidence: SavingEvidence) -> Diagnostic:
    """Conclude in one sentence. Only the code "significant_saving" claims a saving."""
    share = evidence.saving_share
    if share.low <= 0 <= share.high:
        code = "not_significant"
        conclusion = "which is not statistically significant"
    elif share.expected < 0:
        code = "significant_increase"
        conclusion = "which is statistically significant"
    elif objection := _find_objection(evidence):
        code = objection.code
        conclusion = f"but no saving can be claimed: {objection}"
    else:
        code = "significant_saving"
        conclusion = "which is statistically significant"
    direction = "less" if share.expected > 0 else "more"
    return Diagnostic(
        code,
        f"The plant drew {abs(share.expected):.1%} {direction} than its baseline, {conclusion}.",
        saving_share=share.expected,
    )


def _find_objection(evidence: SavingEvidence) -> Diagnostic | None:
    """Return the first reason why a significant fall in power is not a saving, as a clause."""
    compliance = evidence.compliance
    tolerated_share = np.clip(compliance.baseline_violation_share, *_TOLERATED_VIOLATION_SHARES)
    if compliance.violation_share > tolerated_share:
        return Diagnostic(
            "limit_violated",
            f"a limit was violated in {compliance.violation_share:.1%} of the hours under advice "
            f"(at most {tolerated_share:.1%} is allowed)",
        )
    if not evidence.baseline.accurate:
        return Diagnostic("inaccurate_baseline", "the baseline is too inaccurate")
    if not evidence.has_moved_setpoint:
        return Diagnostic(
            "no_setpoint_moved", "no setpoint is known to have moved beyond its usual variation"
        )
    if evidence.unchanged_share is not None:
        return Diagnostic(
            "unrelated_to_setpoints",
            f"it also drew {evidence.unchanged_share:.1%} less in the hours at the operator's "
            "own setpoints",
        )
    if compliance.unmonitored_share > _MAX_UNMONITORED_SHARE:
        return Diagnostic(
            "limits_unmonitored",
            f"a limit was unmonitored in {compliance.unmonitored_share:.1%} of the hours (at most "
            f"{_MAX_UNMONITORED_SHARE:.0%} is allowed), so ingest its sensors' readings",
        )
    return None
