"""The built-in policies `deadline`, `aqa` and `priority`.

`policies.interface` describes their arguments, and docs/reference/policies.md their behavior. They
share one file because they share inlined helpers, and Numba's cache watches only a function's file.
"""

from typing import Any

import numpy as np

from flexhall.bidding.simulation.policies.interface import Record, round_down_job_count
from flexhall.utils.arrays import StructuredArray
from flexhall.utils.jit import jit_inline

URGENT_SLACK_SHARE = 0.6  # a job is urgent once it has waited for this share of its slack
_BATCH_WINDOW_SLACK_SHARE = 0.2  # jobs that arrive within this share of the slack start together
_RAMP_SLACK_SHARE = 0.2  # share of the slack over which caps ramp up for a job that lacks nodes

# Amounts by which starting a job may exceed the target, as multiples of R.
_URGENT_OVERSHOOT = 0.25  # stays inside the tracking band
_OVERDUE_OVERSHOOT = 2.0  # a job with no slack left justifies a tracking miss

_URGENT_RANK_OFFSET_S = 1e10  # exceeds any slack, so urgent jobs outrank all others
_MIN_DIVISOR = 1e-9
_NODE_COUNT_TOLERANCE = 1e-5


def run_deadline_policy(
    now: Record, types: StructuredArray, queue: StructuredArray, plan: StructuredArray
) -> None:
    """Start the jobs that have used most of their slack, then set caps to meet the target.

    Power is allocated in this order: to the safe caps, to the timely caps, to the knees of the
    speed curves, and then to the types that gain the most speed per watt.
    """
    power_budget_w = _plan_starts_and_power_budget(now, types, queue, plan)

    spare_w = power_budget_w - now.servers * now.idle_power_w  # with every job at its timely cap
    safe_to_timely_w = 0.0
    timely_to_knee_w = 0.0
    for type_index in range(len(types)):
        job_type = types[type_index]
        busy_nodes = _count_busy_nodes(job_type, plan[type_index])
        spare_w -= busy_nodes * (job_type.timely_power_w - now.idle_power_w)
        safe_to_timely_w += busy_nodes * (job_type.timely_power_w - job_type.safe_power_w)
        timely_to_knee_w += busy_nodes * (job_type.knee_power_w - job_type.timely_power_w)
    decrease_share = _compute_clipped_share(-spare_w, safe_to_timely_w)
    increase_share = _compute_clipped_share(spare_w, timely_to_knee_w)
    spare_w -= increase_share * timely_to_knee_w

    for position in range(len(types)):
        type_index = types[position].by_gain
        job_type = types[type_index]
        base_cap_w = job_type.timely_power_w
        base_cap_w -= decrease_share * (job_type.timely_power_w - job_type.safe_power_w)
        base_cap_w += increase_share * (job_type.knee_power_w - job_type.timely_power_w)
        spare_w = _allocate_spare_power(job_type, plan[type_index], base_cap_w, spare_w)


@jit_inline
def _plan_starts_and_power_budget(
    now: Record, types: StructuredArray, queue: StructuredArray, plan: StructuredArray
) -> float:
    """Set `plan.start` in turns, each for the highest-ranked job type, until a job does not fit.

    Returns:
        The cluster power that the caps should aim for.
    """
    target_offset = (now.target_w - now.power_w) / max(now.reserve_w, _MIN_DIVISOR)
    free_nodes = now.free_nodes
    planned_w = _initialize_plan(now, types, queue, plan, target_offset)

    while True:
        type_index, rank = _find_highest_rank(plan)
        if rank == -np.inf:
            return now.target_w
        job_type = types[type_index]
        entry = plan[type_index]
        is_urgent = rank > _URGENT_RANK_OFFSET_S / 2
        job_power_w = job_type.nodes * (entry.cap_w - now.idle_power_w)
        oldest_arrival_s = queue[entry.cursor].arrival_s
        cutoff_s, limit_w = _compute_turn_limits(now, job_type, oldest_arrival_s, is_urgent)

        stop_index = _find_first_arrival_after(job_type, queue, entry.cursor, cutoff_s)
        requested = queue[stop_index - np.uint64(1)].through - job_type.started - entry.start

        if requested * job_type.nodes > free_nodes or planned_w + requested * job_power_w > limit_w:
            headroom_w = max(limit_w - planned_w, 0.0)
            max_start_by_nodes = round_down_job_count(
                job_type, queue, entry.start + free_nodes / job_type.nodes
            )
            max_start_by_power = round_down_job_count(
                job_type, queue, entry.start + headroom_w / max(job_power_w, _MIN_DIVISOR)
            )
            admitted = min(min(max_start_by_nodes, max_start_by_power) - entry.start, requested)
            entry.start += admitted
            if job_type.real and not is_urgent:  # other types may backfill
                free_nodes -= admitted * job_type.nodes
                planned_w += admitted * job_power_w
                entry.rank = -np.inf
                continue
            # Start no further jobs, so that free nodes accumulate for the job that does not fit.
            if max_start_by_nodes > max_start_by_power or job_type.real:
                return now.target_w
            return min(limit_w, _compute_ramped_target_w(now, job_type, oldest_arrival_s))

        entry.start += requested
        free_nodes -= requested * job_type.nodes
        planned_w += requested * job_power_w
        entry.cursor = stop_index
        entry.rank = _compute_rank(now, job_type, queue, stop_index, target_offset)


