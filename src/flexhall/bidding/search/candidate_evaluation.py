"""The result of simulating one candidate bid on a scenario set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import (
    BACKLOG,
    LATENESS,
    PERFORMANCE_SCORE,
    PROGRAM_LIMIT,
    THROUGHPUT,
    TIME_LIMITS,
    TRACKING,
    ConstraintResult,
    is_feasible,
)
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.utils.arrays import FloatArray

_MIN_VIOLATION_RATIO = 1.5  # for a violated constraint whose limit is zero


@dataclass(frozen=True, eq=False)
class CandidateEvaluation:
    """A bid with its metrics and its constraints.

    Attributes:
        constraints: Each has an upper confidence bound for unseen data.
        late_bound: The reported upper bound on each job type's late share. Unlike the bound in
            `constraints`, it is above zero even if no job was late.
    """

    bid: Bid
    metrics: MetricsTable
    constraints: tuple[ConstraintResult, ...]
    late_bound: FloatArray

    @cached_property
    def is_feasible(self) -> bool:
        return is_feasible(self.constraints)

    @property
    def miss_bound(self) -> float:
        return min(self.get_constraint(TRACKING).upper_bound, 1)

    @property
    def lateness_constraints(self) -> list[ConstraintResult]:
        return [result for result in self.constraints if result.category == LATENESS]

    @property
    def lateness_ratios(self) -> FloatArray:
        return np.array([result.ratio for result in self.lateness_constraints])

    def get_constraint(self, name: str) -> ConstraintResult:
        return next(result for result in self.constraints if result.name == name)

    def get_constraint_ratio(self, name: str) -> float:
        return self.compute_ratio(self.get_constraint(name))

    def compute_ratio(self, result: ConstraintResult) -> float:
        """Return the constraint ratio, which exceeds 1 exactly when the constraint is violated.

        If the limit is zero, the ratio grows with the rate of violations, so that optimizers have
        a gradient.
        """
        if result.name == TIME_LIMITS and result.value:
            killed_percent = 100 * result.value / max(self.metrics.counted_jobs.sum(), 1)
            return _MIN_VIOLATION_RATIO + killed_percent
        if result.name == PROGRAM_LIMIT and result.value:
            return _MIN_VIOLATION_RATIO + result.value / len(self.metrics.hours)
        return max(result.ratio, 0)

    @cached_property
    def constraint_ratios(self) -> FloatArray:
        """The ratios as a vector for optimizers, in the order of the surrogate's outputs.

        That order is tracking, completed work, time limits, and each job type's lateness.
        A violated rule of the program adds to the tracking entry.
        """
        program_rules = (self.get_constraint(PROGRAM_LIMIT), self.get_constraint(PERFORMANCE_SCORE))
        program_ratio = sum(
            self.compute_ratio(rule) for rule in program_rules if not rule.is_satisfied
        )
        work = next(result for result in self.constraints if result.name in (BACKLOG, THROUGHPUT))
        return np.array(
            [
                self.get_constraint_ratio(TRACKING) + program_ratio,
                self.compute_ratio(work),
                self.get_constraint_ratio(TIME_LIMITS),
                *self.lateness_ratios,
            ]
        )

    def find_binding_constraints(self) -> list[ConstraintResult]:
        """Return the two worst violated constraints, or else the one nearest to its limit."""
        worst, second_worst, *_ = sorted(self.constraints, key=self.compute_ratio, reverse=True)
        return [worst] if second_worst.is_satisfied else [worst, second_worst]


def get_sort_key(evaluation: CandidateEvaluation) -> tuple[float, float]:
    """Order candidates by total violation, and feasible ones by saving. The best sorts first."""
    violation = float(np.log(np.maximum(evaluation.constraint_ratios, 1)).sum())
    return violation, -evaluation.metrics.saving_share
