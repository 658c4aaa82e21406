"""Search problems for a site whose jobs come from a log."""

from dataclasses import dataclass
from functools import cached_property

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.references import get_interval_loss_limit, get_steady_loss_limit
from flexhall.bidding.search.capacity_check import raise_for_interval_violations
from flexhall.bidding.search.evaluators import LogEvaluator
from flexhall.bidding.search.interval_problems import DEFAULT_SCENARIO_COUNTS, ScenarioCounts
from flexhall.bidding.search.log_scenarios import LogScenarioSampler
from flexhall.bidding.search.problem import SearchProblem, Split
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.workload.cohorts import build_log_cohorts
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.job_types import Workload, build_logged_workload
from flexhall.utils.arrays import StructuredArray

_DAY_COUNTS = {Split.TRAINING: 14, Split.HOLDOUT: 28}
_FIRST_DAY_INDICES = {Split.TRAINING: 0, Split.HOLDOUT: 1}


@dataclass(eq=False, kw_only=True)
class LogProblem(SearchProblem):
    """Find a bid that is feasible on whole days of the log. Training and holdout days alternate."""

    job_log: JobLog

    @cached_property
    def workload(self) -> Workload:
        return build_logged_workload(self.site)

    def _build_evaluator(self, split: Split) -> LogEvaluator:
        scenarios = self._create_log_sampler(split).sample_steady(_DAY_COUNTS[split])
        max_loss_share = get_steady_loss_limit(self.site)
        return LogEvaluator(scenarios, self.contract, max_loss_share, interval_scenario_count=0)

    def _create_log_sampler(self, split: Split) -> LogScenarioSampler:
        day_starts_s = self.job_log.day_starts_s - self.job_log.start_s
        first_day_index = _FIRST_DAY_INDICES[split] % len(day_starts_s)
        return LogScenarioSampler(
            site=self.site,
            workload=self.workload,
            signal=self.get_signal(split),
            seed=(self.seed, int(split)),
            job_log=self.job_log,
            cohorts=self._cohorts,
            day_starts_s=day_starts_s[first_day_index::2],
        )

    @cached_property
    def _cohorts(self) -> StructuredArray:
        return build_log_cohorts(self.site, self.job_log)


@dataclass(eq=False, kw_only=True)
class LogIntervalProblem(LogProblem):
    """Find a bid for `interval` from a state. Afterwards, scenarios run uncapped."""

    interval: BidInterval
    scenario_counts: ScenarioCounts = DEFAULT_SCENARIO_COUNTS

    def _select_follow_up_bid(self, uncapped_bid: Bid) -> Bid:
        return uncapped_bid

    def _build_evaluator(self, split: Split) -> LogEvaluator:
        assert self.state is not None
        scenario_count = self.scenario_counts.get_count(split)
        sampler = self._create_log_sampler(split)
        scenarios = sampler.sample_interval(self.state, self.interval, scenario_count)
        max_loss_share = get_interval_loss_limit(self.site)
        return LogEvaluator(scenarios, self.contract, max_loss_share, scenario_count)

    def _raise_for_uncapped_violations(self) -> None:
        raise_for_interval_violations(self.holdout_scenarios, self.uncapped_evaluation)
