"""Verdicts of runs in which few or no jobs are late, and of runs that are too short."""

import json

import numpy as np
import pytest
from support.diagnostics import get_codes
from support.factories import UNCAPPED_BID, make_constant_signal, make_job_type, make_site

import flexhall
from flexhall import Bid


@pytest.mark.parametrize("hours", [1.5, 6, 23, 24, 60, 200])
@pytest.mark.parametrize("policy", ["deadline", "aqa"])
def test_bid_that_starves_long_job_type_is_never_feasible(policy, hours):
    long_type = make_job_type(name="long", nodes=4, min_runtime_s=3 * 3600, max_runtime_s=4 * 3600)
    site = make_site(make_job_type(name="short"), long_type, servers=200)
    bid = Bid(power_kw=31, reserve_kw=0, policy=policy, weights={"short": 1, "long": 0})

    outcome = flexhall.simulate(site, bid, make_constant_signal(), hours=hours)

    assert not outcome.feasible
    # The long type's deadline is 15 h, so none is late until 15 h after the warm-up.
    assert (outcome.late_share["long"] == 0) == (hours < 16)


def test_growing_backlog_is_infeasible_before_any_job_is_late():
    # The jobs need 70 kW above the 100 kW of the idle servers.
    site = make_site(make_job_type(qos_threshold=80, max_runtime_s=100), servers=1000)

    outcome = flexhall.simulate(site, Bid(167, 0), make_constant_signal(), hours=24)

    assert outcome.late_share == {"job": 0}
    assert outcome.work_done_share == pytest.approx(67 / 70, abs=0.005)
    (reason,) = outcome.reasons
    assert reason.code == "backlog"


def test_run_of_24_hours_can_be_feasible():
    assert flexhall.simulate(make_site(), UNCAPPED_BID, make_constant_signal(), hours=24).feasible


@pytest.mark.parametrize("hours", [0.5, 1, 23.9])
def test_run_shorter_than_24_hours_has_no_verdict(hours):
    outcome = flexhall.simulate(make_site(), UNCAPPED_BID, make_constant_signal(), hours=hours)

    assert (outcome.feasible, outcome.verdict) == (None, "no verdict")
    (reason,) = outcome.reasons
    assert reason.code == "run_length"
    assert "at least 24 h" in reason


@pytest.mark.parametrize(
    ("site", "bid", "expected_code"),
    [
        (make_site(), Bid(60, 30), "tracking"),
        (make_site(), Bid(6, 0), "lateness"),
        (make_site(make_job_type(qos_threshold=500)), Bid(6, 0), "backlog"),
        (
            make_site(make_job_type(time_limit_s=120), utilization=0.5),
            Bid(11, 4, "aqa"),
            "time_limits",
        ),
        (make_site(market={"peak_kw": 19}), Bid(20, 0), "peak_power"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_short_run_with_clear_violation_is_not_feasible(site, bid, expected_code):
    outcome = flexhall.simulate(site, bid, flexhall.synthetic_signal(3))

    assert (outcome.feasible, outcome.verdict) == (False, "not feasible")
    assert expected_code in get_codes(outcome.reasons)
    assert "run_length" not in get_codes(outcome.reasons)


@pytest.mark.parametrize(("hours", "expected"), [(2, None), (23, False), (24, False)])
def test_miss_share_of_one_fifth_is_conclusive_only_in_long_run(hours, expected):
    # A signal of -1 asks for 26 kW, which is 6 kW more than the cluster can draw.
    signal = flexhall.Signal(np.repeat([0.0, -1.0], [48, 12]), period_s=10)
    site = make_site(standby_power_w=400, response_delay_s=0)

    outcome = flexhall.simulate(site, Bid(18, 8), signal, hours=hours)

    assert outcome.tracking_miss_share == pytest.approx(0.2)
    assert outcome.feasible is expected


def test_short_run_from_empty_cluster_is_not_failed_for_backlog():
    site = make_site(make_job_type(min_runtime_s=36_000, max_runtime_s=40_000), servers=5000)

    outcome = flexhall.simulate(site, UNCAPPED_BID, make_constant_signal(period_s=60), hours=8)

    assert outcome.work_done_share == 0
    assert outcome.feasible is None


def test_commands_report_no_verdict(run_cli, tmp_path):
    UNCAPPED_BID.save(tmp_path / "bid.json")

    summary = run_cli("simulate W6 --bid bid.json --hours 0.1 --trace trace --report run.html")
    settled = json.loads(run_cli("settle trace --json"))

    for text in (summary, (tmp_path / "run.html").read_text(encoding="utf-8")):
        assert "no verdict" in text
        assert "not feasible" not in text
    assert (settled["feasible"], settled["verdict"]) == (None, "no verdict")
