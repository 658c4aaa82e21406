"""Run the follower's controller against a job-level model of a cluster, in simulated time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall.adapters.protocols import ClusterSnapshot
from flexhall.bidding.markets import Delivery
from flexhall.bidding.markets.pjm_scores import compute_precision_scores
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import MarketRules
from flexhall.control.controller import Controller

WARMUP_S = 600


class ClosedLoopResult(NamedTuple):
    precision_score: float  # PJM's, after the warm-up
    late_share: float
    max_runtime_s: float  # among the jobs that ended


def make_snapshot(time_s, jobs, is_held, is_running):
    """Build a snapshot in which each running job has one host, named by the job's id."""
    running_indices = np.arange(is_running.sum())
    return ClusterSnapshot(
        time_s=time_s,
        held_jobs=jobs[is_held].sort_values(["type", "submit_s"], kind="stable"),
        pending_jobs=jobs[:0],
        running_jobs=jobs[is_running],
        hosts=jobs["id"][is_running].tolist(),
        allocation_job_indices=running_indices,
        allocation_host_indices=running_indices,
    )


class SimulatedCluster:
    """Poisson arrivals of held jobs of size 1. A job's id is its index in the arrays."""

    def __init__(self, site, duration_s, limit_s, rng):
        workload = build_workload(site)
        self._workload = workload
        self._cluster = site.cluster
        job_counts = rng.poisson(workload.jobs_per_s * duration_s)
        self._type_indices = np.repeat(np.arange(len(job_counts)), job_counts)
        self._nodes = workload.nodes[self._type_indices]
        self._submit_s = rng.uniform(0, duration_s, job_counts.sum())
        self._start_s = np.full(job_counts.sum(), np.inf)
        self._end_s = np.full(job_counts.sum(), np.inf)
        self._remaining_s = workload.min_runtime_s[self._type_indices]  # at full speed
        self._cap_w = workload.max_power_w[self._type_indices]
        self._standby_node_count = 0
        jobs = pd.DataFrame(
            {"type": self._type_indices, "nodes": self._nodes, "submit_s": self._submit_s}
        )
        self._jobs = jobs.assign(id=jobs.index.astype(str), limit_s=limit_s, ready=False)

    def get_snapshot(self, time_s):
        is_held = (self._submit_s <= time_s) & (self._start_s == np.inf)
        jobs = self._jobs.assign(start_s=self._start_s)
        return make_snapshot(time_s, jobs, is_held, self._find_running_jobs(time_s))

    def compute_power_w(self, time_s):
        idle_w = self._cluster.idle_power_w
        is_running = self._find_running_jobs(time_s)
        busy_w = self._nodes[is_running] @ (self._cap_w[is_running] - idle_w)
        busy_w += self._standby_node_count * ((self._cluster.standby_power_w or 0) - idle_w)
        return self._cluster.servers * idle_w + busy_w

    def advance_jobs(self, time_s, period_s):
        is_running = self._find_running_jobs(time_s)
        for type_index, speed_curve in enumerate(self._workload.speed_curves):
            is_selected = is_running & (self._type_indices == type_index)
            speed = np.interp(self._cap_w[is_selected], *speed_curve)
            runtime_s = self._workload.min_runtime_s[type_index]
            self._remaining_s[is_selected] -= period_s * speed * runtime_s
        self._end_s[is_running & (self._remaining_s <= 0)] = time_s + period_s

    def apply_decision(self, decision, time_s):
        self._start_s[list(map(int, decision.release_job_ids))] = time_s
        job_indices = list(map(int, decision.hosts))
        uncapped_w = self._workload.max_power_w[self._type_indices[job_indices]]
        self._cap_w[job_indices] = np.minimum(decision.host_cap_w, uncapped_w)
        self._standby_node_count = decision.standby_node_count

    def compute_late_share(self, time_s):
        sojourn_s = np.minimum(self._end_s, time_s) - self._submit_s
        return (sojourn_s > self._workload.deadline_s[self._type_indices]).mean()

    def compute_max_runtime_s(self):
        has_ended = self._end_s < np.inf
        return (self._end_s[has_ended] - self._start_s[has_ended]).max()

    def _find_running_jobs(self, time_s):
        return (self._start_s <= time_s) & (self._end_s == np.inf)


def simulate_closed_loop(
    site,
    bid,
    signal,
    true_to_model_power_ratio=1.0,
    has_meter=True,
    limit_s=np.inf,
    poll_ticks=1,
    seed=0,
):
    """Follow `bid`. Each action takes effect one tick later, and the meter lags by one more.

    Args:
        true_to_model_power_ratio: The cluster's true power over that of the site's model.
        has_meter: Whether the controller gets meter readings.
        limit_s: The time limit of every job.
        poll_ticks: Ticks between snapshots.
    """
    period_s = signal.period_s
    duration_s = 3600 * signal.hours
    cluster = SimulatedCluster(site, duration_s, limit_s, np.random.default_rng(seed))
    controller = Controller(site, period_s, capping_delays_s={})
    power_kw = []
    for tick, signal_value in enumerate(signal.values):
        time_s = tick * period_s
        if tick % poll_ticks == 0:
            controller.update_snapshot(cluster.get_snapshot(time_s))
        meter_kw = power_kw[-1] if has_meter and power_kw else None
        decision = controller.decide_actions(time_s, bid, signal_value, meter_kw)
        power_kw.append(true_to_model_power_ratio * cluster.compute_power_w(time_s) / 1e3)
        cluster.advance_jobs(time_s, period_s)
        cluster.apply_decision(decision, time_s + period_s)

    warmup_ticks = round(WARMUP_S / period_s)
    delivery = Delivery(
        start_s=0,
        period_s=period_s,
        bid_power_kw=bid.power_kw,
        reserve_kw=bid.reserve_kw,
        signal=signal.values[warmup_ticks:],
        power_kw=np.array(power_kw)[warmup_ticks:],
        # The precision score does not use the remaining fields.
        mean_power_kw=0,
        mean_error_kw=0,
        baseline_kw=0,
    )
    return ClosedLoopResult(
        precision_score=compute_precision_scores(delivery, MarketRules()).mean(),
        late_share=cluster.compute_late_share(duration_s),
        max_runtime_s=cluster.compute_max_runtime_s(),
    )