@jit_inline
def _initialize_plan(
    now: Record,
    types: StructuredArray,
    queue: StructuredArray,
    plan: StructuredArray,
    target_offset: float,
) -> float:
    """Rank each type and set the cap that admission assumes. Return cluster power at those caps."""
    planned_w = now.servers * now.idle_power_w
    for type_index in range(len(types)):
        job_type = types[type_index]
        entry = plan[type_index]
        cap_range_w = job_type.max_power_w - job_type.min_power_w
        min_cap_w = job_type.safe_power_w if job_type.real else job_type.timely_power_w
        entry.cap_w = max(job_type.min_power_w + now.theta * cap_range_w, min_cap_w)
        planned_w += job_type.running * job_type.nodes * (entry.cap_w - now.idle_power_w)
        entry.start = 0
        entry.cursor = job_type.first
        entry.rank = _compute_rank(now, job_type, queue, job_type.first, target_offset)
    return planned_w


@jit_inline
def _compute_rank(
    now: Record, job_type: Record, queue: StructuredArray, queue_index: Any, target_offset: float
) -> float:
    """Return the priority of a cohort, or -inf if `queue_index` is past the type's last cohort.

    Urgent cohorts rank highest, by least remaining slack. Others rank by the share of slack used.
    `target_offset` is 1 at the highest target and -1 at the lowest. Favoring high-power types at
    high targets and low-power types at low ones widens the range that the cluster can track.
    """
    wait_s = now.time_s - queue[queue_index].arrival_s
    used_slack_share = wait_s / job_type.slack_s
    if used_slack_share > URGENT_SLACK_SHARE:
        rank = _URGENT_RANK_OFFSET_S + wait_s - job_type.slack_s
    else:
        rank = used_slack_share + target_offset * job_type.hunger
    return rank if queue_index < job_type.last else -np.inf


@jit_inline
def _find_highest_rank(plan: StructuredArray) -> tuple[Any, float]:
    """Return the index and the rank of the first entry with the highest rank."""
    best_index = np.uint64(0)
    best_rank = plan[0].rank
    for index in range(1, len(plan)):
        best_index = np.uint64(index) if plan[index].rank > best_rank else best_index
        best_rank = max(best_rank, plan[index].rank)
    return best_index, best_rank


@jit_inline
def _find_first_arrival_after(
    job_type: Record, queue: StructuredArray, head_index: Any, cutoff_s: float
) -> Any:
    """Return the first index past `head_index` that arrived after `cutoff_s`, or else `last`."""
    index = head_index + np.uint64(1)
    while index < job_type.last and queue[index].arrival_s <= cutoff_s:
        index += np.uint64(1)
    return index


@jit_inline
def _compute_turn_limits(
    now: Record, job_type: Record, oldest_arrival_s: float, is_urgent: bool
) -> tuple[float, float]:
    """Return the latest arrival time that a turn may start, and its limit on cluster power."""
    cutoff_s = oldest_arrival_s + _BATCH_WINDOW_SLACK_SHARE * job_type.slack_s
    # Limit a logged job to the lowest target, because it may run through many signal cycles.
    limit_w = now.power_w - now.reserve_w if job_type.real else now.target_w
    if is_urgent:
        is_overdue = now.time_s - oldest_arrival_s > job_type.slack_s
        min_wait_s = (1.0 if is_overdue else URGENT_SLACK_SHARE) * job_type.slack_s
        cutoff_s = min(cutoff_s, now.time_s - min_wait_s)
        limit_w += (_OVERDUE_OVERSHOOT if is_overdue else _URGENT_OVERSHOOT) * now.reserve_w
        limit_w = min(limit_w, now.power_w + now.reserve_w)
    return cutoff_s, limit_w


@jit_inline
def _compute_ramped_target_w(now: Record, job_type: Record, oldest_arrival_s: float) -> float:
    """Return a higher target, so that running jobs finish sooner and free their nodes.

    Caps take effect immediately, so the increase is a ramp in the slack used and not a step.
    """
    used_slack_share = (now.time_s - oldest_arrival_s) / job_type.slack_s
    urgency = _compute_clipped_share(used_slack_share - URGENT_SLACK_SHARE, _RAMP_SLACK_SHARE)
    overshoot = _URGENT_OVERSHOOT * urgency + max(used_slack_share - 1, 0.0) / _RAMP_SLACK_SHARE
    return now.target_w + overshoot * now.reserve_w


