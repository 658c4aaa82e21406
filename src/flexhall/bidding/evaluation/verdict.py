"""Decide whether a run is feasible, is not feasible, or has too little data for a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flexhall.bidding.evaluation import constraints as names
from flexhall.bidding.evaluation.constraints import ConstraintResult
from flexhall.bidding.evaluation.messages import describe_marginal_violations, describe_violations
from flexhall.diagnostics import Diagnostic

VERDICTS = {True: "feasible", False: "not feasible", None: "no verdict"}

_Z_SCORE = 2.326  # one-sided 99%
_INDEPENDENT_SAMPLES_PER_HOUR = 2  # misses and late jobs come in bursts
# Completed work follows the signal from hour to hour, so it varies more than its limit suggests.
_MIN_WORK_SHARE_FOR_VARIANCE = 0.1


@dataclass(frozen=True)
class Sample:
    """How much data a run's shares were measured on.

    Attributes:
        observed_share: The scored time with valid data, as a share of the time to which the limits
            apply. It is 1 for a run of full length.
        hours: The scored time.
        reserve_hours: The scored time with valid data and reserve.
        backlog_hours: The time over which the backlog was measured, or 0 if the cluster was then
            still filling.
        job_counts: Denominator of the late share, by job type.
    """

    observed_share: float
    hours: float
    reserve_hours: float
    backlog_hours: float
    job_counts: dict[str, int]

    def compute_margin(self, constraint: ConstraintResult) -> float:
        """Return how far the value must exceed its limit to rule out sampling error.

        This is a one-sided score test for a proportion, with the finite population correction.
        A constraint that is not a share has no sampling error.
        """
        if self.observed_share >= 1:
            return 0
        share = constraint.limit
        match constraint.category:
            case names.TRACKING | names.PERFORMANCE_SCORE:
                sample_count = _INDEPENDENT_SAMPLES_PER_HOUR * self.reserve_hours
            case names.LATENESS:
                job_count = self.job_counts[constraint.job_type]
                sample_count = min(_INDEPENDENT_SAMPLES_PER_HOUR * self.hours, job_count)
            case names.BACKLOG | names.THROUGHPUT:
                hours = self.backlog_hours if constraint.category == names.BACKLOG else self.hours
                sample_count = _INDEPENDENT_SAMPLES_PER_HOUR * hours
                share = min(max(share, _MIN_WORK_SHARE_FOR_VARIANCE), 0.5)
            case _:
                return 0
        if not sample_count:
            return math.inf
        variance = share * (1 - share) / sample_count * (1 - self.observed_share)
        return _Z_SCORE * math.sqrt(variance)


def decide_verdict(
    constraints: Sequence[ConstraintResult],
    data_requirements: Sequence[ConstraintResult],
    sample: Sample,
) -> tuple[bool | None, list[Diagnostic]]:
    """Return whether the run is feasible, or None if that is undecided, and the reasons.

    A run is feasible only if it meets `data_requirements`, such as its minimum length. A violation
    of `constraints` beyond the sampling error makes it infeasible in any case.
    """
    violations = [result for result in constraints if not result.is_satisfied]
    if any(result.value > result.limit + sample.compute_margin(result) for result in violations):
        return False, describe_violations(violations)
    reasons = describe_violations(data_requirements) or describe_marginal_violations(violations)
    return (None if reasons else True), reasons
