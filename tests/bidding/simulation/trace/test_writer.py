"""A trace conserves nodes, work and energy, and reproduces every reported figure."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reference_simulator
from support.factories import (
    UNCAPPED_BID,
    make_constant_signal,
    make_job_type,
    make_random_case,
    make_site,
)

import flexhall


class TraceTables:
    """A trace as a user would read it, with pandas alone."""

    def __init__(self, directory):
        self.metadata = json.loads(Path(directory, "run.json").read_text())
        self.site = flexhall.Site(**self.metadata["site"])
        self.power = pd.read_csv(Path(directory, "power.csv"))
        self.jobs = pd.read_csv(Path(directory, "jobs.csv"))
        self.period_s = self.power["time_s"][1]
        by_type = pd.read_csv(Path(directory, "types.csv")).pivot(
            index="time_s", columns="job_type"
        )
        self.running_jobs = by_type["running_jobs"]
        self.cap_w = by_type["cap_w"]
        self.job_types = pd.DataFrame(self.metadata["site"]["job_types"]).set_index("name")
        self.speed = self.cap_w.copy()
        for job_type in self.site.job_types:
            caps_w = self.cap_w[job_type.name]
            self.speed[job_type.name] = reference_simulator.compute_speed(job_type, caps_w)


def simulate_with_trace(seed, policy):
    site, bid, signal = make_random_case(seed, policy)
    with tempfile.TemporaryDirectory() as directory:
        outcome = flexhall.simulate(
            site, bid, signal, hours=1.5, warmup_hours=0.25, trace=directory
        )
        return outcome, TraceTables(directory)


def assert_power_matches_busy_nodes(trace):
    cluster = trace.site.cluster
    busy_nodes = trace.running_jobs * trace.job_types["nodes"]
    standby_kw = trace.power["standby_kw"].to_numpy()
    standby_nodes = standby_kw * 1e3 / ((cluster.standby_power_w or np.inf) - cluster.idle_power_w)
    assert (busy_nodes.sum(axis=1) + standby_nodes <= cluster.servers + 1e-6).all()
    jobs_w = (busy_nodes * (trace.cap_w - cluster.idle_power_w)).sum(axis=1)
    expected_kw = (cluster.servers * cluster.idle_power_w + jobs_w) / 1e3 + standby_kw
    np.testing.assert_allclose(trace.power["power_kw"], expected_kw)


def assert_jobs_match_running_counts(trace, type_name, jobs):
    started_counts, ended_counts = (
        np.searchsorted(np.sort(jobs[column].dropna()), trace.power["time_s"], "right")
        for column in ("start_s", "end_s")
    )
    np.testing.assert_array_equal(started_counts - ended_counts, trace.running_jobs[type_name])
    assert not (jobs["start_s"] < jobs["arrival_s"]).any()


def assert_ended_jobs_completed_their_work(trace, type_name, ended_jobs):
    work_per_tick = trace.speed[type_name].to_numpy() * trace.period_s
    cumulative_work = np.cumsum([0, *work_per_tick])
    start_ticks, end_ticks = (
        (ended_jobs[column] / trace.period_s).round().astype(int) for column in ("start_s", "end_s")
    )
    shortfall = ended_jobs["work"] - (cumulative_work[end_ticks] - cumulative_work[start_ticks])
    last_tick_work = work_per_tick[end_ticks - 1]
    limit_s = trace.job_types["time_limit_s"].astype(float)[type_name]
    reached_limit = ended_jobs["end_s"] - ended_jobs["start_s"] >= limit_s
    assert (shortfall < last_tick_work / 2)[~reached_limit].all()
    assert (-shortfall < last_tick_work + 1e-9).all()


def assert_nodes_work_and_energy_are_conserved(trace):
    assert_power_matches_busy_nodes(trace)
    for type_name, jobs in trace.jobs.groupby("job_type"):
        assert_jobs_match_running_counts(trace, type_name, jobs)
        assert_ended_jobs_completed_their_work(trace, type_name, jobs.dropna())


def compute_power_metrics(trace, warmup_s):
    cluster = trace.site.cluster
    market = trace.site.market
    power = trace.power[trace.power["time_s"] >= warmup_s]
    target_kw = power.eval("bid_power_kw - bid_reserve_kw * signal")
    np.testing.assert_allclose(power["target_kw"], target_kw)
    error_kw = (power["power_kw"] - target_kw).abs() * (power["bid_reserve_kw"] > 0)
    job_energy_j = trace.job_types.eval(
        f"nodes * min_runtime_s * (max_power_w - {cluster.idle_power_w})"
    )
    work_w = (trace.running_jobs * trace.speed * job_energy_j).loc[warmup_s:].sum(axis=1).mean()
    baseline_mw = (cluster.servers * cluster.idle_power_w + work_w) / 1e6
    baseline_usd = baseline_mw * market.energy_usd_per_mwh
    energy_usd = power["power_kw"].mean() / 1e3 * market.energy_usd_per_mwh
    reserve_usd = power["bid_reserve_kw"].mean() / 1e3 * market.reserve_usd_per_mwh
    error_usd = error_kw.mean() / 1e3 * market.error_usd_per_mwh
    cost_usd = energy_usd - reserve_usd + error_usd
    return {
        "mean_power_kw": power["power_kw"].mean(),
        "energy_usd_per_hour": energy_usd,
        "reserve_usd_per_hour": reserve_usd,
        "error_usd_per_hour": error_usd,
        "cost_usd_per_hour": cost_usd,
        "baseline_usd_per_hour": baseline_usd,
        "saving_share": 1 - cost_usd / baseline_usd,
        "tracking_error_kw": error_kw.mean(),
        "tracking_miss_share": (error_kw > 0.3 * power["bid_reserve_kw"]).mean(),
    }


def compute_job_metrics(trace, warmup_s):
    jobs = trace.jobs.join(trace.job_types, on="job_type")
    node_s = jobs.eval("nodes * min_runtime_s * work")
    midpoint_s = len(trace.power) // 2 * trace.period_s
    completed_node_s = node_s[jobs["end_s"] > midpoint_s].sum()
    arrived_node_s = node_s[jobs["arrival_s"] >= midpoint_s].sum()
    sojourn_s = jobs["end_s"].fillna(len(trace.power) * trace.period_s) - jobs["arrival_s"]
    is_late = sojourn_s > jobs.eval("(1 + qos_threshold) * min_runtime_s * work")
    is_counted = (jobs["arrival_s"] >= warmup_s) & (jobs["end_s"].notna() | is_late)
    late_by_type = is_late[is_counted].groupby(jobs["job_type"])
    return {
        "work_done_share": completed_node_s / arrived_node_s,
        "late_share": late_by_type.mean().reindex(trace.job_types.index, fill_value=0).to_dict(),
        "jobs_counted": late_by_type.size().reindex(trace.job_types.index, fill_value=0).to_dict(),
    }


@given(seed=st.integers(0, 2**32 - 1), policy=st.sampled_from(["deadline", "aqa", "priority"]))
def test_trace_conserves_totals_and_reproduces_every_reported_metric(seed, policy):
    outcome, trace = simulate_with_trace(seed, policy)

    assert_nodes_work_and_energy_are_conserved(trace)
    warmup_s = trace.metadata["warmup_hours"] * 3600
    expected = compute_power_metrics(trace, warmup_s) | compute_job_metrics(trace, warmup_s)
    for name, expected_value in expected.items():
        assert getattr(outcome, name) == pytest.approx(expected_value, abs=1e-9), name


def test_job_type_name_is_escaped_for_spreadsheets(tmp_path):
    site = make_site(make_job_type(name='=SUM(1,"2")'))

    flexhall.simulate(site, UNCAPPED_BID, make_constant_signal(hours=1.1), trace=tmp_path)

    for file_name in ("jobs.csv", "types.csv"):
        assert set(pd.read_csv(tmp_path / file_name)["job_type"]) == {'\'=SUM(1,"2")'}


def test_interrupted_run_leaves_earlier_trace_unchanged(tmp_path):
    signal = make_constant_signal(hours=2)
    flexhall.simulate(make_site(), UNCAPPED_BID, signal, trace=tmp_path)
    original_files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt_second_chunk(result):
        if result.delivery.start_s:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flexhall.simulate(
            make_site(),
            UNCAPPED_BID,
            signal,
            seed=1,
            trace=tmp_path,
            on_step=interrupt_second_chunk,
        )

    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == original_files
