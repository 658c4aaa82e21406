"""English messages for constraint results."""

import math
from collections.abc import Iterable, Sequence

from flexhall.bidding.evaluation import constraints as names
from flexhall.bidding.evaluation.constraints import ConstraintResult
from flexhall.bidding.evaluation.tracking import TRACKING_BAND
from flexhall.diagnostics import Diagnostic
from flexhall.utils.text import format_count


def describe_violations(constraints: Iterable[ConstraintResult]) -> list[Diagnostic]:
    """Return a reason for each violated constraint, whose code is the constraint's category.

    All lateness violations are merged into one reason, which names the worst job type.
    """
    violations = [constraint for constraint in constraints if not constraint.is_satisfied]
    late_violations = [result for result in violations if result.category == names.LATENESS]
    other_violations = [result for result in violations if result.category != names.LATENESS]
    reasons = [_create_reason(result, _format_violation(result)) for result in other_violations]
    if late_violations:
        worst = max(late_violations, key=lambda result: result.value - result.limit)
        message = _format_violation(worst)
        if len(late_violations) > 1:
            message += f", the worst of {len(late_violations)} job types over their limits"
        reasons.insert(0, _create_reason(worst, message))
    return reasons


def describe_marginal_violations(violations: Sequence[ConstraintResult]) -> list[Diagnostic]:
    """Return one reason for all violations that the run has too little data to confirm."""
    if not violations:
        return []
    message = (
        f"{', and '.join(describe_violations(violations))}. The limits apply to a full day, and "
        "this excess is within the sampling error of fewer hours"
    )
    constraint_names = [result.name for result in violations]
    return [Diagnostic("within_sampling_error", message, names=constraint_names)]


def _create_reason(result: ConstraintResult, message: str) -> Diagnostic:
    return Diagnostic(
        result.category, message, name=result.name, value=result.value, limit=result.limit
    )


def _format_violation(result: ConstraintResult) -> str:
    value = result.value
    limit = result.limit
    match result.category:
        case names.LATENESS:
            return f"{value:.1%} of {result.job_type} jobs were late (limit {limit:.1%})"
        case names.TRACKING:
            return (
                f"power was more than {TRACKING_BAND} R off its target {value:.1%} of the time "
                f"(limit {limit:.0%})"
            )
        case names.PROGRAM_LIMIT:
            return "power breached a limit of the program, such as an event's power limit"
        case names.TIME_LIMITS:
            return f"capping pushed {format_count(round(value), 'job')} past the time limit"
        case names.BACKLOG:
            return f"the backlog grows: only {1 - value:.1%} of the arriving work was done"
        case names.THROUGHPUT:
            return f"{value:.1%} less work was done than uncapped (limit {limit:.1%})"
        case names.PERFORMANCE_SCORE:
            return f"the mean score fell to {1 - value:.2f} (least_score {1 - limit:.2f})"
        case names.RUN_LENGTH:
            return (
                f"{limit:.4g} h, including the warm-up, is too short to show every late job and a "
                f"growing backlog; run at least {math.ceil(10 * value) / 10:g} h"
            )
        case names.VALID_DATA:
            return (
                f"the signal or the meter was missing or stale for {value:.1%} of the time "
                f"(limit {limit:.0%})"
            )
        case names.RESERVE_SIZE:
            return (
                f"the market's min_reserve_kw and step_kw allow no reserve of {value:g} kW; "
                f"the next smaller size is {limit:g} kW"
            )
        case names.PEAK_POWER:
            return f"P + R = {value:g} kW exceeds peak_kw = {limit:g}"
    raise ValueError(f"no message for constraint {result.name!r}")


def format_constraint_label(result: ConstraintResult) -> str:
    """Return a noun phrase for the constraint, such as "the deadline of train"."""
    labels = {
        names.LATENESS: f"the deadline of {result.job_type}",
        names.TRACKING: "tracking",
        names.PERFORMANCE_SCORE: "the performance score",
        names.PROGRAM_LIMIT: "the program's power limit",
        names.TIME_LIMITS: "time limits",
        names.BACKLOG: "the backlog",
        names.THROUGHPUT: "throughput",
    }
    return labels[result.category]
