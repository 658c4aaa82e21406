"""Run the DMKL paper's protocol on simulated plants instead of on a neural twin.

On these plants, a network that is fitted to the log is inaccurate far from the logged setpoints.
"""

import argparse

import numpy as np
from common import print_header, print_row
from cooling_problems import build_plant_problem, open_temporary_campaign

import flexhall

MODEL_NAMES = ("dmkl", "dmkl-paper", "gp")
REPORTED_ITERATIONS = (10, 30, 100)
TRIAL_COUNT = 2


def measure_excess_shares(problem, log, seed):
    """Return the share by which the lowest power found exceeds the optimum, averaged over trials.

    Returns:
        For each model name, one share for each of `REPORTED_ITERATIONS`.
    """
    with open_temporary_campaign(problem.cooling, log) as campaign:
        study = flexhall.study(
            campaign.site,
            objective=problem.compute_power,
            context=problem.context,
            models=MODEL_NAMES,
            acquisitions=["ei"],
            trials=TRIAL_COUNT,
            seed=seed,
        )
    return {
        method.model: [
            method.curve[iteration].expected / problem.min_power - 1
            for iteration in REPORTED_ITERATIONS
        ]
        for method in study.methods
    }


def print_model_rows(plant_results, label_suffix=""):
    """Print the mean and the range, over the plants, of the results of `measure_excess_shares`."""
    for model_name in MODEL_NAMES:
        shares_by_iteration = np.transpose([result[model_name] for result in plant_results])
        cells = (
            f"{shares.mean():.1%} ({shares.min():.1%}-{shares.max():.1%})"
            for shares in shares_by_iteration
        )
        print_row(f"`{model_name}`{label_suffix}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int, nargs="?", default=500, help="of the first plant")
    parser.add_argument("plant_count", type=int, nargs="?", default=5)
    arguments = parser.parse_args()

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.plant_count)
    problems = {seed: build_plant_problem(seed) for seed in seeds}
    print_header("Model", *(f"After {iteration}" for iteration in REPORTED_ITERATIONS))
    print_model_rows(
        [measure_excess_shares(problem, problem.log, seed) for seed, problem in problems.items()]
    )
    print_model_rows(
        [measure_excess_shares(problem, None, seed) for seed, problem in problems.items()],
        label_suffix=", no log",
    )


if __name__ == "__main__":
    main()
