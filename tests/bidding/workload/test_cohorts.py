"""Replays of logged jobs that are small enough to trace by hand."""

from dataclasses import replace

import pandas as pd
import pytest
from support.factories import UNCAPPED_BID, make_constant_signal, make_job_type, make_site

from flexhall import Bid, simulate


def replay_jobs(site, bid, rows, trace=None):
    jobs = pd.DataFrame(rows, columns=["submit_s", "run_s", "nodes", "limit_s"])
    signal = make_constant_signal()
    return simulate(site, bid, signal, jobs=jobs, hours=1, warmup_hours=0, trace=trace)


@pytest.mark.parametrize("policy", ["deadline", "aqa"])
def test_replay_starts_each_job_with_its_own_node_count(tmp_path, policy):
    site = make_site(make_job_type(nodes=16))
    rows = [(0, 600, 30, None), (10, 100, 25, None), (20, 50, 0.5, None)]
    replay_jobs(site, replace(UNCAPPED_BID, policy=policy), rows, trace=tmp_path)

    traced_jobs = pd.read_csv(tmp_path / "jobs.csv").sort_values("arrival_s")
    assert traced_jobs[["start_s", "end_s", "nodes"]].to_numpy().tolist() == [
        [0, 600, 30],
        [600, 700, 25],
        [600, 650, 0.5],
    ]
    power_kw = pd.read_csv(tmp_path / "power.csv", index_col="time_s")["power_kw"]
    idle_kw = 5
    assert power_kw[[0, 600, 700]].tolist() == pytest.approx([idle_kw + 9, idle_kw + 7.65, idle_kw])


def test_replay_under_cap_reports_impact_and_kills():
    # The 6 kW limit fits one job at 200 W, where it runs at two thirds of its speed.
    site = make_site(make_job_type(nodes=10, time_limit_s=9999, min_speed_share=0, grace_s=9999))
    rows = [(0, 1000, 10, 1400), (0, 1000, 10, 1000), (0, 1000, 10, 1600)]
    outcome = replay_jobs(site, Bid(power_kw=6, reserve_kw=0), rows)

    assert outcome.jobs_killed == 1  # the second job reaches its limit even uncapped
    assert outcome.impact.added_wait_s == pytest.approx((0 + 1500 + 3000) / 3)
    assert outcome.impact.added_run_s == pytest.approx((500 + 500 + 200) / 3)
    assert outcome.impact.node_hours_lost == pytest.approx(10 * 600 / 3600)
    # The throughput loss of 20% exceeds its limit of 15%.
    assert any("20.0%" in reason and "15.0%" in reason for reason in outcome.reasons)
