"""A bid for a curtailment event: the lowest power cap at which the jobs meet their constraints."""

from dataclasses import dataclass, replace

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.constraints import PROGRAM_LIMIT
from flexhall.bidding.markets.products import Product
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.interval_problems import IntervalProblem
from flexhall.bidding.search.log_problems import LogIntervalProblem
from flexhall.bidding.search.optimizers.minimum_cap import find_minimum_power_cap
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.scenarios import BidInterval, CommittedBid
from flexhall.bidding.search.validation import (
    ValidationResult,
    attach_validation_summary,
    describe_binding_constraints,
    validate_in_order,
)
from flexhall.bidding.simulation.schedule import UNCAPPED_BID
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.bidding.workload.job_types import build_workload
from flexhall.bidding.workload.state import State
from flexhall.diagnostics import Diagnostic

_MAX_WARMUP_HOURS = 48
# Warn that the baseline may be too high if more than this share of the curtailment needs no cap.
_MAX_UNCAPPED_CURTAILMENT_SHARE = 0.2
_MISSING_PRICE_CONSTRAINT = Diagnostic("reserve_price", "the price of curtailment")


@dataclass(frozen=True)
class CurtailmentStrategy:
    """Find the lowest feasible cap for Poisson arrivals by bisection, whatever the method."""

    settings: SearchSettings
    product: Product

    def create_bid(self, context: BidContext) -> Bid:
        problem = self.build_problem(context)
        problem.on_evaluation = self.settings.start_progress_stage("Searching")
        problem.initialize_caches()
        baseline_kw = problem.contract.rules.usual_kw
        assert baseline_kw is not None
        short_log_reason = context.job_log.too_short_reason if context.job_log else None
        may_offer = problem.allows_reserve and not short_log_reason
        result, highest_infeasible = (
            _find_lowest_validated_cap(problem, baseline_kw) if may_offer else (None, None)
        )
        binding_constraints = _describe_constraints_on_cap(highest_infeasible)
        if result is None:
            problem.require_capacity()
            result = ValidationResult(problem.uncapped_evaluation)
            curtailment_kw = 0.0
            message = "No curtailment is offered: none meets the constraints."
            notes: list[str] = [short_log_reason or Diagnostic("no_feasible_cut", message)]
            if not problem.allows_reserve:
                binding_constraints = _MISSING_PRICE_CONSTRAINT
                notes = []
        else:
            curtailment_kw = baseline_kw - result.evaluation.metrics.mean_power_kw
            notes = _describe_overstated_baseline(problem, baseline_kw, curtailment_kw)

        metrics = result.evaluation.metrics
        revenue_share = float(metrics.reserve_usd.sum() / metrics.baseline_usd.sum())
        bid = attach_validation_summary(
            problem,
            result,
            capping_saving_share=metrics.saving_share - revenue_share,
            binding_constraints=binding_constraints,
            notes=notes,
        )
        assert bid.check is not None
        check = replace(bid.check, event_hours=self.product.block_hours, cut_kw=curtailment_kw)
        return replace(bid, check=check)

    def build_problem(self, context: BidContext) -> SearchProblem:
        event = context.interval or BidInterval(self.product.block_hours)
        if context.state is None:
            # Without a state, simulate `warmup_hours` uncapped to initialize the queue.
            warmup_hours = min(build_workload(context.site).warmup_hours, _MAX_WARMUP_HOURS)
            event = replace(event, committed_bids=(CommittedBid(UNCAPPED_BID, warmup_hours),))
            context = replace(context, state=State(notes=[]))
        signal_notes = self.product.filter_signal_notes(context.signal.notes)
        signal = replace(context.signal, notes=tuple(signal_notes))
        return self._build_event_problem(replace(context, signal=signal), event)

    def _build_event_problem(self, context: BidContext, event: BidInterval) -> SearchProblem:
        """Set the confidence bounds for one event, since each must meet the constraints."""
        arguments = self.settings.get_problem_arguments(context)
        return IntervalProblem(**arguments, interval=event, prediction_hours=event.hours)


class LoggedJobsCurtailmentStrategy(CurtailmentStrategy):
    """Find the lowest feasible cap for a site with a job log."""

    def _build_event_problem(self, context: BidContext, event: BidInterval) -> SearchProblem:
        assert context.job_log is not None
        arguments = self.settings.get_problem_arguments(context)
        return LogIntervalProblem(**arguments, interval=event, job_log=context.job_log)


def _find_lowest_validated_cap(
    problem: SearchProblem, baseline_kw: float
) -> tuple[ValidationResult | None, CandidateEvaluation | None]:
    """Return the lowest cap that passes validation and the highest that failed, each or None."""
    bids, highest_infeasible = find_minimum_power_cap(problem, baseline_kw)
    if not bids:
        return None, highest_infeasible
    result = validate_in_order(problem, bids)
    return (result if result.is_feasible else None), result.last_failure or highest_infeasible


def _describe_overstated_baseline(
    problem: SearchProblem, baseline_kw: float, curtailment_kw: float
) -> list[str]:
    """Return a note if the uncapped site already draws much less than `baseline_kw`."""
    uncapped_gap_kw = baseline_kw - problem.uncapped_evaluation.metrics.mean_power_kw
    if curtailment_kw <= 0 or uncapped_gap_kw <= _MAX_UNCAPPED_CURTAILMENT_SHARE * curtailment_kw:
        return []
    message = (
        f"Even uncapped, the site would be {uncapped_gap_kw:,.3g} kW below its baseline. Check "
        "that the program's baseline pays for that, and give it as usual_kw."
    )
    return [Diagnostic("cut_without_capping", message, uncapped_gap_kw=uncapped_gap_kw)]


def _describe_constraints_on_cap(highest_infeasible: CandidateEvaluation | None) -> Diagnostic:
    """Name what prevents a lower cap."""
    if highest_infeasible is None:
        return Diagnostic("idle_power", "the idle servers' power")
    labels = {PROGRAM_LIMIT: "the power of running jobs at their lowest caps"}
    return describe_binding_constraints(highest_infeasible, labels)
