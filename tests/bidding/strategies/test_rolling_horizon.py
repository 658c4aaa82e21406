from dataclasses import replace

import pandas as pd
import pytest
from support.backtests import make_backtest_site
from support.factories import make_job_type, make_site

import flexhall
from flexhall import Signal, State
from flexhall.bidding.search.scenarios import BidInterval
from flexhall.bidding.strategies.interface import BidContext, SearchSettings
from flexhall.bidding.strategies.rolling_horizon import RollingHorizonStrategy

SETTINGS = SearchSettings("deadline", thread_count=1)


def create_first_bid(signal_values):
    signal = Signal(signal_values, 30)
    context = BidContext(make_backtest_site(), signal, seed=0, state=State())
    return RollingHorizonStrategy(SETTINGS).create_bid(context)


@pytest.fixture(scope="module")
def signal_values():
    return flexhall.synthetic_signal(100).values[::15]


def test_block_bid_carries_holdout_check_within_limits(signal_values):
    bid = create_first_bid(signal_values)

    assert bid.reserve_kw > 0
    assert bid.check.signal_hours == pytest.approx(50)
    assert 0 < bid.check.tracking_miss_share.bound <= 0.1


def test_block_bid_backs_off_when_holdout_signal_is_stronger(signal_values):
    segments = signal_values.reshape(20, -1).copy()
    segments[::2] *= 0.6  # the training segments

    bid = create_first_bid(segments.ravel())

    assert bid.check.back_offs > 0
    assert bid.reserve_kw > 0
    assert bid.check.tracking_miss_share.bound <= 0.1


def test_steady_bid_follows_change_of_meter(signal_values):
    site = make_backtest_site()
    context = BidContext(site, Signal(signal_values, 30), seed=0, state=State())
    strategy = RollingHorizonStrategy(SETTINGS)
    first_bid = strategy.create_bid(context)
    shifted_site = site.model_copy(
        update={"meter": site.meter.model_copy(update={"overhead_kw": 50})}
    )

    second_bid = strategy.create_bid(replace(context, site=shifted_site, start_s=3600))

    assert second_bid.then.power_kw == pytest.approx(first_bid.then.power_kw + 50, abs=3)


def test_validation_rejects_deferral_of_work_due_after_lookahead(signal_values):
    job_type = make_job_type(min_runtime_s=300, max_runtime_s=450, qos_threshold=80)
    site = make_site(job_type, servers=200, response_delay_s=0)
    context = BidContext(site, Signal(signal_values, 30), seed=0, state=State())
    problem = RollingHorizonStrategy(SETTINGS).build_problem(context)
    idle_cap = replace(problem.space.uncapped_bid, power_kw=site.cluster.total_idle_power_kw + 1)

    evaluation = problem.evaluate_on_holdout(idle_cap)

    assert not evaluation.get_constraint("backlog").is_satisfied
    assert problem.uncapped_evaluation.is_feasible


def test_free_energy_gives_saving_interval_of_zero(signal_values):
    signal = Signal(signal_values, 30)
    context = BidContext(make_backtest_site(), signal, seed=0, prices={"energy": 0}, state=State())

    check = RollingHorizonStrategy(SETTINGS).create_bid(context).check

    assert (check.saving_share, check.saving_share_interval) == (0, (0, 0))


def test_backlog_that_outlasts_block_is_cleared_uncapped(signal_values):
    job_type = make_job_type(min_runtime_s=300, max_runtime_s=450, qos_threshold=20)
    site = make_site(job_type, servers=200, utilization=0.5, response_delay_s=0)
    table = pd.DataFrame({"job_type": ["job"], "state": "waiting", "age_s": 0, "count": 3800})
    state = flexhall.read_state(table, site)
    context = BidContext(
        site, Signal(signal_values, 30), seed=0, state=state, interval=BidInterval(0.25)
    )

    bid = RollingHorizonStrategy(SETTINGS).create_bid(context)

    assert bid.reserve_kw == 0
    assert bid.then.power_kw == bid.power_kw
    assert bid.check.late_share["job"].value <= 0.1
