"""Measure the follower's decision time for one tick, and its score under a wrong power model."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from bidding_inputs import override_cluster, split_signal
from common import measure_median_s, print_header, print_row, time_call
from testbed import closed_loop

import flexhall
from flexhall.adapters.slurm import parse_snapshot
from flexhall.control.controller import Controller

# Decision time
QUEUED_JOBS_BY_NODE_COUNT = {100: 500, 10_000: 50_000, 100_000: 500_000}
BUSY_NODE_SHARE = 0.9
SNAPSHOT_TIME_S = 10_000
TICK_PERIOD_S = 2
TICK_COUNT = 200
TICKS_PER_SNAPSHOT = 3

# Score
SITE_NAMES = ("W3", "W6", "ai-training")
RUN_HOURS = 3
POWER_FACTORS = (0.9, 1, 1.1)  # actual power over modelled power
UNMETERED_POWER_FACTOR = 1.1


def generate_squeue_cells(site, running_count, queued_count, rng):
    """Return the fields that `squeue` prints, as strings, for running and held one-node jobs."""
    job_count = running_count + queued_count
    is_running = np.arange(job_count) < running_count
    job_ids = pd.Series(np.arange(job_count)).astype(str)
    cells = {
        "id": job_ids,
        "name": rng.choice(site.type_names, job_count),
        "comment": "flexhall",
        "partition": "main",
        "state": np.where(is_running, "R", "PD"),
        "submit": rng.integers(SNAPSHOT_TIME_S - 1000, SNAPSHOT_TIME_S, job_count),
        "accrue": "N/A",
        "start": np.where(is_running, str(SNAPSHOT_TIME_S - 10), "N/A"),
        "limit": "2:00:00",
        "nodes": 1,
        "cores": 64,
        "reason": np.where(is_running, "None", "JobHeldUser"),
        "hosts": ("n" + job_ids).where(is_running, ""),
    }
    return pd.DataFrame(cells).astype(str)


def measure_ticks_ms(site, snapshot, signal_values):
    """Return the time of each tick. Every `TICKS_PER_SNAPSHOT`-th one also loads the snapshot."""
    node_count = site.cluster.servers
    bid = flexhall.Bid(power_kw=0.6 * node_count, reserve_kw=0.15 * node_count, theta=0.3)
    controller = Controller(site, TICK_PERIOD_S, capping_delays_s={})

    def run_tick(tick):
        if tick % TICKS_PER_SNAPSHOT == 0:
            controller.update_snapshot(snapshot)
        time_s = SNAPSHOT_TIME_S + TICK_PERIOD_S * tick
        decision = controller.decide_actions(time_s, bid, signal_values[tick], bid.power_kw)
        decision.host_cap_w.tolist()  # applying the caps needs this conversion, so it is timed

    ticks = range(len(signal_values))
    return np.array([1000 * time_call(run_tick, tick).duration_s for tick in ticks])


def format_median_and_max(durations_ms):
    warm_durations_ms = durations_ms[1:]  # the first call may compile
    return f"{np.median(warm_durations_ms):.1f}, {warm_durations_ms.max():.1f}"


def benchmark_decisions():
    print_header(
        "Nodes",
        "Queued jobs",
        "Decision, ms: median, maximum",
        "Decision after a new queue snapshot",
        "Parsing and classifying `squeue`'s fields",
    )
    for node_count, queued_count in QUEUED_JOBS_BY_NODE_COUNT.items():
        site = override_cluster(flexhall.load_site("ai-mixed"), servers=node_count)
        rng = np.random.default_rng(0)
        cells = generate_squeue_cells(site, int(BUSY_NODE_SHARE * node_count), queued_count, rng)
        parse_cells = partial(parse_snapshot, site, cells, SNAPSHOT_TIME_S)
        parse_duration_s = measure_median_s(parse_cells, repeat_count=3)
        durations_ms = measure_ticks_ms(site, parse_cells(), rng.uniform(-1, 1, TICK_COUNT))
        has_new_snapshot = np.arange(TICK_COUNT) % TICKS_PER_SNAPSHOT == 0
        print_row(
            f"{node_count:,}",
            f"{queued_count:,}",
            format_median_and_max(durations_ms[~has_new_snapshot]),
            format_median_and_max(durations_ms[has_new_snapshot]),
            f"{1000 * parse_duration_s:.0f}",
        )


def benchmark_scores(split):
    period_s = split.holdout.period_s
    signal = flexhall.Signal(split.holdout.values[: round(RUN_HOURS * 3600 / period_s)], period_s)
    print_header(
        "Site",
        *(f"Power x {factor}" for factor in POWER_FACTORS),
        f"x {UNMETERED_POWER_FACTOR}, without a meter",
    )
    for name in SITE_NAMES:
        site = flexhall.load_site(name)
        bid = flexhall.bid(site, split.training)
        follow_bid = partial(closed_loop.simulate_closed_loop, site, bid, signal)
        results = [follow_bid(factor) for factor in POWER_FACTORS]
        results.append(follow_bid(UNMETERED_POWER_FACTOR, has_meter=False))
        print_row(
            name,
            *(f"{result.precision_score:.3f} ({result.late_share:.0%} late)" for result in results),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", help="regulation signal file")
    arguments = parser.parse_args()

    benchmark_decisions()
    benchmark_scores(split_signal(flexhall.read_signal(arguments.signal)))


if __name__ == "__main__":
    main()
