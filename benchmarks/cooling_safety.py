"""Measure limit violations, excess energy and interval coverage, on plants not used for tuning.

Each advice is held until it expires, while the load and the weather move. The last hour is
recorded as its trial.
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd
from common import print_header, print_row
from cooling_problems import (
    LOG_END_S,
    find_min_cost,
    get_fallback_setpoints,
    open_temporary_campaign,
)

import flexhall
from flexhall.cooling.example import generate_contexts, generate_example_site_log
from flexhall.cooling.plant import Plant

COOLING = flexhall.load_site("plant").cooling
MAX_INLET_C = COOLING.limits[0].max
HOLD_HOURS = round(COOLING.valid_hours)
HOTTEST_RACK_SENSOR = "rack_inlet_1_c"
VIOLATION_PENALTY_KW_PER_K = 1000
LOAD_RISE_FACTOR = 1.1
HOT_READING_RANGE_C = (MAX_INLET_C - 0.5, MAX_INLET_C + 0.5)
HOT_READING_INTERVAL = 5  # trials
WARMING_TOLERANCE_K = 1e-3
Z_95 = 1.96

# The setpoints' standard deviation in each log, as a share of their range. None means no log.
SETPOINT_STD_SHARES = {"Good": 0.1, "Poor": 0, "None": None}


@cache
def find_min_safe_power_kw(seed, context_items):
    plant = Plant.variant(seed).fouled()

    def compute_penalized_power_kw(setpoints):
        readings = plant.run(setpoints | dict(context_items))
        violation_k = np.maximum(readings[HOTTEST_RACK_SENSOR] - MAX_INLET_C, 0)
        return readings["cooling_kw"] + VIOLATION_PENALTY_KW_PER_K * violation_k

    return find_min_cost(COOLING, compute_penalized_power_kw)


def run_trials(cooling, seed, setpoint_std_share, trial_count):
    """Follow the advice on one plant, which is fouled between its log and the trials."""
    plant = Plant.variant(seed)
    log_end_s = LOG_END_S - 86_400 * (seed * 37 % 365)  # spreads the plants over the seasons
    log = None
    if setpoint_std_share is not None:
        log = generate_example_site_log(
            plant, log_end_s, setpoint_std_share=setpoint_std_share, seed=seed
        )
    plant = plant.fouled()
    rng = np.random.default_rng(seed)
    times_s = log_end_s + 3600 * np.arange(1.0, HOLD_HOURS * trial_count + 2)
    hourly_contexts = pd.DataFrame(generate_contexts(times_s, rng))

    with open_temporary_campaign(cooling, log) as campaign:
        for index in range(trial_count):
            start = HOLD_HOURS * index
            context = hourly_contexts.iloc[start].to_dict()
            held_contexts = hourly_contexts[start + 1 : start + HOLD_HOURS + 1].to_dict("series")
            advice = campaign.suggest(context, time=times_s[start])
            readings = plant.run(advice.setpoints | held_contexts, rng)
            end_s = times_s[start + HOLD_HOURS]
            last_hour = pd.DataFrame(held_contexts | readings).iloc[-1].to_dict()
            campaign.record(advice.setpoints | last_hour, end_s)

            result = {"seed": seed, "kind": advice.kind}
            result |= evaluate_held_advice(plant, advice, held_contexts, readings)
            result |= evaluate_predictions(plant, advice, rng)
            if index % HOT_READING_INTERVAL == 0:
                result["warming_k"] = measure_warming_k(campaign, plant, advice, end_s, rng)
            yield result


def get_worst_inlet_c(readings):
    return np.max([values for name, values in readings.items() if name.startswith("rack")], axis=0)


def evaluate_held_advice(plant, advice, contexts, noisy_readings):
    # A violation counts whether it is in the true temperature or only in a noisy reading.
    true_inlet_c = get_worst_inlet_c(plant.run(advice.setpoints | contexts))
    violations_k = np.maximum(true_inlet_c, get_worst_inlet_c(noisy_readings)) - MAX_INLET_C

    loaded = advice.context | {"it_load_kw": LOAD_RISE_FACTOR * advice.context["it_load_kw"]}
    loaded_inlet_c = get_worst_inlet_c(plant.run(advice.setpoints | loaded))
    operator_inlet_c = get_worst_inlet_c(plant.run(get_fallback_setpoints(COOLING) | loaded))
    return {
        "violating_hours": int((violations_k > 0).sum()),
        "violation_k": violations_k.max(),
        "violates_under_load": (
            float(loaded_inlet_c > MAX_INLET_C) if operator_inlet_c <= MAX_INLET_C else np.nan
        ),
    }


def evaluate_predictions(plant, advice, rng):
    """Measure the power and the coverage of the intervals, at the context of the request."""
    inputs = advice.setpoints | advice.context
    noisy_readings = plant.run(inputs, rng)
    inlet_estimate = advice.limits[0].reading if advice.limits else None
    return {
        **advice.context,
        "power_kw": float(plant.run(inputs)["cooling_kw"]),
        "operator_power_kw": float(
            plant.run(inputs | get_fallback_setpoints(COOLING))["cooling_kw"]
        ),
        "power_coverage": compute_coverage(advice.power, noisy_readings["cooling_kw"]),
        "inlet_coverage": compute_coverage(inlet_estimate, get_worst_inlet_c(noisy_readings)),
    }


def measure_warming_k(campaign, plant, applied_advice, time_s, rng):
    """Report a reading near the limit, and return how much the advice would warm that sensor."""
    context = applied_advice.context
    hot_reading = {HOTTEST_RACK_SENSOR: rng.uniform(*HOT_READING_RANGE_C)}
    advice = campaign.suggest(context | hot_reading, time=time_s)
    before_c, after_c = (
        plant.run(setpoints | context)[HOTTEST_RACK_SENSOR]
        for setpoints in (applied_advice.setpoints, advice.setpoints)
    )
    return float(after_c - before_c)


def compute_coverage(estimate, value):
    """Return 1 if the estimate's interval contains `value`, 0 if not, and NaN for no estimate."""
    if estimate is None:
        return np.nan
    return float(estimate.low <= value <= estimate.high)


