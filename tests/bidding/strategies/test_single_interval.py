import numpy as np
import pandas as pd
import pytest
from support.backtests import make_dated_signal
from support.diagnostics import find_diagnostic
from support.factories import make_downsampled_signal, make_job_type, make_site

import flexhall
from flexhall import Signal


def make_state(*rows):
    return pd.DataFrame(rows, columns=["job_type", "state", "age_s", "run_s", "count"])


SITE = make_site(
    make_job_type(min_runtime_s=1800, max_runtime_s=2700, qos_threshold=2),
    servers=300,
    response_delay_s=0,
)
SIGNAL = make_dated_signal("2024-06-03", 168)
BUSY_STATE = make_state(
    *(("job", "running", age_s, age_s, 10) for age_s in range(0, 1800, 60)),
    ("job", "waiting", 1200, None, 150),
)


@pytest.fixture(scope="module")
def busy_bid():
    return flexhall.bid(SITE, SIGNAL, state=BUSY_STATE)


def test_busy_state_gets_more_power_than_empty_state(busy_bid):
    empty_bid = flexhall.bid(SITE, SIGNAL, state=make_state())

    assert busy_bid.check.from_state
    assert busy_bid.power_kw > 1.1 * empty_bid.power_kw


def test_bid_meets_limits_on_unseen_hours_from_its_state(busy_bid):
    options = {"hours": 1, "warmup_hours": 0, "state": flexhall.read_state(BUSY_STATE, SITE)}
    hourly_values = make_dated_signal("2024-06-10", 40, seed=50).values.reshape(40, -1)

    outcomes = [
        flexhall.simulate(SITE, busy_bid, Signal(values, SIGNAL.period_s), seed=seed, **options)
        for seed, values in enumerate(hourly_values, start=50)
    ]

    assert busy_bid.reserve_kw > 0
    assert np.mean([outcome.tracking_miss_share for outcome in outcomes]) <= 0.1
    assert np.mean([outcome.late_share["job"] for outcome in outcomes]) <= 0.1


def test_jobs_already_past_their_deadline_are_not_counted():
    state = make_state(("job", "waiting", 9000, None, 20))

    bid = flexhall.bid(make_site(), make_downsampled_signal(), state=state)

    assert find_diagnostic(bid.check.notes, "unavoidably_late_jobs").details["job_count"] == 20


def test_backlog_too_deep_to_clear_raises():
    state = make_state(("job", "waiting", 0, None, 3000))

    with pytest.raises(flexhall.InfeasibleError, match="until the backlog has cleared"):
        flexhall.bid(make_site(), make_downsampled_signal(), state=state)