def run_aqa_policy(
    now: Record, types: StructuredArray, queue: StructuredArray, plan: StructuredArray
) -> None:
    """Share nodes by weight, and cap every type at one share of its range (Zhang et al. 2021)."""
    _plan_starts_by_weight(now, types, queue, plan)
    spare_w, total_range_w = _compute_power_above_min_caps(now, types, plan)
    range_share = _compute_clipped_share(spare_w, total_range_w)
    for type_index in range(len(types)):
        job_type = types[type_index]
        cap_range_w = job_type.max_power_w - job_type.min_power_w
        plan[type_index].cap_w = job_type.min_power_w + range_share * cap_range_w


def run_priority_policy(
    now: Record, types: StructuredArray, queue: StructuredArray, plan: StructuredArray
) -> None:
    """Share nodes by weight, and cap the types with the highest `qos_threshold` first (FlexDC)."""
    _plan_starts_by_weight(now, types, queue, plan)
    spare_w, _ = _compute_power_above_min_caps(now, types, plan)
    for position in range(len(types)):
        type_index = types[position].by_qos
        job_type = types[type_index]
        spare_w = _allocate_spare_power(job_type, plan[type_index], job_type.min_power_w, spare_w)


@jit_inline
def _plan_starts_by_weight(
    now: Record, types: StructuredArray, queue: StructuredArray, plan: StructuredArray
) -> None:
    """Divide the nodes that the target can power among the types with waiting jobs, by weight."""
    mean_above_idle_w = 0.0
    waiting_weight = 0.0
    for type_index in range(len(types)):
        job_type = types[type_index]
        mean_above_idle_w += job_type.weight * (job_type.max_power_w - now.idle_power_w)
        waiting_weight += job_type.weight * min(job_type.waiting, 1.0)
    target_above_idle_w = now.target_w - now.servers * now.idle_power_w
    target_nodes = min(np.ceil(target_above_idle_w / mean_above_idle_w), now.servers)
    available_nodes = max(target_nodes - (now.servers - now.free_nodes), 0.0)

    nodes_per_weight = target_nodes / max(waiting_weight, _MIN_DIVISOR)
    for position in range(len(types)):
        type_index = types[position].by_deadline
        job_type = types[type_index]
        entry = plan[type_index]
        job_quota = np.floor(job_type.weight * nodes_per_weight / job_type.nodes)
        requested = min(max(job_quota - job_type.running, 0.0), job_type.waiting)
        entry.start = _limit_start_count(job_type, queue, 0.0, requested, available_nodes)
        available_nodes -= entry.start * job_type.nodes

    # Nodes that the quotas leave unused go to any waiting job.
    for position in range(len(types)):
        if available_nodes < 1:
            return
        type_index = types[position].by_deadline
        job_type = types[type_index]
        entry = plan[type_index]
        max_start = _limit_start_count(
            job_type, queue, entry.start, job_type.waiting, available_nodes
        )
        additional_jobs = max_start - entry.start
        entry.start += additional_jobs
        available_nodes -= additional_jobs * job_type.nodes


@jit_inline
def _limit_start_count(
    job_type: Record,
    queue: StructuredArray,
    planned_count: float,
    requested_count: float,
    available_nodes: float,
) -> float:
    """Increase `planned_count` toward `requested_count` as far as `available_nodes` allows."""
    # Multiplying by the reciprocal is faster than dividing. The tolerance absorbs its rounding.
    additional_count = (available_nodes + _NODE_COUNT_TOLERANCE) * (1 / job_type.nodes)
    max_count = min(requested_count, planned_count + additional_count)
    return round_down_job_count(job_type, queue, max_count)


@jit_inline
def _compute_power_above_min_caps(
    now: Record, types: StructuredArray, plan: StructuredArray
) -> tuple[float, float]:
    """Return the power that the target leaves above the minimum caps, and that jobs could use."""
    spare_w = now.target_w - now.servers * now.idle_power_w
    total_range_w = 0.0
    for type_index in range(len(types)):
        job_type = types[type_index]
        busy_nodes = _count_busy_nodes(job_type, plan[type_index])
        spare_w -= busy_nodes * (job_type.min_power_w - now.idle_power_w)
        total_range_w += busy_nodes * (job_type.max_power_w - job_type.min_power_w)
    return spare_w, total_range_w


@jit_inline
def _allocate_spare_power(
    job_type: Record, entry: Record, base_cap_w: float, spare_w: float
) -> float:
    """Raise one type's cap above `base_cap_w` as far as `spare_w` allows. Return the remainder."""
    busy_nodes = _count_busy_nodes(job_type, entry)
    increase_w = max(spare_w, 0.0) / max(busy_nodes, _MIN_DIVISOR)
    entry.cap_w = min(base_cap_w + increase_w, job_type.max_power_w)
    return spare_w - busy_nodes * (job_type.max_power_w - base_cap_w)


@jit_inline
def _count_busy_nodes(job_type: Record, entry: Record) -> float:
    """Return the nodes of a type's running jobs plus those of the jobs that the plan starts."""
    return (job_type.running + entry.start) * job_type.nodes


@jit_inline
def _compute_clipped_share(amount: float, total: float) -> float:
    """Return `amount / total`, clipped to [0, 1]."""
    return min(max(amount / max(total, _MIN_DIVISOR), 0.0), 1.0)
