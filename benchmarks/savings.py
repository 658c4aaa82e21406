"""Bid on some days of a signal, then simulate each bid on the held-out days.

Each site bids on three splits: the first four days, the last four, and days 1, 3 and 6.
"""

import argparse
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from bidding_inputs import (
    CPU_SITE_NAMES,
    GPU_SITE_NAMES,
    HOLDOUT_SEED,
    build_all_splits,
    override_cluster,
    sample_site,
)
from common import format_true_count, print_header, print_row

import flexhall
from flexhall import Bid
from flexhall.bidding.workload.job_types import build_workload

CLUSTER_VARIANTS = {
    "Unchanged": {},
    "No standby jobs": {"standby_power_w": None},
    "Utilization 0.5": {"utilization": 0.5},
    "Utilization 0.95": {"utilization": 0.95},
}
RANDOM_SITE_COUNT = 20
FEASIBILITY_COLUMNS = ("Runs feasible", "Single days feasible")

# The hindsight grid. P and R are shares of the uncapped mean power, and a job type's weight is its
# runtime raised to the exponent.
POWER_SHARES = np.arange(0.96, 1.02, 0.005)
RESERVE_SHARES = np.arange(0, 0.42, 0.02)
WEIGHT_EXPONENTS = (0, -0.25, -1)
SAVING_BOUND_MARGIN = 0.02


@dataclass
class HoldoutResults:
    """The results of bids on their holdout sets.

    Attributes:
        saving_shares: For each bid, from a run of all its held-out days in sequence.
        run_verdicts: Whether each of those runs is feasible.
        day_verdicts: Whether each held-out day is feasible when it is simulated alone.
    """

    saving_shares: list[float] = field(default_factory=list)
    run_verdicts: list[bool] = field(default_factory=list)
    day_verdicts: list[bool] = field(default_factory=list)

    def format_feasibility(self):
        return format_true_count(self.run_verdicts), format_true_count(self.day_verdicts)


def evaluate_sites(sites, splits, policy="deadline"):
    """Bid for each site on each split. The results are ordered by site, then by split."""
    results = HoldoutResults()
    for site, (seed, split) in product(sites, enumerate(splits)):
        bid = flexhall.bid(site, split.training, policy=policy, seed=seed)
        outcome = flexhall.simulate(site, bid, split.holdout, seed=HOLDOUT_SEED + seed)
        results.saving_shares.append(outcome.saving_share)
        results.run_verdicts.append(outcome.feasible)
        # With longer deadlines, one day is too short for a verdict.
        if build_workload(site).min_run_hours <= 24:
            results.day_verdicts += [
                flexhall.simulate(site, bid, day, seed=day_index).feasible
                for day_index, day in enumerate(split.holdout_days)
            ]
    return results


def find_hindsight_aqa_saving(site, holdout_signal):
    """Return the best feasible `aqa` saving of a grid search on the holdout set, with no margin."""
    uncapped_bid = Bid(power_kw=1e6, reserve_kw=0, policy="aqa")
    uncapped_kw = flexhall.simulate(site, uncapped_bid, hours=12).mean_power_kw
    grid = product(POWER_SHARES, RESERVE_SHARES, WEIGHT_EXPONENTS)
    best_saving_share = 0.0
    for power_share, reserve_share, exponent in grid:
        saving_upper_bound = 1 - power_share + reserve_share + SAVING_BOUND_MARGIN
        if saving_upper_bound <= best_saving_share:
            continue
        bid = Bid(
            power_kw=power_share * uncapped_kw,
            reserve_kw=reserve_share * uncapped_kw,
            policy="aqa",
            weights={
                job_type.name: job_type.min_runtime_s**exponent for job_type in site.job_types
            },
        )
        outcome = flexhall.simulate(site, bid, holdout_signal, seed=HOLDOUT_SEED)
        if outcome.feasible:
            best_saving_share = max(best_saving_share, outcome.saving_share)
    return best_saving_share


def format_shares(shares):
    return ", ".join(f"{share:z.1%}" for share in shares)


def benchmark_cpu_sites(splits):
    print_header("Cluster", *CPU_SITE_NAMES, "Mean", *FEASIBILITY_COLUMNS)
    for label, changes in CLUSTER_VARIANTS.items():
        sites = [override_cluster(flexhall.load_site(name), **changes) for name in CPU_SITE_NAMES]
        results = evaluate_sites(sites, splits)
        site_means = np.reshape(results.saving_shares, (len(sites), len(splits))).mean(axis=1)
        print_row(
            label,
            *(f"{site_mean:.1%}" for site_mean in site_means),
            f"{site_means.mean():.1%}",
            *results.format_feasibility(),
        )


def benchmark_gpu_sites(splits):
    print_header("Site", "`deadline`", *FEASIBILITY_COLUMNS, "`aqa`", "`aqa` in hindsight")
    for site in map(flexhall.load_site, GPU_SITE_NAMES):
        deadline_results = evaluate_sites([site], splits)
        aqa_results = evaluate_sites([site], splits, policy="aqa")
        hindsight_savings = [find_hindsight_aqa_saving(site, split.holdout) for split in splits]
        print_row(
            site.name,
            format_shares(deadline_results.saving_shares),
            *deadline_results.format_feasibility(),
            format_shares(aqa_results.saving_shares),
            format_shares(hindsight_savings),
        )


def benchmark_random_sites(splits):
    print_header("Random sites", "Median saving", "Minimum", "Maximum", *FEASIBILITY_COLUMNS)
    results = evaluate_sites(map(sample_site, range(RANDOM_SITE_COUNT)), splits)
    print_row(
        str(RANDOM_SITE_COUNT),
        f"{np.median(results.saving_shares):z.1%}",
        f"{min(results.saving_shares):z.1%}",
        f"{max(results.saving_shares):z.1%}",
        *results.format_feasibility(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", help="regulation signal file")
    arguments = parser.parse_args()

    splits = build_all_splits(flexhall.read_signal(arguments.signal))
    benchmark_cpu_sites(splits)
    benchmark_gpu_sites(splits)
    benchmark_random_sites(splits)


if __name__ == "__main__":
    main()
