"""Decide one tick: describe the cluster to the bid's policy, and turn its plan into actions.

The controller reads no clock and does no I/O, so it also runs against a simulated cluster.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.adapters.protocols import NO_JOB_TYPE, ClusterSnapshot
from flexhall.bidding.bids import Bid
from flexhall.bidding.simulation.policies.interface import TICK_CONTEXT
from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Site
from flexhall.control.cohort_queue import CohortQueueAdapter
from flexhall.control.job_progress import JobProgress
from flexhall.control.meter_feedback import MeterFeedback
from flexhall.control.policy_call import run_policy
from flexhall.utils.arrays import FloatArray, IndexArray, StructuredArray


@dataclass(frozen=True, eq=False)
class Decision:
    """The actions of one tick.

    Attributes:
        release_job_ids: Held jobs to release.
        hosts: Hosts that run at least one job.
        host_cap_w: The cap for each of `hosts`, or infinity for no cap.
        standby_node_count: Number of nodes that should run standby jobs.
        type_cap_w: The cap for the cappable jobs of each job type.
        running_job_counts: Number of running, cappable jobs of each job type.
        model_kw: Modeled power of the cluster after these actions.
    """

    release_job_ids: list[str]
    hosts: list[str]
    host_cap_w: FloatArray
    standby_node_count: int
    type_cap_w: FloatArray
    running_job_counts: FloatArray
    model_kw: float


class _NodeUsage(NamedTuple):
    """The running jobs, divided into those that may be capped now and all others."""

    type_indices: IndexArray  # for each running job; NO_JOB_TYPE unless it is cappable
    cappable_nodes: FloatArray  # by job type
    uncappable_nodes: float
    uncappable_w: float  # above the idle power of those nodes


class Controller:
    """Runs a bid's policy on snapshots of a real scheduler's queue.

    `site` must be the result of `at_meter`. `capping_delays_s` holds the delays that running jobs
    accumulated under an earlier follower, by job id.
    """

    is_applied = True  # whether its decisions change the cluster

    def __init__(self, site: Site, period_s: float, capping_delays_s: Mapping[str, float]) -> None:
        workload = build_workload(site)
        self.progress = JobProgress(workload, capping_delays_s)
        self._site = site
        self._cluster = site.require_cluster()
        self._type_table = build_type_table(workload, period_s)
        self._queue = CohortQueueAdapter(workload, self._type_table)
        self._feedback = MeterFeedback(
            site.require_linearized_meter(), site.follow.feedback_s, period_s
        )
        self._uncapped_w = workload.max_power_w
        self._previous_cap_w = workload.max_power_w
        # The index NO_JOB_TYPE selects the last entry, which is the mean over all job types.
        self._busy_above_idle_w = np.append(
            workload.max_power_w - workload.idle_power_w, workload.mean_power_above_idle_w
        )
        idle_w = self._cluster.idle_power_w
        self._standby_above_idle_w = (self._cluster.standby_power_w or idle_w) - idle_w

    def update_snapshot(self, snapshot: ClusterSnapshot) -> None:
        """Replace the state of the queue. Call this before the first decision."""
        self._snapshot = snapshot
        self._running_nodes = snapshot.running_jobs["nodes"].to_numpy(float)
        self._queue.update_snapshot(snapshot)
        self.progress.update_running_jobs(snapshot.running_jobs, snapshot.time_s)

    def decide_actions(
        self, time_s: float, bid: Bid, signal: float, meter_kw: float | None
    ) -> Decision:
        """Return the actions that track the target `bid.power_kw - bid.reserve_kw * signal`.

        `signal` is in [-1, 1]. `meter_kw` is the latest reading, or None if there is no meter.
        """
        self.progress.advance_time(time_s)
        usage = self._compute_node_usage()
        target_kw = bid.power_kw - bid.reserve_kw * signal
        if meter_kw is not None:
            self._feedback.update_measurement(meter_kw, target_kw, bid.reserve_kw)

        plan = self._run_policy(time_s, bid, signal, usage)
        release_job_ids = self._queue.dequeue_jobs(plan["start"], time_s)
        cap_w = self._quantize_caps(plan["cap_w"], bid)
        standby_node_count = 0
        if bid.reserve_kw and self._standby_above_idle_w:
            standby_node_count = self._count_standby_nodes(usage, cap_w, target_kw)
        return self._commit_decision(usage, release_job_ids, cap_w, standby_node_count)

    def decide_keep_held(self, time_s: float) -> Decision:
        """Return a decision with no caps and no standby jobs, which keeps jobs held."""
        return self._decide_uncapped(time_s, start_count=0)

    def decide_release_all(self, time_s: float) -> Decision:
        """Return a decision with no caps and no standby jobs, which releases every held job."""
        return self._decide_uncapped(time_s, start_count=math.inf)

    def _decide_uncapped(self, time_s: float, start_count: float) -> Decision:
        self.progress.advance_time(time_s)
        usage = self._compute_node_usage()
        start_counts = np.full(len(self._type_table), start_count)
        release_job_ids = self._queue.dequeue_jobs(start_counts, time_s)
        return self._commit_decision(usage, release_job_ids, self._uncapped_w, standby_node_count=0)

    def _compute_node_usage(self) -> _NodeUsage:
        progress = self.progress
        type_indices = np.where(progress.find_cappable_jobs(), progress.type_indices, NO_JOB_TYPE)

        # A cap acts on a whole host, so one uncappable job makes the others there uncappable too.
        job_indices = self._snapshot.allocation_job_indices
        host_indices = self._snapshot.allocation_host_indices
        is_protected_host = np.zeros(len(self._snapshot.hosts), dtype=bool)
        is_protected_host[host_indices[type_indices[job_indices] == NO_JOB_TYPE]] = True
        type_indices[job_indices[is_protected_host[host_indices]]] = NO_JOB_TYPE

        is_cappable = type_indices != NO_JOB_TYPE
        cappable_nodes = np.bincount(
            type_indices[is_cappable],
            weights=self._running_nodes[is_cappable],
            minlength=len(self._type_table),
        )
        uncappable_nodes = self._running_nodes[~is_cappable]
        uncappable_node_w = self._busy_above_idle_w[progress.type_indices[~is_cappable]]
        return _NodeUsage(
            type_indices=type_indices,
            cappable_nodes=cappable_nodes.astype(float),
            uncappable_nodes=float(uncappable_nodes.sum()),
            uncappable_w=float(uncappable_nodes @ uncappable_node_w),
        )

    def _run_policy(
        self, time_s: float, bid: Bid, signal: float, usage: _NodeUsage
    ) -> StructuredArray:
        """Update the type table, and return the policy's plan for the controllable nodes."""
        cluster = self._cluster
        starting_nodes = self._queue.compute_starting_nodes()
        controlled_nodes = usage.cappable_nodes + starting_nodes
        self._type_table["running"] = controlled_nodes / self._type_table["nodes"]
        self._type_table["weight"] = bid.get_weight_array(self._site.type_names)

        uncontrolled_w = self._compute_uncontrolled_w(usage, starting_nodes)
        context = np.zeros(1, TICK_CONTEXT)
        context["time_s"] = time_s
        context["theta"] = bid.theta
        context["idle_power_w"] = cluster.idle_power_w
        context["servers"] = max(cluster.servers - usage.uncappable_nodes, controlled_nodes.sum())
        context["free_nodes"] = self._compute_free_nodes(usage, starting_nodes)
        context["power_w"] = 1e3 * bid.power_kw - uncontrolled_w
        context["reserve_w"] = 1e3 * bid.reserve_kw
        context["target_w"] = context["power_w"] - context["reserve_w"] * signal
        queue = self._queue.refresh_policy_queue(
            time_s, suppress_urgency=self._feedback.prioritizes_tracking
        )
        return run_policy(bid.policy, context, self._type_table, queue)

    def _compute_uncontrolled_w(self, usage: _NodeUsage, starting_nodes: FloatArray) -> float:
        """Return the metered power that the policy does not account for."""
        # The policy counts a starting job as running, but it is uncapped until its hosts are known.
        starting_excess_w = starting_nodes @ (self._uncapped_w - self._previous_cap_w)
        uncappable_w = usage.uncappable_w + usage.uncappable_nodes * self._cluster.idle_power_w
        return float(1e3 * self._feedback.bias_kw + starting_excess_w + uncappable_w)

    def _compute_free_nodes(self, usage: _NodeUsage, starting_nodes: FloatArray) -> float:
        busy_nodes = usage.cappable_nodes.sum() + usage.uncappable_nodes + starting_nodes.sum()
        return max(self._cluster.servers - busy_nodes - self._queue.pending_nodes, 0)

    def _quantize_caps(self, cap_w: FloatArray, bid: Bid) -> FloatArray:
        """Round caps to multiples of `cap_step_w`, though never to below the safe cap.

        Without reserve the bid's power is a ceiling, so caps round down, not to the nearest step.
        """
        types = self._type_table
        step_w = self._site.follow.cap_step_w
        cap_w = np.nan_to_num(cap_w, nan=np.inf).clip(types["min_power_w"], self._uncapped_w)
        rounding_offset = 0.5 if bid.reserve_kw else 0.0
        rounded_w = step_w * np.floor(cap_w / step_w + rounding_offset)
        rounded_w = rounded_w.clip(np.minimum(cap_w, types["safe_power_w"]), self._uncapped_w)
        return np.where(cap_w < self._uncapped_w, rounded_w, cap_w)

    def _count_standby_nodes(self, usage: _NodeUsage, cap_w: FloatArray, target_kw: float) -> int:
        """Return how many free nodes must run standby jobs to raise power to the target."""
        starting_nodes = self._queue.compute_starting_nodes()
        model_kw = self._compute_model_kw(usage, cap_w, starting_nodes, standby_node_count=0)
        shortfall_kw = target_kw - self._feedback.bias_kw - model_kw
        free_nodes = self._compute_free_nodes(usage, starting_nodes)
        return int(np.clip(1e3 * shortfall_kw / self._standby_above_idle_w, 0, free_nodes))

    def _compute_model_kw(
        self,
        usage: _NodeUsage,
        cap_w: FloatArray,
        starting_nodes: FloatArray,
        standby_node_count: int,
    ) -> float:
        idle_w = self._cluster.idle_power_w
        jobs_w = usage.uncappable_w + usage.cappable_nodes @ (cap_w - idle_w)
        jobs_w += starting_nodes @ (self._uncapped_w - idle_w)
        standby_w = standby_node_count * self._standby_above_idle_w
        return float(self._cluster.servers * idle_w + jobs_w + standby_w) / 1e3

    def _compute_host_caps_w(self, usage: _NodeUsage, cap_w: FloatArray) -> FloatArray:
        """Return the highest cap among each host's jobs, where infinity is no cap."""
        snapshot = self._snapshot
        type_cap_w = np.where(cap_w < self._uncapped_w, cap_w, np.inf)
        job_cap_w = np.append(type_cap_w, np.inf)[usage.type_indices]  # last entry: NO_JOB_TYPE
        allocation_cap_w = job_cap_w[snapshot.allocation_job_indices]
        host_cap_w = np.zeros(len(snapshot.hosts))
        np.maximum.at(host_cap_w, snapshot.allocation_host_indices, allocation_cap_w)
        return host_cap_w

    def _commit_decision(
        self,
        usage: _NodeUsage,
        release_job_ids: list[str],
        cap_w: FloatArray,
        standby_node_count: int,
    ) -> Decision:
        """Update the controller's state for these actions, and return them as a decision."""
        self._previous_cap_w = cap_w
        self._record_job_caps(usage, cap_w)
        model_kw = self._predict_power_kw(usage, cap_w, standby_node_count)
        self._feedback.set_model_power(model_kw)
        return Decision(
            release_job_ids=release_job_ids,
            hosts=self._snapshot.hosts,
            host_cap_w=self._compute_host_caps_w(usage, cap_w),
            standby_node_count=standby_node_count,
            type_cap_w=cap_w,
            running_job_counts=usage.cappable_nodes / self._type_table["nodes"],
            model_kw=model_kw,
        )

    def _record_job_caps(self, usage: _NodeUsage, cap_w: FloatArray) -> None:
        self.progress.set_caps(cap_w, is_capped=usage.type_indices != NO_JOB_TYPE)

    def _predict_power_kw(
        self, usage: _NodeUsage, cap_w: FloatArray, standby_node_count: int
    ) -> float:
        starting_nodes = self._queue.compute_starting_nodes()
        return self._compute_model_kw(usage, cap_w, starting_nodes, standby_node_count)


class DryRunController(Controller):
    """A controller whose decisions are not applied, so they delay no job and change no power."""

    is_applied = False

    def _record_job_caps(self, usage: _NodeUsage, cap_w: FloatArray) -> None:
        pass

    def _predict_power_kw(
        self, usage: _NodeUsage, cap_w: FloatArray, standby_node_count: int
    ) -> float:
        starting_nodes = np.zeros_like(usage.cappable_nodes)
        return self._compute_model_kw(usage, self._uncapped_w, starting_nodes, standby_node_count=0)
