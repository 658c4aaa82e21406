"""A slow job-by-job simulator, written from simulator.md and policies.md in docs/reference.

It is the oracle for the cohort engine, so it shares no logic with it.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

# The constants of the `deadline` policy, as documented.
URGENT_SLACK_SHARE = 0.6
BATCH_WINDOW_SLACK_SHARE = 0.2
RAMP_SLACK_SHARE = 0.2
URGENT_OVERSHOOT = 0.25
OVERDUE_OVERSHOOT = 2


@dataclass(eq=False)
class Job:
    type_index: int
    arrival_s: float
    work: float
    remaining_work: float
    start_s: float = math.inf
    end_s: float = math.inf
    was_killed: bool = False


def compute_speed(job_type, cap_w):
    """Return the work per second of a job at `cap_w`."""
    if job_type.max_power_w <= job_type.min_power_w:
        return 1 / job_type.min_runtime_s
    points = [
        (job_type.min_power_w, job_type.min_runtime_s / job_type.max_runtime_s),
        *(job_type.speed_points or []),
        (job_type.max_power_w, 1),
    ]
    powers_w, speed_shares = zip(*points, strict=True)
    return np.interp(cap_w, powers_w, speed_shares) / job_type.min_runtime_s


class ReferenceCluster:
    """The waiting and running jobs. A `caps_w` argument is a list with one cap per job type."""

    def __init__(self, site):
        self.job_types = site.job_types
        self.servers = site.cluster.servers
        self.idle_power_w = site.cluster.idle_power_w
        self.min_caps_w = [job_type.min_power_w for job_type in site.job_types]
        self.max_caps_w = [job_type.max_power_w for job_type in site.job_types]
        self.queues = [deque() for _ in site.job_types]
        self.running = []
        self.busy_nodes_by_type = [0] * len(site.job_types)
        self.time_s = 0.0

    def count_busy_nodes(self):
        return sum(self.busy_nodes_by_type)

    def compute_power_w(self, caps_w):
        above_idle_w = sum(
            busy_nodes * (cap_w - self.idle_power_w)
            for busy_nodes, cap_w in zip(self.busy_nodes_by_type, caps_w, strict=True)
        )
        return self.servers * self.idle_power_w + above_idle_w

    def start_oldest_job(self, type_index):
        job = self.queues[type_index].popleft()
        job.start_s = self.time_s
        self.running.append(job)
        self.busy_nodes_by_type[type_index] += self.job_types[type_index].nodes

    def advance_jobs(self, caps_w, period_s):
        next_time_s = self.time_s + period_s
        speeds = list(map(compute_speed, self.job_types, caps_w))
        for job in list(self.running):
            job_type = self.job_types[job.type_index]
            progress = speeds[job.type_index] * period_s
            job.remaining_work -= progress
            is_complete = job.remaining_work < progress * (0.5 - 1e-7)
            if is_complete or next_time_s - job.start_s >= (job_type.time_limit_s or math.inf):
                job.end_s = next_time_s
                job.was_killed = not is_complete
                self.running.remove(job)
                self.busy_nodes_by_type[job.type_index] -= job_type.nodes

    def interpolate_caps(self, low_caps_w, high_caps_w, target_w):
        """Move all caps by the one fraction from low to high that best matches the target."""
        low_power_w = self.compute_power_w(low_caps_w)
        range_w = self.compute_power_w(high_caps_w) - low_power_w
        fraction = (target_w - low_power_w) / range_w if range_w else float(target_w > low_power_w)
        fraction = min(max(fraction, 0), 1)
        return [
            low_w + fraction * (high_w - low_w)
            for low_w, high_w in zip(low_caps_w, high_caps_w, strict=True)
        ]

    def raise_caps_in_order(self, caps_w, type_order, target_w):
        """Raise one type's cap at a time toward its maximum, until power reaches the target."""
        for type_index in type_order:
            raised_caps_w = list(caps_w)
            raised_caps_w[type_index] = self.max_caps_w[type_index]
            caps_w = self.interpolate_caps(caps_w, raised_caps_w, target_w)
        return caps_w


def start_jobs_by_weight(cluster, bid, target_w):
    job_types = cluster.job_types
    total_weight = sum(bid.weights.values())
    weights = [bid.weights[job_type.name] / total_weight for job_type in job_types]
    mean_power_w = sum(
        weight * cap_w for weight, cap_w in zip(weights, cluster.max_caps_w, strict=True)
    )
    target_above_idle_w = target_w - cluster.servers * cluster.idle_power_w
    target_nodes = math.ceil(target_above_idle_w / (mean_power_w - cluster.idle_power_w))
    target_nodes = min(target_nodes, cluster.servers)
    waiting_weight = sum(
        weight for weight, queue in zip(weights, cluster.queues, strict=True) if queue
    )
    deadlines_s = [job_type.min_runtime_s * (1 + job_type.qos_threshold) for job_type in job_types]

    for enforce_quota in True, False:
        for type_index in np.argsort(deadlines_s, kind="stable"):
            nodes = job_types[type_index].nodes
            while cluster.queues[type_index] and cluster.count_busy_nodes() + nodes <= target_nodes:
                quota_nodes = target_nodes * weights[type_index] / waiting_weight + 1e-9
                if enforce_quota and cluster.busy_nodes_by_type[type_index] + nodes > quota_nodes:
                    break
                cluster.start_oldest_job(type_index)


