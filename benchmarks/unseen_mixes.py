"""Compare unvalidated `condor` bids with a long search, on job mixes outside the training set.

The bundled surrogate was trained only on synthetic job types and signals. These mixes are sampled
from the measured job types of the example sites. Both bids are simulated on held-out days.
"""

import argparse
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

import numpy as np
import pandas as pd
from bidding_inputs import (
    CPU_SITE_NAMES,
    GPU_SITE_NAMES,
    HOLDOUT_SEED,
    SignalSplit,
    build_all_splits,
)
from common import format_true_count, print_header, print_row

import flexhall
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation, get_sort_key
from flexhall.bidding.search.optimizers import cobyla
from flexhall.bidding.search.optimizers.surrogate_guided import search_with_surrogate
from flexhall.bidding.search.problem import SearchProblem
from flexhall.utils.parallel import map_parallel, resolve_thread_count

MAX_TYPE_COUNT = 12
NO_STANDBY_PROBABILITY = 0.25
UNCAPPED_BID = flexhall.Bid(power_kw=1e9, reserve_kw=0, policy="aqa")


@dataclass(frozen=True)
class Scenario:
    site: flexhall.Site
    split: SignalSplit
    seed: int


@dataclass(eq=False)
class RecordingProblem(SearchProblem):
    """A search problem that keeps every evaluation of a candidate."""

    evaluations: list[CandidateEvaluation] = field(default_factory=list)

    def evaluate_candidate(self, bid):
        evaluation = super().evaluate_candidate(bid)
        self.evaluations.append(evaluation)
        return evaluation


def sample_mix(seed):
    """Return a site with a random subset of the example job types. Every fifth seed uses GPUs."""
    rng = np.random.default_rng(seed)
    site_names = GPU_SITE_NAMES if seed % 5 == 0 else CPU_SITE_NAMES
    examples = [flexhall.load_site(name) for name in site_names]
    types_by_name = {job_type.name: job_type for site in examples for job_type in site.job_types}
    job_types = list(types_by_name.values())
    type_count = rng.integers(1, min(len(job_types), MAX_TYPE_COUNT) + 1)
    type_indices = rng.choice(len(job_types), type_count, replace=False)
    cluster = examples[0].cluster.model_dump() | {
        "servers": rng.choice([100, 500, 1000, 5000, 50_000]),
        "utilization": rng.uniform(0.5, 0.9),
    }
    if rng.random() < NO_STANDBY_PROBABILITY:
        cluster["standby_power_w"] = None
    return flexhall.Site(cluster=cluster, job_types=[job_types[index] for index in type_indices])


def generate_scenarios(splits):
    """Yield, without end, the random mixes that are feasible when uncapped."""
    for seed in count():
        site = sample_mix(seed)
        split = splits[seed % len(splits)]
        if flexhall.simulate(site, UNCAPPED_BID, split.training).feasible:
            yield Scenario(site, split, seed)


def run_reference_search(scenario, policy, condor_bid):
    """Run several searches, refine their best bid and `condor_bid`, and return all evaluations."""
    problem = RecordingProblem(scenario.site, scenario.split.training, policy, scenario.seed)
    cobyla.search_power_cap(problem)
    search_with_surrogate(problem, with_reserve=True)
    if policy == "deadline":
        cobyla.search_reserve_bid(problem)
    with_reserve = [evaluation for evaluation in problem.evaluations if evaluation.bid.reserve_kw]
    cobyla.refine_candidate(problem, min(with_reserve, key=get_sort_key), radius=0.04)
    cobyla.refine_candidate(problem, problem.evaluate_candidate(condor_bid), radius=0.03)
    return problem.evaluations


def compare_bids(scenario, policy):
    """A mix that `condor` rejects counts as infeasible, with the cost of running uncapped."""
    site = scenario.site
    split = scenario.split
    problem = SearchProblem(site, split.training, policy, scenario.seed)
    is_rejected = problem.unsupported_reason is not None
    if is_rejected:
        condor_bid = problem.space.uncapped_bid
    else:
        condor_bid = flexhall.bid(site, split.training, method="condor", policy=policy, check=False)
    evaluations = run_reference_search(scenario, policy, condor_bid)
    reference_bid = min(evaluations, key=get_sort_key).bid

    condor = flexhall.simulate(site, condor_bid, split.holdout, seed=HOLDOUT_SEED, threads=1)
    reference = flexhall.simulate(site, reference_bid, split.holdout, seed=HOLDOUT_SEED, threads=1)
    return {
        "is_rejected": is_rejected,
        "is_condor_feasible": condor.feasible and not is_rejected,
        "is_reference_feasible": reference.feasible,
        "condor_saving_share": condor.saving_share,
        "reference_saving_share": reference.saving_share,
        "extra_cost_share": condor.cost_usd_per_hour / reference.cost_usd_per_hour - 1,
        "simulation_count": len(evaluations),
    }


def print_policy_row(policy, results):
    print_row(
        f"`{policy}`",
        str(results["is_rejected"].sum()),
        format_true_count(results["is_condor_feasible"]),
        format_true_count(results["is_reference_feasible"]),
        f"{results['simulation_count'].mean():.0f}",
        f"{results['condor_saving_share'].mean():.1%}",
        f"{results['reference_saving_share'].mean():.1%}",
        f"{results['extra_cost_share'].mean():.1%}",
        f"{results['extra_cost_share'].median():.1%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", help="regulation signal file")
    parser.add_argument("--mixes", type=int, default=50, help="number of job mixes")
    arguments = parser.parse_args()

    splits = build_all_splits(flexhall.read_signal(arguments.signal))
    scenarios = list(islice(generate_scenarios(splits), arguments.mixes))
    thread_count = resolve_thread_count(None)
    print_header(
        "Policy",
        "Rejected",
        "`condor` feasible",
        "Reference feasible",
        "Reference simulations",
        "`condor` saving",
        "Reference saving",
        "Extra cost, mean",
        "Extra cost, median",
    )
    for policy in ("aqa", "deadline"):
        records = map_parallel(partial(compare_bids, policy=policy), scenarios, thread_count)
        print_policy_row(policy, pd.DataFrame(records))


if __name__ == "__main__":
    main()
