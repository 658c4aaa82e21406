"""Time one suggestion of flexhall, Optuna and BoTorch, and the ingest of a year of minute data.

Usage: OMP_NUM_THREADS=1 python benchmarks/cooling_speed.py

The peers are several times slower with more threads, and Optuna is slower with stepped setpoints,
so this benchmark uses neither.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import measure_flexhall_command, print_header, print_row, time_call
from cooling_optimisers import optimise_with_botorch, optimise_with_flexhall, optimise_with_optuna
from cooling_problems import LOG_END_S, add_power_noise, build_plant_problem

from flexhall.cooling.example import generate_example_site_log
from flexhall.cooling.plant import Plant

TRIAL_COUNTS = (20, 120)
REPEAT_COUNT = 15
INGEST_DAY_COUNT = 365
SYNTHETIC_RACK_NUMBERS = range(2, 88)  # these give the log 100 points


def build_continuous_problem():
    problem = build_plant_problem(seed=500)
    cooling = problem.cooling
    setpoints = [setpoint.model_copy(update={"step": None}) for setpoint in cooling.setpoints]
    return replace(problem, cooling=cooling.model_copy(update={"setpoints": setpoints}))


def measure_suggestion_ms(problem, trial_count):
    """Return the median time to record a result and get the next suggestion, after `trial_count`.

    Returns:
        The times of flexhall, Optuna and BoTorch, whose iterations are interleaved.
    """
    rng = np.random.default_rng(0)
    optimisers = [
        optimise_with_flexhall(problem, seed=0),
        optimise_with_optuna(problem, seed=0, initial_trial_count=trial_count - 1),
        optimise_with_botorch(problem, seed=0, initial_trial_count=trial_count - 1),
    ]
    suggestions = [next(optimiser) for optimiser in optimisers]
    durations_s = np.zeros((trial_count + REPEAT_COUNT, len(optimisers)))
    for iteration_durations_s in durations_s:
        for index, optimiser in enumerate(optimisers):
            power = add_power_noise(problem.compute_power(suggestions[index]), rng)
            suggestions[index], iteration_durations_s[index] = time_call(optimiser.send, power)
    return 1000 * np.median(durations_s[trial_count:], axis=0)


def write_minute_log(path, day_count):
    """Write the example plant's log with one row a minute, and with additional rack sensors."""
    hourly_log = generate_example_site_log(Plant(), LOG_END_S, row_count=24 * day_count)
    log = hourly_log.loc[hourly_log.index.repeat(60)].reset_index(drop=True)
    log["time"] += pd.to_timedelta(log.index % 60, unit="min")
    rng = np.random.default_rng(0)
    rack_columns = {
        f"rack_inlet_{number}_c": (log["rack_inlet_2_c"] + rng.normal(0, 0.2, len(log))).round(1)
        for number in SYNTHETIC_RACK_NUMBERS
    }
    pd.DataFrame(dict(log) | rack_columns).to_csv(path, index=False)


def benchmark_suggestions():
    print_header("Trials so far", "flexhall", "Optuna", "BoTorch")
    problem = build_continuous_problem()
    for trial_count in TRIAL_COUNTS:
        flexhall_ms, *peers_ms = measure_suggestion_ms(problem, trial_count)
        print_row(
            str(trial_count),
            f"{flexhall_ms:.0f} ms",
            *(f"{peer_ms:,.0f} ms ({peer_ms / flexhall_ms:.1f}x)" for peer_ms in peers_ms),
        )


def benchmark_ingest():
    print_header("Command", "Seconds", "Peak MB")
    with TemporaryDirectory() as directory:
        write_minute_log(Path(directory, "year.csv"), INGEST_DAY_COUNT)
        usage = measure_flexhall_command(["cooling", "ingest", "plant", "year.csv"], directory)
    print_row(
        "`ingest`, a year of minutes", f"{usage.duration_s:.1f}", f"{usage.peak_memory_mb:,.0f}"
    )


def main():
    warnings.simplefilter("ignore")  # the peers warn at every restart
    benchmark_suggestions()
    benchmark_ingest()


if __name__ == "__main__":
    main()