def start_jobs_and_compute_budget_w(cluster, bid, policy_job_types, target_w):
    """Start jobs as the `deadline` policy does, and return the power that the caps aim for."""
    power_w = bid.power_kw * 1e3
    reserve_w = bid.reserve_kw * 1e3
    signal_value = (target_w - power_w) / reserve_w if reserve_w else 0
    min_caps_w = np.array(cluster.min_caps_w)
    theta_caps_w = min_caps_w + bid.theta * (cluster.max_caps_w - min_caps_w)
    planned_caps_w = np.maximum(theta_caps_w, policy_job_types["timely_power_w"]).tolist()

    def compute_used_slack_share(job):
        return (cluster.time_s - job.arrival_s) / policy_job_types["slack_s"][job.type_index]

    def compute_rank(job):
        used_share = compute_used_slack_share(job)
        if used_share > URGENT_SLACK_SHARE:
            return 1, (used_share - 1) * policy_job_types["slack_s"][job.type_index]
        return 0, used_share + signal_value * policy_job_types["hunger"][job.type_index]

    while oldest_jobs := [queue[0] for queue in cluster.queues if queue]:
        head = max(oldest_jobs, key=compute_rank)
        queue = cluster.queues[head.type_index]
        nodes = cluster.job_types[head.type_index].nodes
        job_power_w = nodes * (planned_caps_w[head.type_index] - cluster.idle_power_w)
        slack_s = policy_job_types["slack_s"][head.type_index]
        used_share = compute_used_slack_share(head)
        min_used_share, overshoot = get_urgency_class(used_share)
        limit_w = min(target_w + overshoot * reserve_w, power_w + reserve_w)
        cutoff_s = min(
            head.arrival_s + BATCH_WINDOW_SLACK_SHARE * slack_s,
            cluster.time_s - min_used_share * slack_s,
        )
        while queue and (queue[0] is head or queue[0].arrival_s <= cutoff_s):
            if cluster.count_busy_nodes() + nodes > cluster.servers:
                return min(limit_w, target_w + compute_ramped_overshoot(used_share) * reserve_w)
            if cluster.compute_power_w(planned_caps_w) + job_power_w > limit_w:
                return target_w
            cluster.start_oldest_job(head.type_index)
    return target_w


def get_urgency_class(used_slack_share):
    """Return the lowest used slack share of a job's class, and its overshoot in units of R."""
    if used_slack_share > 1:
        return 1, OVERDUE_OVERSHOOT
    if used_slack_share > URGENT_SLACK_SHARE:
        return URGENT_SLACK_SHARE, URGENT_OVERSHOOT
    return 0, 0


def compute_ramped_overshoot(used_slack_share):
    urgency = min(max(used_slack_share - URGENT_SLACK_SHARE, 0) / RAMP_SLACK_SHARE, 1)
    return URGENT_OVERSHOOT * urgency + max(used_slack_share - 1, 0) / RAMP_SLACK_SHARE


def run_aqa_policy(cluster, bid, policy_job_types, target_w):
    start_jobs_by_weight(cluster, bid, target_w)
    return cluster.interpolate_caps(cluster.min_caps_w, cluster.max_caps_w, target_w)


def run_priority_policy(cluster, bid, policy_job_types, target_w):
    start_jobs_by_weight(cluster, bid, target_w)
    qos_thresholds = [job_type.qos_threshold for job_type in cluster.job_types]
    type_order = np.argsort(qos_thresholds, kind="stable")
    return cluster.raise_caps_in_order(cluster.min_caps_w, type_order, target_w)


def run_deadline_policy(cluster, bid, policy_job_types, target_w):
    budget_w = start_jobs_and_compute_budget_w(cluster, bid, policy_job_types, target_w)
    timely_caps_w = policy_job_types["timely_power_w"]
    caps_w = cluster.interpolate_caps(policy_job_types["safe_power_w"], timely_caps_w, budget_w)
    if budget_w > cluster.compute_power_w(timely_caps_w):
        caps_w = cluster.interpolate_caps(caps_w, policy_job_types["knee_power_w"], budget_w)
    return cluster.raise_caps_in_order(caps_w, policy_job_types["by_gain"], budget_w)


POLICIES = {"aqa": run_aqa_policy, "priority": run_priority_policy, "deadline": run_deadline_policy}


def simulate_reference(site, bid, signal, arrivals, policy_job_types):
    """Simulate `arrivals`, and return every job and the power in kW at each tick.

    Only the constants of the `deadline` policy are read from `policy_job_types`.
    """
    cluster = ReferenceCluster(site)
    jobs = [
        Job(int(cohort["type"]), cohort["arrival_s"], cohort["work"], remaining_work=cohort["work"])
        for cohort in arrivals
        for _ in range(int(cohort["count"]))
    ]
    future_jobs = deque(jobs)
    delay_ticks = site.cluster.response_delay_s / signal.period_s
    power_kw = []
    for tick in range(len(signal.values)):
        cluster.time_s = tick * signal.period_s
        while future_jobs and future_jobs[0].arrival_s <= cluster.time_s:
            job = future_jobs.popleft()
            cluster.queues[job.type_index].append(job)

        delayed_sample = signal.values[max(math.floor(tick - delay_ticks), 0)]
        target_w = bid.power_kw * 1e3 - bid.reserve_kw * 1e3 * delayed_sample
        caps_w = POLICIES[bid.policy](cluster, bid, policy_job_types, target_w)

        power_w = cluster.compute_power_w(caps_w)
        if site.cluster.standby_power_w and bid.reserve_kw:
            standby_node_w = site.cluster.standby_power_w - cluster.idle_power_w
            for _ in range(cluster.servers - cluster.count_busy_nodes()):
                if power_w + standby_node_w <= target_w:
                    power_w += standby_node_w
        power_kw.append(power_w / 1e3)
        cluster.advance_jobs(caps_w, signal.period_s)
    return jobs, power_kw
