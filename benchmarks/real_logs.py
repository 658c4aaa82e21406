"""Import the first half of a job log, bid at random times in the second, and replay each hour."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from bidding_inputs import import_site_until, split_signal
from common import format_true_count, print_header, print_row, time_call

import flexhall
from flexhall.bidding.workload.classification import classify_all_jobs

BID_COUNT = 50
MAX_TRACKING_MISS_SHARE = 0.1
JOB_SIZE_COLUMNS = ["work", "done_share"]  # known only in hindsight, so a bid may not use them


def reconstruct_state(site, log, time_s):
    """Return the state table of the log's queue at `time_s`, including `JOB_SIZE_COLUMNS`."""
    is_present = (log["submit_s"] <= time_s) & (log.start_times_s + log["run_s"] > time_s)
    jobs = log.table[is_present]
    since_start_s = time_s - log.start_times_s[is_present]
    is_running = find_running_jobs(jobs["nodes"].to_numpy(), since_start_s, site.cluster.servers)
    elapsed_s = since_start_s * is_running
    job_types = [site.job_types[index] for index in classify_all_jobs(site, jobs, log.source)]
    return jobs[["nodes", "limit_s"]].assign(
        job_type=[job_type.name for job_type in job_types],
        state=np.where(is_running, "running", "waiting"),
        age_s=time_s - jobs["submit_s"],
        run_s=elapsed_s,
        work=jobs["run_s"] / np.array([job_type.min_runtime_s for job_type in job_types]),
        done_share=elapsed_s / jobs["run_s"],
    )


def find_running_jobs(nodes, since_start_s, server_count):
    """Return a mask of the jobs that have started and that fit in the cluster, oldest first.

    The NASA log at times has more nodes in use than exist. The latest jobs then count as waiting.
    """
    start_order = np.argsort(-since_start_s)
    fits_cluster = np.empty(len(nodes), bool)
    fits_cluster[start_order] = nodes[start_order].cumsum() <= server_count
    return fits_cluster & (since_start_s >= 0)


def select_signal_hour(signal, hour_index):
    """Return one hour of the signal, wrapping around at its end."""
    tick_count = round(3600 / signal.period_s)
    values = np.roll(signal.values, -hour_index * tick_count)[:tick_count]
    return flexhall.Signal(values, signal.period_s)


def bid_and_replay_hour(site, log, split, time_s, bid_index):
    """Bid from the queue at `time_s`, then replay the log's next hour on a holdout signal."""
    true_state = reconstruct_state(site, log, time_s)
    observed_state = true_state.drop(columns=JOB_SIZE_COLUMNS)
    bid, duration_s = time_call(
        flexhall.bid, site, split.training, state=observed_state, seed=bid_index
    )
    outcome = flexhall.simulate(
        site,
        bid,
        select_signal_hour(split.holdout, bid_index),
        hours=1,
        warmup_hours=0,
        state=true_state,
        jobs=log.select_since(time_s),
    )
    busy_node_count = true_state["nodes"][true_state["state"] == "running"].sum()
    return {
        "is_half_full": busy_node_count >= site.cluster.servers / 2,
        "has_reserve": bid.reserve_kw > 0,
        "reserve_share": bid.reserve_kw / bid.power_kw,
        "meets_tracking_limit": outcome.tracking_miss_share <= MAX_TRACKING_MISS_SHARE,
        "killed_job_count": outcome.jobs_killed,
        "deferred_work_share": outcome.impact.lost_share,
        "duration_s": duration_s,
    }


def evaluate_log(log_path, split, extend_time_limits):
    """Return one row of `bid_and_replay_hour` for each bid."""
    log = flexhall.read_jobs(log_path)
    end_s = log["submit_s"][-1]
    midpoint_s = end_s / 2
    bid_times_s = np.random.default_rng(0).uniform(midpoint_s, end_s - 3600, BID_COUNT).round()
    with TemporaryDirectory() as directory:
        site = import_site_until(log_path, midpoint_s, directory, extend_time_limits)
        return pd.DataFrame(
            bid_and_replay_hour(site, log, split, time_s, bid_index)
            for bid_index, time_s in enumerate(bid_times_s)
        )


def print_summary(log_name, results):
    reserve_results = results[results["has_reserve"]]
    print_header(
        "Log",
        "Bids with reserve, when at least half full",
        "Bids with reserve that tracked",
        "Jobs killed",
        "R / P",
        "Work deferred",
        "Seconds per bid: median, maximum",
    )
    print_row(
        log_name,
        format_true_count(results["has_reserve"][results["is_half_full"]]),
        format_true_count(reserve_results["meets_tracking_limit"]),
        str(results["killed_job_count"].sum()),
        f"{reserve_results['reserve_share'].mean():.1%}",
        f"{reserve_results['deferred_work_share'].mean():.1%}",
        f"{results['duration_s'].median():.1f}, {results['duration_s'].max():.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", type=Path, help="regulation signal file")
    parser.add_argument("log", type=Path, help="job log in the Standard Workload Format")
    parser.add_argument("--extend-time-limits", action="store_true", help="when importing the log")
    arguments = parser.parse_args()

    split = split_signal(flexhall.read_signal(arguments.signal))
    results = evaluate_log(arguments.log, split, arguments.extend_time_limits)
    print_summary(arguments.log.name, results)


if __name__ == "__main__":
    main()
