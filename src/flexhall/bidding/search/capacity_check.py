"""Raise an `InfeasibleError` that explains why a site's work does not fit even uncapped."""

from collections.abc import Sequence

from flexhall.bidding.evaluation.constraints import BACKLOG, THROUGHPUT, ConstraintResult
from flexhall.bidding.evaluation.messages import describe_violations
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.scenarios import ScenarioSet
from flexhall.errors import InfeasibleError


def raise_for_violations(
    scenarios: ScenarioSet, policy: str, reasons: Sequence[str], hint: str
) -> None:
    """Raise `InfeasibleError` if there is any reason why the uncapped run is infeasible."""
    if not reasons:
        return
    if peak_kw := scenarios.site.market.peak_kw:
        hint = f"Raise peak_kw, which holds the site to {peak_kw:g} kW. {hint}"
    period_s = scenarios.signal.period_s
    if scenarios.workload.min_runtime_s.min() < period_s:
        hint += f" (a job holds its nodes for at least one tick of {period_s:g} s)"
    raise InfeasibleError(
        f"the work does not fit even uncapped, under policy {policy!r}: "
        f"{'; '.join(reasons)}. {hint}"
    )


def raise_for_interval_violations(scenarios: ScenarioSet, uncapped: CandidateEvaluation) -> None:
    """Raise `InfeasibleError` if a measured value, not only its upper bound, exceeds its limit.

    Completed work is exempt, since one interval may end with a longer queue than it began with.
    """
    measured = [
        ConstraintResult.from_measurement(result.name, result.value, result.limit)
        for result in uncapped.constraints
        if result.name not in (BACKLOG, THROUGHPUT)
    ]
    hint = "Offer no reserve, and run uncapped until the backlog has cleared"
    raise_for_violations(scenarios, uncapped.bid.policy, describe_violations(measured), hint)
