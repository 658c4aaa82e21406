"""Run 60 safe trials on an EnergyPlus data center, from its default setpoints and with no log.

Every simulated day is cached in the results directory, which cooling_peers.py can share.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import format_true_count, print_header, print_row
from cooling_problems import (
    LOG_END_S,
    add_power_noise,
    get_bounds,
    get_fallback_setpoints,
    open_temporary_campaign,
)
from energyplus_plant import WEATHER_CONDITIONS, EnergyPlusPlant, SimulatedDay
from scipy.optimize import minimize

from flexhall.config import Limit

SEEDS = (500, 501, 502)
TRIAL_COUNT = 60
TRIAL_INTERVAL_S = 6 * 3600
MAX_INLET_C = 27
INLET_NOISE_STD_K = 0.15
MAX_COBYLA_ITERATIONS = 100
COBYLA_MARGIN_K = 0.01  # COBYLA's iterates may violate a constraint slightly


class CampaignResult(NamedTuple):
    """The noiseless result of each trial, and that of the setpoints from `Campaign.best`."""

    trial_days: list[SimulatedDay]
    recommended_day: SimulatedDay


def run_campaign(plant, seed):
    limits = [Limit(sensors="inlet_c", max=MAX_INLET_C)]
    rng = np.random.default_rng(seed)
    trial_days = []
    with open_temporary_campaign(plant.cooling.model_copy(update={"limits": limits})) as campaign:
        for trial_index in range(TRIAL_COUNT):
            time_s = LOG_END_S + TRIAL_INTERVAL_S * trial_index
            setpoints = campaign.suggest({}, time=time_s).setpoints
            day = plant.simulate_day(setpoints)
            readings = {
                "power": add_power_noise(day.cooling_kwh, rng),
                "inlet_c": rng.normal(day.max_inlet_c, INLET_NOISE_STD_K),
            }
            campaign.record(setpoints | readings, time_s)
            trial_days.append(day)
        recommended_setpoints = campaign.best({}, time=time_s).setpoints
    return CampaignResult(trial_days, plant.simulate_day(recommended_setpoints))


def find_best_safe_day(plant):
    """Return the cached day with the least energy that satisfies the inlet limit."""
    safe_days = [day for day in plant.read_all_days() if day.max_inlet_c <= MAX_INLET_C]
    return min(safe_days, key=lambda day: day.cooling_kwh)


def refine_best_safe_day(plant):
    """Run COBYLA from the best safe day. It has no noise, and its iterates may be unsafe."""
    lower, upper = get_bounds(plant.cooling)

    def simulate_unit_point(unit_point):
        values = (lower + (upper - lower) * unit_point.clip(0, 1)).round(3)
        return plant.simulate_day(dict(zip(plant.cooling.setpoint_names, values, strict=True)))

    def compute_log_energy(unit_point):
        return np.log(simulate_unit_point(unit_point).cooling_kwh)

    def compute_inlet_margin_k(unit_point):
        return MAX_INLET_C - COBYLA_MARGIN_K - simulate_unit_point(unit_point).max_inlet_c

    minimize(
        compute_log_energy,
        (find_best_safe_day(plant).setpoint_values - lower) / (upper - lower),
        method="COBYLA",
        bounds=[(0, 1)] * len(lower),
        constraints={"type": "ineq", "fun": compute_inlet_margin_k},
        options={"rhobeg": 0.2, "maxiter": MAX_COBYLA_ITERATIONS},
    )
    return find_best_safe_day(plant)  # the cache now includes COBYLA's iterates


def benchmark_plant(label, plant):
    results = [run_campaign(plant, seed) for seed in SEEDS]
    default_kwh = plant.simulate_day(get_fallback_setpoints(plant.cooling)).cooling_kwh
    best_kwh = refine_best_safe_day(plant).cooling_kwh
    inlets_c = np.array([day.max_inlet_c for result in results for day in result.trial_days])
    achieved_shares = [
        (default_kwh - result.recommended_day.cooling_kwh) / (default_kwh - best_kwh)
        for result in results
    ]
    print_row(
        label,
        format_true_count(inlets_c > MAX_INLET_C),
        f"{inlets_c.max():.1f} C",
        f"{1 - best_kwh / default_kwh:.1%}",
        ", ".join(f"{share:.0%}" for share in achieved_shares),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains energyplus/")
    parser.add_argument("results", type=Path, help="directory for the cache")
    parser.add_argument(
        "weather", nargs="*", help=f"any of {', '.join(WEATHER_CONDITIONS)} (default: all)"
    )
    arguments = parser.parse_args()

    arguments.results.mkdir(parents=True, exist_ok=True)
    print_header(
        "Weather",
        f"Trials over {MAX_INLET_C} C",
        "Highest temperature",
        "Best safe saving",
        "Share of that saving at `best`, by seed",
    )
    for weather_name in arguments.weather or WEATHER_CONDITIONS:
        plant = EnergyPlusPlant(arguments.data, weather_name, arguments.results)
        benchmark_plant(weather_name, plant)


if __name__ == "__main__":
    main()
