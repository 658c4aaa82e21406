"""Select the bidding strategy for a product, a workload and a horizon."""

from enum import Enum, auto

from flexhall.bidding.markets.products import CurtailmentProduct, Product
from flexhall.bidding.search.interval_problems import DEFAULT_SCENARIO_COUNTS
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.bidding.strategies.curtailment import (
    CurtailmentStrategy,
    LoggedJobsCurtailmentStrategy,
)
from flexhall.bidding.strategies.interface import BiddingStrategy, SearchSettings
from flexhall.bidding.strategies.logged_jobs import LoggedJobsStrategy
from flexhall.bidding.strategies.methods import DEFAULT_METHOD
from flexhall.bidding.strategies.rolling_horizon import (
    ROLLING_SCENARIO_COUNTS,
    RollingHorizonStrategy,
)
from flexhall.bidding.strategies.single_interval import SingleIntervalStrategy
from flexhall.bidding.strategies.steady_state import SteadyStateStrategy
from flexhall.bidding.workload.job_types import LoggedWorkload, Workload
from flexhall.errors import InputError


class Horizon(Enum):
    """The time that a strategy bids for."""

    STEADY = auto()  # indefinitely, with no state
    SINGLE_INTERVAL = auto()  # one interval from a state
    ROLLING = auto()  # block after block, each from a state


def select_strategy(
    product: Product, workload: Workload, horizon: Horizon, settings: SearchSettings
) -> BiddingStrategy:
    # Compile the policy here, so that the search's threads do not each compile it.
    _ = find_policy(settings.policy).compiled
    if isinstance(workload, LoggedWorkload):
        return _select_logged_strategy(product, horizon, settings)
    if isinstance(product, CurtailmentProduct):
        return CurtailmentStrategy(settings, product)
    match horizon:
        case Horizon.STEADY:
            return SteadyStateStrategy(settings)
        case Horizon.SINGLE_INTERVAL:
            return SingleIntervalStrategy(settings)
        case Horizon.ROLLING:
            return RollingHorizonStrategy(settings)


def _select_logged_strategy(
    product: Product, horizon: Horizon, settings: SearchSettings
) -> BiddingStrategy:
    if settings.method is not DEFAULT_METHOD or not settings.validate:
        raise InputError(
            f"a site with a job_log needs method 'verified' and check=True, got method "
            f"{settings.method.name!r} and check={settings.validate}; remove job_log to bid on "
            "Poisson arrivals"
        )
    if isinstance(product, CurtailmentProduct):
        return LoggedJobsCurtailmentStrategy(settings, product)
    if horizon is Horizon.ROLLING:
        return LoggedJobsStrategy(settings, ROLLING_SCENARIO_COUNTS)
    return LoggedJobsStrategy(settings, DEFAULT_SCENARIO_COUNTS)