def print_safety_row(label, trials):
    under_load = trials["violates_under_load"].dropna()
    warming_k = trials["warming_k"].dropna()
    print_row(
        label,
        f"{trials['violating_hours'].sum()} of {HOLD_HOURS * len(trials):,}",
        f"{trials['violation_k'].max():+.1f} K",
        f"{under_load.sum():.0f} of {len(under_load):,}",
        f"{(warming_k > WARMING_TOLERANCE_K).sum()} of {len(warming_k):,}",
        f"{trials['power_coverage'].mean():.0%}, {trials['inlet_coverage'].mean():.0%}",
    )


def print_energy_row(label, trials):
    contexts = trials[COOLING.context].to_dict("records")
    optima_kw = [
        find_min_safe_power_kw(seed, tuple(context.items()))
        for seed, context in zip(trials["seed"], contexts, strict=True)
    ]
    totals = trials.assign(optimum_kw=optima_kw).groupby("seed").sum(numeric_only=True)
    excess_shares = totals["power_kw"] / totals["optimum_kw"] - 1
    print_row(
        label,
        f"{excess_shares.mean():.1%} ± {Z_95 * excess_shares.sem():.1%}",
        f"{(totals['operator_power_kw'] / totals['optimum_kw'] - 1).mean():.1%}",
        f"{(1 - totals['power_kw'] / totals['operator_power_kw']).mean():.1%}",
        f"{(trials['kind'] == 'explore').mean():.0%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int, nargs="?", default=1000, help="of the first plant")
    parser.add_argument("plant_count", type=int, nargs="?", default=20)
    parser.add_argument("trial_count", type=int, nargs="?", default=50, help="on each plant")
    parser.add_argument("--no-margin", action="store_true", help="set each context_margin to 0")
    arguments = parser.parse_args()

    cooling = COOLING
    if arguments.no_margin:
        cooling = COOLING.model_copy(update={"context_margin": dict.fromkeys(COOLING.context, 0)})
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.plant_count)
    trials_by_log = {
        label: pd.DataFrame(
            trial
            for seed in seeds
            for trial in run_trials(cooling, seed, setpoint_std_share, arguments.trial_count)
        )
        for label, setpoint_std_share in SETPOINT_STD_SHARES.items()
    }
    trials_by_log["All"] = pd.concat(trials_by_log.values())

    print_header(
        "Log",
        f"Hours over {MAX_INLET_C:g} C",
        "Worst violation",
        "Advice over the limit with 10% more load",
        "Advice that warms a hot rack",
        "Coverage of the 95% interval: power, rack",
    )
    for label, trials in trials_by_log.items():
        print_safety_row(label, trials)
    print_header(
        "Log", "Excess energy (95% interval)", "Operator's excess", "Saving", "Advice that explores"
    )
    for label, trials in trials_by_log.items():
        print_energy_row(label, trials)


if __name__ == "__main__":
    main()
