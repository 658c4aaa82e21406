"""Compare the excess energy of flexhall, BoTorch and Optuna over 50 trials, with no limits.

Each finished run is stored in the results directory, and is not repeated. Keywords select runs, so
that several processes can share the work.
"""

import argparse
import json
import warnings
from contextlib import closing
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from common import print_header, print_row
from cooling_optimisers import (
    create_infinite_width_kernel,
    optimise_with_botorch,
    optimise_with_botorch_and_log,
    optimise_with_flexhall,
    optimise_with_optuna,
)
from cooling_problems import (
    add_power_noise,
    build_plant_problem,
    build_room_problem,
    build_test_function_problem,
    evaluate_ackley,
    evaluate_levy,
)
from energyplus_plant import (
    WEATHER_CONDITIONS,
    EnergyPlusPlant,
    build_energyplus_problem,
    get_cache_path,
    read_cached_days,
)

TRIAL_COUNT = 50
OPTIMISERS = {
    "flexhall": optimise_with_flexhall,
    "BoTorch": optimise_with_botorch,
    "BoTorch, infinite width": partial(
        optimise_with_botorch, create_kernel=create_infinite_width_kernel
    ),
    "Optuna": optimise_with_optuna,
    "BoTorch, history": optimise_with_botorch_and_log,
}
TEST_FUNCTIONS = {"ackley": evaluate_ackley, "levy": evaluate_levy}
SEEDS_BY_PROBLEM = {
    "plant": [500, 501, 502, 503, 504],
    "room": [500, 501],
    **{name: [500, 501] for name in TEST_FUNCTIONS},
    **{name: [500] for name in WEATHER_CONDITIONS},
}


@cache
def build_problem(problem_name, seed, data_directory, results_directory):
    if problem_name == "plant":
        return build_plant_problem(seed)
    if problem_name == "room":
        return build_room_problem(data_directory)
    if problem_name in TEST_FUNCTIONS:
        return build_test_function_problem(TEST_FUNCTIONS[problem_name], seed)
    plant = EnergyPlusPlant(data_directory, problem_name, results_directory)
    return build_energyplus_problem(plant)


def get_run_path(results_directory, problem_name, seed, optimiser_name):
    return results_directory / f"{problem_name} {seed} {optimiser_name}.json"


def run_trials(optimise, problem, seed):
    """Return the true power of each trial. The optimiser receives only noisy readings."""
    rng = np.random.default_rng(seed)
    with closing(optimise(problem, seed)) as optimiser:
        powers = [float(problem.compute_power(next(optimiser)))]
        while len(powers) < TRIAL_COUNT:
            setpoints = optimiser.send(add_power_noise(powers[-1], rng))
            powers.append(float(problem.compute_power(setpoints)))
    return powers


def complete_missing_runs(data_directory, results_directory, keywords):
    for problem_name, seeds in SEEDS_BY_PROBLEM.items():
        for seed, optimiser_name in product(seeds, OPTIMISERS):
            path = get_run_path(results_directory, problem_name, seed, optimiser_name)
            is_selected = not keywords or any(keyword in path.name for keyword in keywords)
            if is_selected and not path.exists():
                problem = build_problem(problem_name, seed, data_directory, results_directory)
                powers = run_trials(OPTIMISERS[optimiser_name], problem, seed)
                path.write_text(json.dumps({"powers": powers, "optimum": problem.min_power}))


def read_excess_shares(results_directory, problem_name, seed, optimiser_name):
    """Return the share by which each trial's power exceeds the best known power."""
    path = get_run_path(results_directory, problem_name, seed, optimiser_name)
    run = json.loads(path.read_text())
    min_power = run["optimum"]
    if min_power is None:
        days = read_cached_days(get_cache_path(results_directory, problem_name))
        min_power = min(day.cooling_kwh for day in days)
    return np.array(run["powers"]) / min_power - 1


def format_mean_and_range(shares):
    if len(shares) == 1:
        return f"{shares[0]:.1%}"
    return f"{shares.mean():.1%} ({shares.min():.0%}-{shares.max():.0%})"


def print_completed_problems(results_directory):
    print_header("Problem", "Operator", *OPTIMISERS)
    for problem_name, seeds in SEEDS_BY_PROBLEM.items():
        runs = [(problem_name, seed, name) for name in OPTIMISERS for seed in seeds]
        if not all(get_run_path(results_directory, *run).exists() for run in runs):
            continue
        excess_shares = np.reshape(
            [read_excess_shares(results_directory, *run) for run in runs],
            (len(OPTIMISERS), len(seeds), TRIAL_COUNT),
        )
        # Every run's first trial is at the operator's setpoints.
        operator_share = excess_shares[0, :, 0].mean()
        print_row(
            problem_name,
            f"{operator_share:.0%}",
            *map(format_mean_and_range, excess_shares.mean(axis=2)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="directory that contains cooling/ailite_room/ and energyplus/"
    )
    parser.add_argument("results", type=Path, help="directory for the finished runs")
    parser.add_argument(
        "keywords",
        nargs="*",
        help='select runs whose "PROBLEM SEED OPTIMISER" contains any of them',
    )
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")  # the peers warn at every restart
    arguments.results.mkdir(parents=True, exist_ok=True)
    complete_missing_runs(arguments.data, arguments.results, arguments.keywords)
    print_completed_problems(arguments.results)


if __name__ == "__main__":
    main()
